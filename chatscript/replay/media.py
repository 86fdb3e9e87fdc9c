"""Files that are sent with a message. Each is identified by its content, and copied to `media/`."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from io import IOBase
from stat import S_ISREG

from chatscript.core import events
from chatscript.core.messages import Attachment
from chatscript.core.run import emit, get_run
from chatscript.core.text import compute_digest, decode_text
from chatscript.errors import ConfigError
from chatscript.replay.paths import check_inside, write_atomically
from chatscript.replay.store import get_store

MAX_BYTES = 50_000_000
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# The formats that the APIs accept: the copy's extension, the media type, and the file signature.
MEDIA_FORMATS = {
    "png": ("image/png", rb"\x89PNG"),
    "jpg": ("image/jpeg", rb"\xff\xd8\xff"),
    "gif": ("image/gif", rb"GIF8[79]a"),
    "webp": ("image/webp", rb"RIFF....WEBP"),
    "pdf": ("application/pdf", rb"%PDF-"),
    "wav": ("audio/wav", rb"RIFF....WAVE"),
    "mp3": ("audio/mpeg", rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]"),
}


def create_attachments(paths: Paths, root: str = "") -> tuple[Attachment, ...]:
    """Copy the files at `paths` to `media/` in `root`, and return their attachments."""
    if isinstance(paths, set | frozenset):  # the order is in the cache key, and a set's varies between runs
        paths = sorted(paths, key=str)
    is_collection = isinstance(paths, Iterable) and not isinstance(paths, str | bytes | IOBase)
    return tuple(_create_attachment(path, root) for path in (paths if is_collection else [paths]))  # type: ignore[union-attr]


def _create_attachment(path_argument: object, root: str) -> Attachment:
    if not isinstance(path_argument, str | os.PathLike):
        raise ConfigError(
            f"attach= takes the paths of files, not {type(path_argument).__name__}. Save it first."
        )
    data = read_input(path := os.fspath(path_argument))
    extension = detect_extension(data)
    if extension == "txt":
        data = decode_text_file(path, data).encode()
    return Attachment(os.path.basename(path), store_media(data, extension, root))


def read_input(path: str, limit: int = MAX_BYTES) -> bytes:
    """Return the content of the user's file at `path`, which may have at most `limit` bytes."""
    path = os.path.expanduser(path)
    emit(events.FileDependency(os.path.abspath(path)))
    try:
        status = os.stat(path)
        if not S_ISREG(status.st_mode):
            raise ConfigError(f"{path} is not a file. Name the files themselves.")
        if status.st_size > limit:
            raise ConfigError(f"{path} is {status.st_size / 1e6:,.0f} MB; the limit is {limit / 1e6:.0f} MB.")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def detect_extension(data: bytes) -> str:
    """Return the extension that the signature of `data` implies, or "txt"."""
    return next(
        (name for name, (_, signature) in MEDIA_FORMATS.items() if re.match(signature, data, re.DOTALL)),
        "txt",
    )


def get_media_type(file: str) -> str:
    return MEDIA_FORMATS.get(file.rpartition(".")[2], ("text/plain",))[0]


def decode_text_file(path: str, data: bytes) -> str:
    """Decode `data` without its byte order mark and with LF line ends, so that a Windows checkout replays."""
    try:
        text = decode_text(data)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(
            f"Cannot attach {path}: it is not UTF-8 text, nor {', '.join(MEDIA_FORMATS)}. "
            "Save it as one of those."
        )
    return text.replace("\r\n", "\n")


def find_media_path(file: str) -> str:
    """Return the path from which to read the media file `file`.

    A conversation keeps its directory if `configure(dir=)` changes the run's, so the others are searched too.
    """
    store = get_store()
    store.note_media_read(file)
    path = _get_media_path(get_run().config.directory, file)
    other_paths = (_get_media_path(root, file) for root in [*store.media_directories])
    return path if os.path.lexists(path) else next(filter(os.path.isfile, other_paths), path)


def _get_media_path(root: str, file: str, subdirectory: str = "media") -> str:
    path = os.path.join(root, subdirectory, file)
    check_inside(root, path)
    return path


def store_media(data: bytes, extension: str, root: str = "") -> str:
    """Put a copy of `data` under `media/` in `root`, which defaults to the run's, and return its name."""
    file, run, store = _compute_file_name(data, extension), get_run(), get_store()
    root = root or run.config.directory
    store.media_directories.add(root)
    if not run.mode.may_write:
        store.unsaved_media[file] = data
    elif not _has_content(path := _get_media_path(root, file), data):
        try:
            write_atomically(path, data)
        except OSError:
            store.unsaved_media[file] = data
        else:
            _back_up_media(root, file, replace=True)
    return file


def _get_backup_path(root: str, file: str) -> str:
    return _get_media_path(root, file, os.path.join(".cache", "media"))


def _back_up_media(root: str, file: str, replace: bool = False) -> None:
    """Link `file` into the cache, whose takes still refer to it after `git checkout` has removed it."""
    path, backup_path = _get_media_path(root, file), _get_backup_path(root, file)
    if not replace and os.path.lexists(backup_path):
        return
    with suppress(OSError):  # the cache may be absent or read-only
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(backup_path))
        with suppress(FileNotFoundError):
            os.remove(backup_path)
        try:
            os.link(path, backup_path)
        except OSError:  # the file system has no hard links
            with open(path, "rb") as source:
                write_atomically(backup_path, source.read())


def _compute_file_name(data: bytes, extension: str) -> str:
    return f"{compute_digest(data)}.{extension}"


def _has_content(path: str, data: bytes) -> bool:
    """Return whether `path` holds `data`. An edit, git's line end conversion or Git LFS may change it."""
    if not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(data) + 1) == data
    return False


def read_verified(path: str, file: str) -> bytes | None:
    """Return the content at `path` if it matches the digest in `file`, undoing git's line end conversion."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as source:
                data = source.read(3 * MAX_BYTES)  # a text may have grown by its encoding and its line ends
            for old, new in ((b"", b""), (b"\r\n", b"\n"), (b"\n", b"\r\n")):
                if compute_digest(candidate := data.replace(old, new)) == file.partition(".")[0]:
                    return candidate
    return None


def read_media(file: str) -> bytes | None:
    """Return the content of the media file `file`, restored from the cache if necessary, or else None."""
    if (data := get_store().unsaved_media.get(file)) is not None:
        return data
    root = get_run().config.directory
    if (data := read_verified(find_media_path(file), file)) is not None:
        _back_up_media(root, file)
    elif (data := read_verified(_get_backup_path(root, file), file)) is not None:
        store_media(data, file.rpartition(".")[2])
    return data


def read_attachment(attachment: Attachment) -> bytes:
    """Return the bytes of `attachment` that the cache key covers."""
    if (data := read_media(attachment.file)) is None:
        raise ConfigError(
            f"Cannot read {find_media_path(attachment.file)}, the copy of {attachment.name}: "
            "it is missing or has changed, or its permissions forbid it. Restore it."
        )
    return data
