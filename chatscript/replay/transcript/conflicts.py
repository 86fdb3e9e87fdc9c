"""Reads a transcript that has git's conflict markers as both sides of the merge.

The markers alone do not give the sides exactly. Git applies each change that does not conflict to both, so
it can splice two replies into a text that no model wrote. The sides therefore come from git's index while
the merge is in progress. Otherwise they come from the markers, without the replies that may be spliced.
"""

import os
import re
import subprocess
import warnings
from contextlib import suppress
from typing import NamedTuple

from chatscript.core.messages import Entry
from chatscript.errors import ChatscriptWarning
from chatscript.replay.safe_yaml import InvalidYaml
from chatscript.replay.transcript.lines import Line, deduplicate_lines, iter_recorded_entries
from chatscript.replay.transcript.parsing import TAKE_REFERENCE, Document, Edit, parse_document, report_errors
from chatscript.replay.transcript.visits import apply_labels, read_labels

_MARKER = re.compile(rb"(<{7,}|\|{7,}|={7,}|>{7,})(?: .*)?\r?\n?")  # a message's text is always indented
_BASE, _OURS, _THEIRS = 1, 2, 3  # git's stage numbers
_STAGE_AFTER_MARKER = {b"<": _OURS, b"|": _BASE, b"=": _THEIRS, b">": None}
_GIT_TIMEOUT = 10  # seconds


class _TextLine(NamedTuple):
    """A text line of a file with conflict markers."""

    data: bytes
    number: int
    hunk: int  # the number of the text line that opens its conflict, or 0 outside a conflict


def parse_conflict(data: bytes, path: str) -> tuple[Document, list[Entry]]:
    """Return both sides of `data` as one document, and their recorded entries by ascending precedence."""
    with report_errors(data, path):
        return _merge_sides(_split_stages(data), path)


def _merge_sides(text_lines: dict[int, list[_TextLine]], path: str) -> tuple[Document, list[Entry]]:
    sides, edited_entries = _read_unmerged_sides(path), list[Entry]()
    if sides:
        base = _read_git_stage(path, _BASE)
        for stage in (_THEIRS, _OURS):  # the file may have been edited since the merge
            with suppress(InvalidYaml):
                edited_entries += [edit.entry for edit in _parse_side(text_lines[stage])[0].edits]
    else:
        base = _join_text_lines(text_lines[_BASE])
        parsed_sides = [_parse_side(text_lines[stage]) for stage in (_THEIRS, _OURS)]
        sides = [side for side, _ in parsed_sides]
        for number in sorted({number for _, numbers in parsed_sides for number in numbers}):
            message = (
                f"{path}, line {number}: this reply does not match its key, and git may have spliced it from "
                "both sides of the merge. It is ignored; the merged commits have the originals."
            )
            warnings.warn(message, ChatscriptWarning, stacklevel=1)
    lines = [line for side in sides for line in side.lines]
    document = Document(sides[-1].name, apply_labels(deduplicate_lines(lines), read_labels(lines)), [])
    return document, _sort_by_precedence(lines, base) + edited_entries


def _sort_by_precedence(lines: list[Line], base: bytes) -> list[Entry]:
    """Return the recorded entries of `lines`, so that the last of each cache key is to be current.

    A take that is not in the merge `base` wins; then a manual edit; then the longer line, which has more
    turns to replay; then the later line.
    """
    base_references = {match[0] for match in TAKE_REFERENCE.finditer(base.decode(errors="replace"))}
    entries = iter_recorded_entries(sorted(lines, key=lambda line: line.turn_count))
    return sorted(entries, key=lambda entry: (entry.take_reference not in base_references, entry.is_edited))


def _split_stages(data: bytes) -> dict[int, list[_TextLine]]:
    """Return the text lines of each stage. Without diff3 markers, the base has only the shared ones."""
    stages: dict[int, list[_TextLine]] = {_BASE: [], _OURS: [], _THEIRS: []}
    stage, hunk, marker_size = None, 0, 0
    for number, text_line in enumerate(data.splitlines(keepends=True), 1):
        marker = match[1] if (match := _MARKER.fullmatch(text_line)) else b""
        if not hunk and marker.startswith(b"<"):
            hunk, marker_size = number, len(marker)
        if hunk and len(marker) == marker_size:  # a criss-cross merge has longer markers inside its base
            stage = _STAGE_AFTER_MARKER[marker[:1]]
            hunk = hunk if stage else 0
        else:
            for text_lines in [stages[stage]] if stage else stages.values():
                text_lines.append(_TextLine(text_line, number, hunk))
    if hunk:
        raise InvalidYaml(hunk, "this merge conflict has no closing marker")
    return stages


def _join_text_lines(text_lines: list[_TextLine]) -> bytes:
    return b"".join(text_line.data for text_line in text_lines)


def _parse_side(text_lines: list[_TextLine]) -> tuple[Document, list[int]]:
    """Return one side without the replies that may be spliced, and the text line numbers of those."""
    try:
        document = parse_document(_join_text_lines(text_lines))
    except InvalidYaml as error:
        number = text_lines[min(error.line, len(text_lines)) - 1].number if text_lines else 1
        raise InvalidYaml(number, f"on one side of a merge conflict, {error.problem}") from None
    spliced = {id(edit.entry): edit for edit in document.edits if _may_be_spliced(edit, text_lines)}
    lines = []
    for line in document.lines:
        end = next((i for i, entry in enumerate(line.entries) if id(entry) in spliced), len(line.entries))
        lines.append(line._replace(entries=line.entries[:end]))
    edits = [edit for edit in document.edits if id(edit.entry) not in spliced]
    numbers = [text_lines[edit.text_line - 1].number for edit in spliced.values()]
    return Document(document.name, lines, edits), numbers


def _may_be_spliced(edit: Edit, text_lines: list[_TextLine]) -> bool:
    """Return whether the key of `edit` is in a conflict that does not also contain all of its text."""
    hunks = []
    for index in range(edit.text_line, len(text_lines)):
        hunks.append(text_lines[index].hunk)
        if edit.entry.key.encode() in text_lines[index].data:
            break
    return len(set(hunks)) > 1 and hunks[-1] != 0


def _read_unmerged_sides(path: str) -> list[Document]:
    """Return their side and ours from git's index, or an empty list unless it has both."""
    try:
        return [parse_document(_read_git_stage(path, stage)) for stage in (_THEIRS, _OURS)]
    except InvalidYaml:
        return []


def _read_git_stage(path: str, stage: int) -> bytes:
    """Return the content of `path` at `stage` in git's index, or no bytes if it is unavailable."""
    directory, file_name = os.path.split(path)
    # With these options, a bare repository that was committed under `directory` cannot run a program.
    options = ["-c", "safe.bareRepository=explicit", "-c", "core.fsmonitor=false"]
    command = ["git", "-C", directory, *options, "cat-file", "blob", f":{stage}:./{file_name}"]
    try:
        return subprocess.run(command, input=b"", capture_output=True, timeout=_GIT_TIMEOUT).stdout
    except OSError, subprocess.TimeoutExpired:
        return b""
