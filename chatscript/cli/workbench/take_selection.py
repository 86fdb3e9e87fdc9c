"""Makes a take current, and restores the turns that followed it."""

from collections.abc import Iterator

from chatscript.cli.workbench.references import Reference
from chatscript.cli.workbench.takes import StepTakes, find_step_takes
from chatscript.core.finish_reason import FAILED_FINISH_REASONS
from chatscript.core.messages import Entry, Take
from chatscript.errors import ConfigError
from chatscript.replay.takes import Takes
from chatscript.replay.transcript.lines import Line, create_line, deduplicate_lines
from chatscript.replay.transcript.transcript import Transcript


def pick_take(reference: Reference, number: int) -> int:
    """Make take `number` of `reference` current, in the transcript too. Return the later turn count."""
    reference.check_changeable()
    transcript = reference.transcript
    transcript.file.cache.check_writable()
    with transcript.file.cache.transaction():
        digest = transcript.file.index.digest
        lines = transcript.list_lines()
        if transcript.file.index.digest != digest:
            raise ConfigError(f"{transcript.file.path} changed during the pick. List the takes again.")
        choice = find_step_takes(reference)
        _check_pickable(choice, number)
        transcript.takes.set_current_take(choice.entry.key, choice.takes, number - 1)
        turn = choice.reference.turn or 1
        indexes = [i for i, line in enumerate(lines) if any(_is_replaceable(e, choice) for e in line.entries)]
        new_lines = _build_replacement_lines(
            transcript, [lines[i] for i in indexes], choice.entry, choice.takes[number - 1], turn
        )
        try:
            cause = f"pick of take {number} at turn {turn}"
            transcript.replace_lines(_splice_lines(new_lines, indexes, lines), cause)
        except OSError as error:
            raise ConfigError(
                f"Cannot write {transcript.file.path}: {error.strerror}. Nothing changed."
            ) from None
    return max(0, *(line.turn_count - turn for line in new_lines))


def _check_pickable(choice: StepTakes, number: int) -> None:
    count = len(choice.takes)
    if not 1 <= number <= count:
        available = f"takes 1 to {count}" if count > 1 else "only take 1; `run --redo` adds another"
        raise ConfigError(f"{choice.reference} has no take {number}. It has {available}.")
    if choice.entry.key in choice.reference.transcript.initial_labels:
        raise ConfigError(
            f"{choice.reference} is a tool call that gave several results in one run, so no single take is "
            "current. Run it again with --redo, or edit the result in the transcript."
        )
    if not _is_replaceable(choice.entry, choice):
        raise ConfigError(f"The script writes {choice.reference} itself. Remove that text first.")


def _is_replaceable(entry: Entry, choice: StepTakes) -> bool:
    """Return whether `entry` is at the step of `choice`, and came from its takes and not from the script."""
    if entry.key != choice.entry.key or entry.origin or not entry.take:
        return False
    return entry.take.source != "scripted" or entry.take.id == choice.takes[choice.current].id


def _build_replacement_lines(
    transcript: Transcript, lines: list[Line], step: Entry, take: Take, turn: int
) -> list[Line]:
    """Return the lines that replace `lines`, which all contain `step`, once `take` is current."""
    picked = _replace_take(step, take)
    earlier_entries = [entry for number, entry in lines[0].enumerate_by_turn() if number < turn]
    current_inputs, from_chat = _collect_inputs(lines), all(line.from_chat for line in lines)
    best_lines: list[Line] = []
    best_match_count = 0
    for version_lines in _find_lines_with_take(transcript, picked.take_reference):
        tails = (
            [entry for number, entry in line.enumerate_by_turn() if number >= turn] for line in version_lines
        )
        candidate = [
            create_line([*earlier_entries, *_iterate_current_entries(t, picked, transcript.takes)], from_chat)
            for t in tails
        ]
        # The script may have been edited back and forth: prefer the version with today's inputs.
        match_count = len(_collect_inputs(candidate) & current_inputs)
        if not best_lines or match_count > best_match_count:
            best_lines, best_match_count = candidate, match_count
        if best_match_count == len(current_inputs):
            break
    if best_lines:
        return best_lines
    if step.aside == "sample":
        return [
            line._replace(entries=[picked if e.key == step.key else e for e in line.entries])
            for line in lines
        ]
    step_index = next(i for i, entry in enumerate(lines[0].entries) if entry.key == step.key)
    return [lines[0]._replace(entries=[*lines[0].entries[:step_index], picked])]


def _find_lines_with_take(transcript: Transcript, take_reference: str) -> Iterator[list[Line]]:
    """Yield the lines that contain `take_reference` for each version that has it, latest first."""
    for number in reversed(transcript.file.list_version_numbers()):
        if take_reference in transcript.file.versions.load_take_references(number) and (
            lines := transcript.file.versions.load_lines(number)
        ):
            yield [
                line
                for line in lines
                if any(entry.take_reference == take_reference for entry in line.entries)
            ]


def _iterate_current_entries(entries: list[Entry], picked: Entry, takes: Takes) -> Iterator[Entry]:
    """Yield `entries` up to the first take after `picked` that is no longer current."""
    is_after_pick = False
    for entry in entries:
        is_requested = entry.take and not entry.origin and entry.take.source != "scripted"
        current = takes.get_current_take(entry.key) if is_requested else None
        if not current or entry.take_reference == f"{entry.key}/{current.id}":
            yield entry
        elif entry.aside == "sample":
            yield _replace_take(entry, current)
        elif is_after_pick:
            return
        is_after_pick |= entry.take_reference == picked.take_reference


def _collect_inputs(lines: list[Line]) -> set[tuple[int, object]]:
    """Return the script's messages and settings in `lines`, each paired with its turn number."""
    messages = {(turn, e.message[:2]) for line in lines for turn, e in line.enumerate_by_turn() if not e.take}
    settings = {
        (turn, repr(e.settings)) for line in lines for turn, e in line.enumerate_by_turn() if e.settings
    }
    return {*messages, *settings}


def _replace_take(entry: Entry, take: Take) -> Entry:
    replacement = Entry.from_take(entry.message.role, entry.key, take, entry.settings, entry.message.answers)
    other_aside = "" if entry.aside == "failed" else entry.aside
    return replacement._replace(aside="failed" if take.finish in FAILED_FINISH_REASONS else other_aside)


def _splice_lines(new_lines: list[Line], indexes: list[int], lines: list[Line]) -> list[Line]:
    """Return `lines` with `new_lines` at `indexes`, keeping the line numbers as far as possible."""
    indexes = [index for index in indexes if not lines[index].from_chat]  # a chat's line is never dropped
    if not indexes:
        return deduplicate_lines([*lines, *new_lines])
    slots = {index: new_lines[i : i + 1] for i, index in enumerate(indexes)}
    slots[indexes[-1]] += new_lines[len(indexes) :]
    return deduplicate_lines([line for i, old in enumerate(lines) for line in slots.get(i, [old])])
