import inspect
import signal

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")
pytest_plugins = [
    "support.fixtures",
    "support.audio_device",
    "support.batch_api",
    "support.fork_server",
    "support.real_servers",
    "support.tool_calls",
    "support.web_server",
]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell starts background jobs with SIGINT ignored, and the commands of the Ctrl-C tests would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def runs_subprocess(item):
    """Return whether the fixtures of test `item` show that it runs commands in other processes."""
    if "fork_server" in item.fixturenames:
        return True
    return (
        "project" in inspect.signature(item.function).parameters
        and "in_process_project" not in item.fixturenames
    )


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    for item in items:
        if runs_subprocess(item):
            item.add_marker(pytest.mark.slow)
