"""Lists and finds the transcripts in the run's directory."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from chatscript.core.run import get_run
from chatscript.errors import ConfigError, format_suggestion
from chatscript.replay.paths import RESERVED_DIRECTORIES, compute_stem, locate_stem
from chatscript.replay.store import get_store, open_directory
from chatscript.replay.transcript.index import Index, get_index_key
from chatscript.replay.transcript.transcript import Transcript

NON_TRANSCRIPT_DIRECTORIES = ("media", "outputs")
_ONCE_PREFIX = "calls/once/"


def iter_transcript_files(
    directory: str, skipped_directories: tuple[str, ...] = RESERVED_DIRECTORIES, prefix: str = ""
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield the stem and the directory entry of each transcript under `directory`."""
    try:
        entries = list(os.scandir(directory))
    except FileNotFoundError, NotADirectoryError:
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if entry.is_dir(follow_symlinks=False):
            if entry.name not in skipped_directories:
                yield from iter_transcript_files(entry.path, (), f"{prefix}{entry.name}/")
        elif entry.name.endswith(".yaml"):
            yield prefix + entry.name[:-5], entry


def iter_indexes() -> Iterator[tuple[Index | ConfigError, float]]:
    """Yield each conversation's index, or the error from reading it, and its modification time."""
    root = get_run().config.directory
    for stem, file in sorted(iter_transcript_files(root), key=lambda item: item[0]):
        directory = get_store().open_directory(root)
        status = file.stat(follow_symlinks=False)
        row = directory.cache.get(get_index_key(stem))
        index: Index | ConfigError
        try:
            is_current = row and row["stamp"] == [status.st_mtime_ns, status.st_size, status.st_ino]
            index = (
                Index.from_row(row)
                if is_current
                else directory.open_transcript(infer_name(stem), stem).file.index
            )
        except ConfigError as error:
            index = error
        yield index, status.st_mtime


def infer_name(stem: str) -> str:
    """Return the conversation name that `stem` spells, or "" if only the file's content can tell."""
    return stem if compute_stem(stem) == stem else ""


def read_name(stem: str) -> str:
    """Return the name of the conversation at `stem`, or "" if its file cannot be read."""
    with suppress(ConfigError):
        return infer_name(stem) or open_directory().open_transcript("", stem).file.index.name
    return ""


def list_names() -> list[str]:
    """Return the sorted names of the conversations and the `once` values."""
    root = get_run().config.directory
    all_names = [read_name(stem) for stem, _ in iter_transcript_files(root)]
    all_names += [
        infer_name(stem) or read_name(_ONCE_PREFIX + stem)
        for stem, _ in iter_transcript_files(os.path.join(root, _ONCE_PREFIX), ())
    ]
    return sorted(set(all_names) - {""})


def list_candidate_stems(name: str) -> list[str]:
    """Return the stems that `name` may mean: a conversation, a `once` value, or a path under `calls/`."""
    root = get_run().config.directory
    stems = [locate_stem(root, prefix + compute_stem(name)) for prefix in ("", _ONCE_PREFIX)]
    is_call_path = name.startswith("calls/") and not {"", ".", ".."} & set(re.split(r"[/\\]", name))
    return [*stems, name] if is_call_path and name.isprintable() else stems


def find_transcript(name: str) -> Transcript | None:
    """Return the transcript of the conversation or recording `name`, or None if it has no file."""
    for stem in list_candidate_stems(name):
        if os.path.lexists(os.path.join(get_run().config.directory, f"{stem}.yaml")):
            transcript = open_directory().open_transcript(
                "" if stem == name != compute_stem(name) else name, stem
            )
            transcript.file.name = transcript.name or transcript.file.index.name
            return transcript
    return None


def open_conversation_transcript(name: str) -> Transcript:
    """Return the transcript of the conversation `name`, which may have no file."""
    directory = open_directory()
    return directory.open_transcript(name, locate_stem(directory.root, compute_stem(name)))


def require_transcript(name: str) -> Transcript:
    """Return the transcript of the conversation `name`. Raise `ConfigError` if there is none."""
    if os.path.isdir(get_run().config.directory):
        transcript = open_conversation_transcript(name)
        if transcript.file.index.line_count or transcript.list_lines():
            return transcript
    raise create_unknown_name_error(name)


def create_unknown_name_error(name: str) -> ConfigError:
    """Return the error for the unknown `name`, which suggests similar names."""
    valid_names = list_names()
    nested_names = [other for other in valid_names if other.startswith(name.rstrip("/") + "/")][:3]
    hint = (
        f" There are {', '.join(nested_names)}..." if nested_names else format_suggestion(name, valid_names)
    )
    return ConfigError(
        f"There is no conversation {name!r} in {get_run().config.directory}."
        + (hint or " `chatscript list` shows them all.")
    )
