"""Reading and writing text files in the working directory, except those that tend to hold secrets."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chatscript.conversation.toolcalls.tool import tool
from chatscript.core.run import get_run
from chatscript.replay.paths import write_atomically

MAX_BYTES = 1_000_000


@tool
def read_file(path: str) -> str:
    """Read a text file, given its path in the working folder."""
    with _resolve_allowed_path(path) as file:
        status = file.stat()
        if status.st_nlink > 1:
            raise PermissionError(
                f"{path!r} has other names (hard links), and one of them may be off limits."
            )
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES)
    if b"\0" in data:
        raise ValueError(f"{path!r} is not UTF-8 text.")
    text = data.decode("utf-8-sig", errors="replace")
    if status.st_size > MAX_BYTES:  # the notice goes first, so that truncation keeps it
        return f"[The file has {status.st_size:,} bytes. Only the first {MAX_BYTES:,} were read.]\n{text}"
    return text


@tool(confirm=True)
def write_file(path: str, text: str) -> str:
    """Write a text file, given its path in the working folder. This replaces all that the file held."""
    with _resolve_allowed_path(path) as file:
        mode = stat.S_IMODE(file.stat().st_mode) if file.exists() else None
        if mode is not None and not mode & stat.S_IWUSR:
            raise PermissionError(f"{path!r} is read-only.")
        data = text.encode()
        # A rerun leaves an identical file untouched, so that its modification time triggers no rebuild.
        if mode is None or file.stat().st_size != len(data) or file.read_bytes() != data:
            write_atomically(str(file), data)
            if mode is not None:
                file.chmod(mode)
    return f"Wrote {len(text):,} characters to {path}."


@contextmanager
def _resolve_allowed_path(path: str) -> Iterator[Path]:
    """Yield the real path of `path`, if allowed. Errors name only `path`: they are sent and recorded."""
    root = Path(os.path.realpath(get_run().config.working_directory))
    requested = root / path
    file = Path(os.path.realpath(requested))
    try:
        # realpath stops resolving at a symlink loop, so its result may still contain a link.
        if not file.is_relative_to(root) or any(os.path.islink(part) for part in (file, *file.parents)):
            raise PermissionError(f"{path!r} is outside the working folder.")
        requested_parts = requested.relative_to(root).parts if requested.is_relative_to(root) else ()
        parts = (*requested_parts, *file.relative_to(root).parts)
        if any(map(_is_private, parts)) or _has_private_link(root, file):
            raise PermissionError(f"{path!r} is off limits, as are openai.json, dot-files and dot-folders.")
        if file.exists() and not file.is_file():
            raise ValueError(f"{path!r} is {'a folder' if file.is_dir() else 'not an ordinary file'}.")
        yield file
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, path) from None


def _is_private(name: str) -> bool:
    """Match `name` by prefix, which covers backups and Windows aliases (trailing dots, data streams)."""
    return name != ".." and name.casefold().startswith((".", "openai.json"))


def _has_private_link(root: Path, file: Path) -> bool:
    """Return whether a private name, such as `.env`, links to `file` or to a directory that contains it."""
    targets = (os.path.realpath(root / name) for name in os.listdir(root) if _is_private(name))
    # Paths are case-folded, since the file system may ignore case.
    enclosing_paths = {str(part).casefold() for part in (file, *file.parents) if root in part.parents}
    return any(target.casefold() in enclosing_paths for target in targets)
