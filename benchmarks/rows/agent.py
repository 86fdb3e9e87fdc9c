"""The replay time of a sequence of tool calls, relative to that of a short chat."""

from dataclasses import replace

from ..implementations import PYTHON, RUN, SCRIPTS
from ..report import Check, Result
from ..runner import Runner, Workload, measure_interleaved

STEPS, TARGET = 50, 1.5


def measure_agent_replay(runner: Runner) -> Result:
    chats = {implementation: Workload(implementation, 4) for implementation in (RUN, PYTHON)}
    agents = {}
    for implementation in chats:
        script = SCRIPTS / "with_chatscript.py"
        command = tuple(SCRIPTS / "agent.py" if part == script else part for part in implementation.command)
        # The last reply is the answer.
        agents[implementation] = Workload(replace(implementation, command=command), STEPS + 1)
    usages = measure_interleaved(runner.run_replay, [*chats.values(), *agents.values()])
    times = {implementation: usages[workload].seconds for implementation, workload in agents.items()}
    checks = []
    for implementation, seconds in times.items():
        ratio = seconds / usages[chats[implementation]].seconds
        checks.append(
            Check(f"{ratio:.2f}x 4 turns under `{implementation.name}`", f"within {TARGET}x", ratio <= TARGET)
        )
    return Result(f"Replay a {STEPS}-step agent", times, checks)


ROWS = {"agent": measure_agent_replay}
