"""Drafts of transcripts, computed before a write so that no lock is held during rendering."""

from typing import NamedTuple

from chatscript.core.credentials import find_secrets, redact_settings
from chatscript.core.messages import Json
from chatscript.core.settings import MODEL_AND_SERVER
from chatscript.replay.transcript.index import compute_file_digest
from chatscript.replay.transcript.lines import Line, iter_recorded_entries
from chatscript.replay.transcript.versions import pack_lines
from chatscript.replay.transcript.visits import read_labels


class Draft(NamedTuple):
    """Everything that one write of a transcript stores."""

    data: bytes  # the file
    summary: Json  # for its index in the cache
    packed: Json  # its lines, as a version


def redact_lines(lines: list[Line], file_data: bytes = b"") -> list[Line]:
    """Return `lines` with the secrets in their settings redacted, except those that `file_data` contains.

    A file that contains its secrets supplies them to `resume` and to offline runs, for their cache keys.
    """
    replacements: dict[int, Json] = {}
    for identity, settings in {
        id(e.settings): e.settings for e in iter_recorded_entries(lines) if e.settings
    }.items():
        if (redacted := redact_settings(settings)) is not settings and not all(
            secret.encode(errors="replace") in file_data for secret in find_secrets(settings, redacted)
        ):
            replacements[identity] = redacted
    if not replacements:
        return lines
    return [
        Line([e._replace(settings=replacements.get(id(e.settings), e.settings)) for e in entries], from_chat)
        for entries, from_chat in lines
    ]


def build_draft(lines: list[Line], data: bytes) -> Draft:
    """Return the draft of the file content `data`, which shows `lines`."""
    lines = redact_lines(lines, data)
    entries = list(iter_recorded_entries(lines))
    settings_by_identity = {id(e.settings): e.settings for e in reversed(entries) if e.settings is not None}
    models_and_servers = dict.fromkeys(
        tuple((name, settings[name]) for name in MODEL_AND_SERVER if name in settings)
        for settings in settings_by_identity.values()
    )
    shown_takes: dict[str, str] = {}
    for entry in entries:
        if entry.take and not entry.replaced and entry.take.id not in shown_takes.get(entry.key, ""):
            shown_takes[entry.key] = f"{shown_takes.get(entry.key, '')} {entry.take.id}".strip()
    summary = {
        "digest": compute_file_digest(data),
        "shown": shown_takes,
        "who": [dict(pairs) for pairs in models_and_servers],
        "lines": len(lines),
        "typed": any(line.from_chat for line in lines),
        "turns": sum(entry.ends_turn for entry in entries),
    }
    if edit_count := sum(entry.is_edited for entry in entries):
        summary["edits"] = edit_count
    if labels := read_labels(lines):
        summary["visits"] = labels
    return Draft(data, summary, pack_lines(lines))
