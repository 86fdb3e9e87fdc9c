"""Images and transcriptions, as examples of calls that are recorded outside a conversation."""

from dataclasses import replace
from functools import partial

from ..implementations import PYTHON, RUN, SCRIPTS, Implementation
from ..report import Check, Result
from ..runner import Runner, Workload, measure_interleaved

TARGET = 1.5


def measure_single_call(title: str, script: str, runner: Runner) -> Result:
    pairs = {
        implementation: (Workload(_replace_script(script, implementation), 1), Workload(implementation, 4))
        for implementation in (RUN, PYTHON)
    }
    usages = measure_interleaved(
        runner.run_replay, [workload for pair in pairs.values() for workload in pair]
    )
    checks = []
    for implementation, (call, chat) in pairs.items():
        ratio = usages[call].seconds / usages[chat].seconds
        checks.append(
            Check(f"{ratio:.2f}x 4 turns under `{implementation.name}`", f"within {TARGET}x", ratio <= TARGET)
        )
    times = {implementation: usages[call].seconds for implementation, (call, _) in pairs.items()}
    return Result(title, times, checks)


def measure_many_images(runner: Runner) -> Result:
    """Compare the marginal cost of a call in the first and in the second thousand calls."""
    workloads = [Workload(_replace_script("with_images.py", RUN), count) for count in (2, 1002, 2002)]
    checks = []
    for name, run in (("record", runner.run_live), ("replay", runner.run_replay)):
        low, middle, high = (usage.seconds for usage in measure_interleaved(run, workloads).values())
        early_slope, late_slope = middle - low, high - middle
        measured = f"{early_slope:.2f} ms to {name} each of the first 1,000, then {late_slope:.2f} ms"
        checks.append(Check(measured, f"linear: within {TARGET}x", late_slope < TARGET * early_slope))
    return Result("Replay 2,000 small images", {RUN: high}, checks)


def _replace_script(script: str, implementation: Implementation) -> Implementation:
    chat = SCRIPTS / "with_chatscript.py"
    return replace(
        implementation,
        command=tuple(SCRIPTS / script if part == chat else part for part in implementation.command),
    )


ROWS = {
    "image": partial(measure_single_call, "Replay an image of 1.5 MB", "with_images.py"),
    "image-many": measure_many_images,
    "transcription": partial(measure_single_call, "Replay a transcription of 1 MB", "with_recordings.py"),
}
