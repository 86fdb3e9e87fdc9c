"""Saves the API key in `openai.json`, out of reach of other users and of git."""

import json
import os
import subprocess
from pathlib import Path

from chatscript.core.config_file import parse_config
from chatscript.core.run import get_run
from chatscript.errors import ConfigError
from chatscript.replay.paths import write_atomically


def save_key(api_key: str | None) -> None:
    """Set `api_key` in the file, or remove it if None. Other settings are kept; an empty file is deleted."""
    path = Path(os.path.realpath(get_run().config.file_path))
    try:
        settings = parse_config(str(path), path.read_bytes()) if path.exists() else {}
        assert isinstance(settings, dict)  # otherwise loading the configuration would have failed
        if api_key is None:
            settings.pop("api_key", None)
        else:
            settings["api_key"] = api_key
        if settings or os.path.islink(get_run().config.file_path):
            write_atomically(
                str(path), json.dumps(settings, indent=2, default=str).encode() + b"\n", secret=True
            )
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. The file is unchanged.") from None


def add_to_gitignore() -> bool:
    """Add the file to `.gitignore` unless git already ignores it, and return whether it was added.

    It is also added outside a repository, since the directory may become one.
    """
    path = Path(get_run().config.file_path)
    gitignore, name = path.with_name(".gitignore"), path.name.encode()
    try:
        content = gitignore.read_bytes() if gitignore.exists() else b""
        is_ignored = _query_git("check-ignore", "--quiet", "--no-index")
        if is_ignored or (is_ignored is None and name in content.splitlines()):
            return False
        if gitignore.is_symlink():
            raise ConfigError(
                f"{gitignore} is a link, which git does not follow. Make it a file, and try again."
            )
        with gitignore.open("ab") as file:
            file.write((b"\n" if content[-1:] not in (b"", b"\n") else b"") + name + b"\n")
    except OSError as error:
        raise ConfigError(
            f"Cannot add {path.name} to {gitignore}: {error.strerror}. Nothing was saved."
        ) from None
    return True


def is_tracked() -> bool:
    return bool(_query_git("ls-files", "--error-unmatch"))


def _query_git(*arguments: str) -> bool | None:
    """Return whether git `arguments` succeeds on the file, or None without git or a repository."""
    directory, name = os.path.split(get_run().config.file_path)
    command = ["git", "-c", "core.fsmonitor=false", *arguments, "--", name]
    try:
        process = subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return None
    return {0: True, 1: False}.get(process.returncode)
