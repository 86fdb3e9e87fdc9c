"""An MCP server's URL or command, and names for it that hold no secrets and no machine-specific paths."""

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import pairwise
from typing import NamedTuple

from chatscript.core.run import get_run
from chatscript.core.text import mask_values
from chatscript.errors import ConfigError

Command = str | Sequence[str | os.PathLike[str]]
Pairs = tuple[tuple[str, str], ...]

# The suffixes of credential names. A looser pattern would give `--keyspace a` and `--keyspace b` one digest.
_SECRET = r"(?:key|token|secret|password|credentials?|cookie|authorization|(?<![a-z])(?:pat|pass|auth|sig))"
_SECRET_NAME = re.compile(rf"(?!--no-)[\w-]*{_SECRET}", re.IGNORECASE)
# Within a word: a URL's login, or a named value. In `valkey:6379`, what follows is only a port.
_INLINE_SECRET = re.compile(
    rf"(?<=://)([^/\s]*)@|{_SECRET}(?:=|:(?!\d) ?)(?:bearer |basic )?([^&\s]*)", re.IGNORECASE
)
_LAUNCHER_COMMAND = re.compile(r"(?:python[\d.]*|node|npx|uvx) (?:-[my] )?(?:\S*/)?(\w[\w.@-]*)(?: |$)")


class Target(NamedTuple):
    """A URL with its headers, or a command with its environment."""

    url: str
    command: tuple[str, ...]
    variables: Pairs

    @property
    def label(self) -> str:
        """The host, program, script or package. It omits arguments and paths, which may hold secrets."""
        if self.url:
            return re.split(r"[/?#]", self.url)[2].rpartition("@")[2]
        words = [_make_portable(word) for word in self.command]
        words[0] = os.path.basename(words[0])
        match = _LAUNCHER_COMMAND.match(" ".join(words))
        return match[1] if match else words[0]

    @property
    def digest(self) -> str:
        """A hash that identifies the server. A changed or missing credential does not affect it."""
        words = [_make_portable(_INLINE_SECRET.sub("", word)) for word in self._split_secrets()[0]]
        return sha256(json.dumps(words).encode()).hexdigest()[:12]

    def mask_secrets(self, text: str) -> str:
        """Return the server's `text` with the credentials of this target masked."""
        words, secrets = self._split_secrets()
        secrets += [match[1] or match[2] or "" for word in words for match in _INLINE_SECRET.finditer(word)]
        tokens = {re.split(r"[ :]", secret)[-1] for secret in secrets}  # after "Bearer " or "user:"
        return mask_values(text, {*secrets, *tokens})

    def _split_secrets(self) -> tuple[list[str], list[str]]:
        """Return the words that identify the server, and the values whose names mark them as secrets."""
        words = [self.url or self.command[0]]
        secrets: list[str] = []
        for previous, word in pairwise(self.command):
            is_secret = previous[:1] == "-" and _SECRET_NAME.fullmatch(previous) and word[:2] != "--"
            (secrets if is_secret else words).append(word)
        for name, value in self.variables:
            if _SECRET_NAME.fullmatch(name):
                secrets.append(value)
            else:
                words.append(f"{name}={value}")
        return words, secrets


def parse_target(server: Command, env: Mapping[str, str] | None, headers: Mapping[str, str] | None) -> Target:
    """Validate the arguments of `mcp` and return their target. No error quotes them."""
    if isinstance(server, str) and re.match(r"https?://", server, re.IGNORECASE):
        if env:
            raise ConfigError("mcp() takes env= with a command. For a URL, use headers=.")
        return Target(server, (), _sort_variables(headers, "headers"))
    if headers:
        raise ConfigError("mcp() takes headers= with a URL. For a command, use env=.")
    try:
        words = shlex.split(server, posix=os.name == "posix") if isinstance(server, str) else server
        command = tuple(os.fspath(word) for word in words)
    except TypeError, ValueError:
        command = ()
    if not command or re.match(r"\w+(=|://)|$", command[0]):
        raise ConfigError(
            "mcp() takes an http(s) URL, or a command as a list of texts or as one text with balanced "
            "quotes. No shell is involved, so variables go in env={...}."
        )
    return Target("", command, _sort_variables(env, "env"))


def _sort_variables(variables: Mapping[str, str] | None, keyword: str) -> Pairs:
    """Return sorted pairs without None values, so that `os.environ.get("TOKEN")` replays when it is unset."""
    if not isinstance(variables, Mapping | None):
        raise ConfigError(f"The {keyword} of mcp() must be a dict, not {type(variables).__name__}.")
    return tuple(sorted((name, str(value)) for name, value in (variables or {}).items() if value is not None))


def _make_portable(word: str) -> str:
    if word == sys.executable:
        return "python"
    if os.path.dirname(word) == os.path.dirname(sys.executable):
        return os.path.basename(word)
    for path, replacement in ((get_run().config.project_directory, "."), (os.path.expanduser("~"), "~")):
        word = re.sub(rf"(?<![^=]){re.escape(path)}(?=[/\\]|$)", replacement, word)
    return word
