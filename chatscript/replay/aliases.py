"""Offline lookup of takes whose cache keys cover a secret that the transcript redacts.

A clone cannot compute such a key. So each recorded request gets an alias: the key that it would have with
the redacted settings, computed from the transcript's messages. An alias is never stored.
"""

from collections.abc import Callable, Iterator
from weakref import WeakKeyDictionary

from chatscript.core.credentials import is_redacted, redact_settings
from chatscript.core.messages import Json
from chatscript.replay import keys
from chatscript.replay.reconstruction import reconstruct_requests
from chatscript.replay.transcript.lines import Line
from chatscript.replay.transcript.transcript import Transcript

_alias_tables: WeakKeyDictionary[Transcript, tuple[tuple[str, str], dict[str, str]]] = WeakKeyDictionary()


def find_redacted_keys(
    transcript: Transcript, candidates: list[Json], compute_key: Callable[[Json], str]
) -> dict[str, Json]:
    """Return the recorded cache keys whose aliases match one of `candidates`, each with those settings."""
    return {
        key: settings
        for settings in candidates
        if is_redacted(redacted := redact_settings(settings))
        and (key := _get_aliases(transcript).get(compute_key(redacted)))
    }


def find_note_key(transcript: Transcript, digest: bytes, label: str) -> str | None:
    """Return the cache key of the note `label` that a redacted server condensed after history `digest`."""
    return _get_aliases(transcript).get(_make_note_alias(transcript, digest, label))


def _make_note_alias(transcript: Transcript, digest: bytes, label: str) -> str:
    return keys.compute_note_key(transcript.name, digest, label, "condensed", 0, None)


def _get_aliases(transcript: Transcript) -> dict[str, str]:
    """Return the cache key of each alias. The table is rebuilt when the file changes."""
    version = transcript.name, transcript.file.index.digest
    if transcript not in _alias_tables or _alias_tables[transcript][0] != version:
        aliases = dict(
            pair
            for line in transcript.file.load_initial_lines()
            for pair in _compute_aliases(transcript, line)
        )
        _alias_tables[transcript] = version, aliases
    return _alias_tables[transcript][1]


def _compute_aliases(transcript: Transcript, line: Line) -> Iterator[tuple[str, str]]:
    """Yield the alias and the cache key of each request in `line` that has redacted settings."""
    parts = transcript.stem.split("/")
    call_kind = parts[1] if parts[0] == "calls" and len(parts) > 2 else ""
    has_redacted_server = any(
        is_redacted(model_and_server) for model_and_server in transcript.file.index.models_and_servers
    )
    for entry, _, digest, *_ in reconstruct_requests(transcript.name, line):
        if entry.origin or digest is None:
            continue
        if entry.message.role == "value" and not call_kind:
            if has_redacted_server:
                yield _make_note_alias(transcript, digest, entry.aside), entry.key
        elif call_kind and is_redacted(entry.settings):
            yield keys.compute_call_key(transcript.name, digest, call_kind, entry.settings), entry.key
        elif entry.settings and is_redacted(entry.settings):
            yield keys.compute_reply_key(transcript.name, digest, entry.settings), entry.key
