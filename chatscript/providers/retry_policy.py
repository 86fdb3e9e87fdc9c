"""How a run treats a server's outage."""

from typing import NamedTuple


class RetryPolicy(NamedTuple):
    """A component of the run. A `Broker` overrides it, to outlast an outage."""

    unreachable_retries: int = 2  # for a server that accepts no connection
    uses_circuit_breaker: bool = True
