"""Parses and resolves NAME#LINE@VERSION:TURN.STEP. The suffixes are optional, and in any order."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from chatscript.core.messages import Entry
from chatscript.core.text import truncate_line
from chatscript.errors import ConfigError
from chatscript.replay import listing
from chatscript.replay.transcript.lines import Line
from chatscript.replay.transcript.transcript import Transcript

_SUFFIX = re.compile(r"(.+)([#@:])(-?[0-9]{1,18})(?:\.([0-9]{1,18}))?", re.DOTALL)
_MAX_LISTED_LINES = 10


class TurnExcerpt(Line):
    """One turn of a line, which keeps its turn number."""

    turn: int

    def enumerate_by_turn(self) -> Iterator[tuple[int, Entry]]:
        return ((self.turn, entry) for entry in self.entries)


class Reference(NamedTuple):
    """A transcript, optionally narrowed to a version, line, turn and step."""

    transcript: Transcript
    name: str
    version: int | None
    line: int | None
    turn: int | None
    lines: dict[int, Line]  # complete lines by number; only one if `line` or `turn` is set
    step: int | None = None

    def __str__(self) -> str:
        parts = zip("@#:.", (self.version, self.line, self.turn, self.step), strict=True)
        return self.name + "".join(f"{sign}{number}" for sign, number in parts if number is not None)

    def select_lines(self) -> dict[int, Line]:
        """Return the lines, reduced to `turn` and `step` if those are set."""
        if self.turn is None:
            return self.lines
        turns: dict[int, Line] = {
            number: extract_turn(line, self.turn) for number, line in self.lines.items()
        }
        for turn in turns.values() if self.step else ():
            turn.entries[:] = [self.get_step()]
        return turns

    def list_steps(self) -> list[Entry]:
        """Return the replies and tool results of the turn, in the order of their step numbers."""
        (line,) = self.lines.values()
        return [entry for entry in extract_turn(line, self.turn or 1).entries if entry.is_step]

    def get_step(self) -> Entry:
        """Return the entry of `step`, which must be set."""
        steps, step = self.list_steps(), self.step or 0
        if not 1 <= step <= len(steps):
            hint = _suggest_numbers("step", step, list(range(1, len(steps) + 1)))
            raise ConfigError(f"{self._replace(step=None)} has no step {step}. {hint}")
        return steps[step - 1]

    def check_changeable(self) -> None:
        """Raise if this is an earlier version, or a turn that a fork inherited."""
        if self.version is not None:
            raise ConfigError(f"An earlier version cannot change. Use {self._replace(version=None)}.")
        if self.turn is not None:
            (line,) = self.select_lines().values()
            if origin := line.entries[-1].origin:
                raise ConfigError(f"{self} came with the fork from {origin!r}. Use {origin}:{self.turn}.")


def resolve_reference(text: str) -> Reference:
    """Return the reference that `text` names. The error for an invalid number lists valid ones."""
    transcript, name, numbers = _parse_reference(text)
    version, line, turn = map(numbers.get, "@#:")
    base = Reference(transcript, name, version, None, None, {})
    lines = dict(enumerate(transcript.list_lines() if version is None else _load_version(base, version), 1))
    if line is not None:
        if line not in lines:
            raise ConfigError(f"{base} has no line {line}. {_suggest_numbers('line', line, list(lines))}")
        lines = {line: lines[line]}
    reference = base._replace(line=line, lines=lines)
    if turn is not None:
        reference = narrow_to_turn(reference, turn)._replace(step=numbers.get("."))
    if reference.step is not None:
        reference.get_step()
    return reference


def _parse_reference(text: str) -> tuple[Transcript, str, dict[str, int]]:
    """Return the transcript, its name and the numbers by suffix sign. The longest existing name wins."""
    name = text
    numbers: dict[str, int] = {}
    while not (transcript := listing.find_transcript(name)):
        suffix = _SUFFIX.fullmatch(name)
        if not suffix or suffix[2] in numbers or (suffix[4] and suffix[2] != ":"):
            raise listing.create_unknown_name_error(name)
        name, numbers[suffix[2]] = suffix[1], int(suffix[3])
        if suffix[4]:
            numbers["."] = int(suffix[4])
    return transcript, name, numbers


def _load_version(base: Reference, number: int) -> list[Line]:
    versions = base.transcript.file.versions
    if (lines := versions.load_lines(number)) is None:
        valid_numbers = [other for other in base.transcript.file.list_version_numbers() if other != number]
        hint = _suggest_numbers("version", number, valid_numbers)
        raise ConfigError(f"{base.name} has no version {number}. {hint}")
    return lines


def narrow_to_turn(reference: Reference, turn: int) -> Reference:
    """Return `reference` narrowed to `turn`, which must be identical in all the lines that have it."""
    variants: dict[tuple[str, ...], int] = {}
    for number, line in reference.lines.items():
        if take_references := tuple(entry.take_reference for entry in extract_turn(line, turn).entries):
            variants.setdefault(take_references, number)
    if not variants:
        turns = list(range(1, get_last_turn(reference) + 1))
        raise ConfigError(f"{reference} has no turn {turn}. {_suggest_numbers('turn', turn, turns)}")
    if len(variants) > 1:
        options = [
            f"  {reference._replace(line=number, turn=turn)}  {_preview_turn(reference.lines[number], turn)}"
            for number in list(variants.values())[:_MAX_LISTED_LINES]
        ]
        if len(variants) > len(options):
            options.append(f"  and {len(variants) - len(options):,} more")
        raise ConfigError(
            "\n".join([f"The lines of {reference} differ at turn {turn}. Choose one:", *options])
        )
    (number,) = variants.values()
    return reference._replace(turn=turn, lines={number: reference.lines[number]})


def get_last_turn(reference: Reference) -> int:
    """Return the highest turn number in `reference`, including failed turns."""
    return max((turn for line in reference.lines.values() for turn, _ in line.enumerate_by_turn()), default=0)


def extract_turn(line: Line, turn: int) -> TurnExcerpt:
    excerpt = TurnExcerpt([entry for number, entry in line.enumerate_by_turn() if number == turn])
    excerpt.turn = turn
    return excerpt


def _preview_turn(line: Line, turn: int) -> str:
    return " -> ".join(
        truncate_line(entry.message.content, 40) for entry in extract_turn(line, turn).entries[-2:]
    )


def _suggest_numbers(noun: str, requested: int, numbers: list[int]) -> str:
    if len(numbers) < 2:
        return f"It has only {noun} {numbers[0]}." if numbers else "It has none."
    if numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"It has {noun}s {numbers[0]} to {numbers[-1]}."
    nearest = sorted(sorted(numbers, key=lambda number: abs(number - requested))[:3])
    return f"The nearest are {', '.join(map(str, nearest))}."
