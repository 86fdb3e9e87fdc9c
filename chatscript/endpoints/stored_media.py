"""Generated media files. The original stays under `media/`, and callers get a copy under `outputs/`.

A caller may therefore move, edit or delete its copy. Each file is named by the digest of its content, so
corruption is detected, and an intact original or copy restores the other.
"""

import os
from contextlib import suppress
from itertools import chain, count, filterfalse
from pathlib import Path

from chatscript.core import events
from chatscript.core.run import emit, get_run
from chatscript.core.text import compute_digest
from chatscript.endpoints.call import EndpointCall
from chatscript.errors import ConfigError
from chatscript.replay import media
from chatscript.replay.paths import MEDIA_FILE_NAME, check_inside, write_atomically


class StoredMedia:
    """The media files of one call. The text of its take lists their paths, one per text line."""

    def __init__(self, call: EndpointCall, subdirectory: str) -> None:
        self._call, self._subdirectory = call, subdirectory
        self._new_files: dict[str, bytes] = {}

    def store_file(self, data: bytes, extension: str) -> str:
        """Store the newly generated `data`, and return its path for the take's text."""
        if extension == "svg":  # git's conversion of mixed line ends could not be undone
            data = data.replace(b"\r\n", b"\n")
        digest = compute_digest(data)
        self._new_files[digest] = data
        if get_run().mode.may_read:
            media.store_media(data, extension)
        return f"media/{digest}.{extension}"

    def copy_to_outputs(self, take_text: str) -> list[Path]:
        """Copy each file that `take_text` lists to `outputs/`, and return the paths of the copies."""
        return [self._copy_file(path) for path in take_text.strip().split("\n")]

    def _copy_file(self, path: str) -> Path:
        call, root = self._call, get_run().config.directory
        directory, _, file_name = path.partition("/")
        if directory != "media" or not MEDIA_FILE_NAME.fullmatch(file_name):
            raise ConfigError(f"{call.reference}.yaml lists {path[:80]!r}, which is not in media/. Fix it.")
        digest, extension = file_name.split(".")
        original = Path(media.find_media_path(file_name))
        copy = Path(
            root, "outputs", self._subdirectory, f"{'-'.join([*call.name_words, digest[:10]])}.{extension}"
        )
        check_inside(root, str(copy))

        data = self._new_files.get(digest) or media.read_media(file_name)
        if data is None:
            if (data := media.read_verified(str(copy), file_name)) is None:
                raise ConfigError(
                    f"{original}, the result of {call.label}, is "
                    f"{'damaged' if original.is_file() else 'missing'}. "
                    f"Restore it (from git or Git LFS), or pay for a new one: --redo {call.reference} "
                    "for a script, --overwrite for a command."
                )
            media.store_media(data, extension)
        copy_data = _read_if_exists(copy)
        if copy_data == data or (extension == "svg" and media.read_verified(str(copy), file_name)):
            return copy
        return _write_copy(copy, data, is_edited=copy_data is not None)


def _read_if_exists(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes() if path.is_file() else None
    return None


def _write_copy(copy: Path, data: bytes, is_edited: bool) -> Path:
    """Write `data` to `copy`, or else to a temporary directory, and return the path. Back up any edits."""
    try:
        if is_edited:
            suffixes = chain([""], (f"-{number}" for number in count(2)))
            backups = (copy.with_stem(f"{copy.stem}.edited{suffix}") for suffix in suffixes)
            backup = next(filterfalse(os.path.lexists, backups))
            os.replace(copy, backup)
            emit(events.Notice(f"{copy.name} was changed, so that version is now {backup.name}"))
        write_atomically(str(copy), data)
    except OSError:  # as on a read-only mount
        from tempfile import mkdtemp

        copy = Path(mkdtemp(prefix="chatscript-"), copy.name)
        copy.write_bytes(data)
    return copy
