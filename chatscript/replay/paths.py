"""Maps names to file paths that are distinct and safe on any file system, and writes files atomically."""

import json
import os
import re
from contextlib import suppress
from functools import cache
from hashlib import sha256

from chatscript.errors import ConfigError

RESERVED_DIRECTORIES = ("calls", "media", "outputs")
MEDIA_FILE_NAME = re.compile(r"[0-9a-f]{32}\.[a-z0-9]{1,5}")  # the content's digest, and an extension
_PLAIN_PART = re.compile(r"[a-z0-9_](?:[a-z0-9_. -]{0,78}[a-z0-9_-])?")
_RESERVED_PART = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:[. ].*)?|.*\.yaml", re.IGNORECASE)


def compute_stem(name: str) -> str:
    """Return the relative path of the transcript of `name`, without `.yaml`.

    A plain lower-case name is used unchanged. Any other is sanitized and gets a digest of itself, so that
    "Poet" and "poet" stay distinct where the file system ignores case.
    """
    parts = name.split("/")
    is_plain = all(_PLAIN_PART.fullmatch(part) and not _RESERVED_PART.fullmatch(part) for part in parts)
    if is_plain and len(name) <= 160 and not _is_in_reserved_directory(parts):
        return name
    parts = [_sanitize_part(part) for part in name[:60].split("/")]
    path = ("_" if _is_in_reserved_directory(parts) else "") + "/".join(parts)
    # The file name is encoded as UTF-8 in every locale.
    return os.fsdecode(path.encode()) + "~" + sha256(json.dumps(name).encode()).hexdigest()[:16]


def locate_stem(root: str, stem: str) -> str:
    """Return `stem`, with its directories spelled as they are for its existing transcript in `root`.

    macOS and Windows store "support/a" and "Support/b" in one directory, and git records its one spelling.
    """
    if "/" not in stem or os.access(f"{root}/{stem}.yaml", os.F_OK):
        return stem
    *directory_names, base_name = stem.split("/")
    prefixes = [""]
    for name in directory_names:
        prefixes = [
            f"{prefix}{spelling}/"
            for prefix in prefixes
            for spelling in _list_spellings(f"{root}/{prefix}").get(name.casefold(), ())
        ]
    stems = (prefix + base_name for prefix in prefixes)
    return next((other for other in stems if os.access(f"{root}/{other}.yaml", os.F_OK)), stem)


@cache  # a job may open 100,000 new transcripts in one directory
def _list_spellings(directory: str) -> dict[str, list[str]]:
    """Return the names of the subdirectories of `directory`, by their case-folded form."""
    spellings: dict[str, list[str]] = {}
    with suppress(OSError):
        for name in sorted(entry.name for entry in os.scandir(directory) if entry.is_dir()):
            spellings.setdefault(name.casefold(), []).append(name)
    return spellings


def _is_in_reserved_directory(parts: list[str]) -> bool:
    return len(parts) > 1 and parts[0].casefold() in RESERVED_DIRECTORIES


def _sanitize_part(part: str) -> str:
    part = re.sub(r"[\x00-\x1f\x7f-\xa0\ud800-\udfff<>:\"\\|?*~]", "_", part[:50]).strip(". ")
    return f"_{part}_" if not part or _RESERVED_PART.fullmatch(part) else part


def check_inside(root: str, path: str) -> None:
    """Raise `ConfigError` if a symbolic link leads `path` out of `root`, whose content is untrusted."""
    ancestor = os.path.normpath(path)
    while len(ancestor) > len(root) and not os.path.islink(ancestor):
        ancestor = os.path.dirname(ancestor)
    if ancestor == root and ".." not in path:  # the path contains no link
        return
    if not os.path.realpath(path).startswith(os.path.join(os.path.realpath(root), "")):
        raise ConfigError(f"{path} resolves outside {root} through a symbolic link. Remove the link.")


def write_atomically(path: str, data: bytes, locked: bool = False, secret: bool = False) -> None:
    """Replace the file at `path` with `data`, through a temporary file.

    If the caller has `locked` the path, the temporary name is fixed, so a killed writer's file is removed.
    A `secret` file is readable only by its owner, and is synced to disk, since it cannot be recreated.
    """
    directory = os.path.dirname(path)
    os.makedirs(directory, exist_ok=True)
    name_bytes = sha256(os.fsencode(os.path.basename(path))).digest() if locked else os.urandom(6)
    temporary_path = os.path.join(directory, f".{name_bytes[:6].hex()}.tmp")
    try:
        with suppress(FileNotFoundError):
            os.remove(temporary_path)
        mode = 0o600 if secret else 0o666
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            if secret:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary_path, path)
    except BaseException:
        with suppress(OSError):
            os.remove(temporary_path)
        raise
