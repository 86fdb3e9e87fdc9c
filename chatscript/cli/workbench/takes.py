"""Finds the step of a turn that `takes` and `pick` act on."""

from typing import NamedTuple

from chatscript.cli.workbench.references import Reference, get_last_turn, narrow_to_turn
from chatscript.core.messages import Entry, Take
from chatscript.errors import ConfigError
from chatscript.replay.transcript.file import IMPORT_CAUSE
from chatscript.replay.transcript.lines import iter_edits


class StepTakes(NamedTuple):
    """One step of a turn, with all its takes."""

    reference: Reference
    entry: Entry
    takes: list[Take]  # oldest first
    current: int  # an index into `takes`


def find_step_takes(reference: Reference) -> StepTakes:
    """Return the step of `reference`, or the first whose takes differ, as later steps depend on it."""
    if reference.turn is None:
        reference = _narrow_to_only_turn(reference)
    reference._replace(version=None).check_changeable()
    (turn,) = reference.select_lines().values()
    steps = [entry for entry in turn.entries if entry.take and not entry.origin]
    if not steps:
        raise ConfigError(f"{reference} was never answered, so it has no takes.")
    dropped_edits = _find_dropped_edits(reference)
    choices = [_list_step_takes(reference, entry, dropped_edits) for entry in steps]
    differing = [choice for choice in choices if len({take.id for take in choice.takes}) > 1]
    # No later step depends on a sample or a failure, so they must not hide the reply.
    choice = min(
        differing, key=lambda choice: choice.entry.aside in ("sample", "failed"), default=choices[-1]
    )
    numbered_steps = reference.list_steps()
    if len(numbered_steps) > 1 and choice.entry in numbered_steps and not reference.step:
        return choice._replace(reference=reference._replace(step=numbered_steps.index(choice.entry) + 1))
    return choice


def _find_dropped_edits(reference: Reference) -> list[Entry]:
    """Return the manual edits of the turn of `reference` that only earlier versions show."""
    file = reference.transcript.file
    shown_ids = set(" ".join(file.current_take_ids.values()).split())
    return [
        entry
        for number in file.list_version_numbers()
        if (row := file.versions.load_row(number)) and row["cause"] == IMPORT_CAUSE
        for turn, entry in iter_edits(file.versions.load_lines(number) or [])
        if turn == reference.turn and entry.take and entry.take.id not in shown_ids
        if entry.key not in file.current_take_ids
    ]


def _list_step_takes(reference: Reference, step: Entry, dropped_edits: list[Entry]) -> StepTakes:
    """Return the takes of `step`, followed by those `dropped_edits` that could stand in for it."""

    def get_kind(entry: Entry) -> tuple[object, ...]:
        message = entry.message
        return message.role, entry.aside, bool(message.calls), message.answers and message.answers.name

    takes, current = reference.transcript.takes.list_takes(step.key)
    for edit in dropped_edits:
        if edit.take and get_kind(edit) == get_kind(step) and all(edit.take.id != take.id for take in takes):
            takes.append(edit.take._replace(context=step.take and step.take.context))
    return StepTakes(reference, step, takes, current)


def _narrow_to_only_turn(reference: Reference) -> Reference:
    if (last_turn_number := get_last_turn(reference)) <= 1:
        return narrow_to_turn(reference, 1)
    multi_take_turns = {
        turn
        for line in reference.lines.values()
        for turn, entry in line.enumerate_by_turn()
        if entry.take and len(reference.transcript.takes.list_takes(entry.key)[0]) > 1
    }
    hint = (
        f" Turns with several takes: {', '.join(map(str, sorted(multi_take_turns)[:20]))}."
        if multi_take_turns
        else ""
    )
    raise ConfigError(f"Name a turn, from {reference}:1 to {reference}:{last_turn_number}.{hint}")
