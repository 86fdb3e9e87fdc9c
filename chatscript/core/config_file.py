"""Reading `openai.json`: strict JSON, or a Python literal, as people paste it with single quotes."""

import json
import os
import warnings
from collections.abc import Collection

from chatscript.core.messages import Json
from chatscript.core.text import decode_text
from chatscript.errors import ChatscriptWarning, ConfigError, format_suggestion

MAX_BYTES = 100_000
_settings_by_version: dict[tuple[str, int, int], Json] = {}


def read_config_file(path: str, valid_names: Collection[str]) -> Json:
    """Return the settings in the file at `path`, or {} if it does not exist."""
    try:
        status = os.stat(path)
        version = (path, status.st_mtime_ns, status.st_size)
        if version not in _settings_by_version:
            with open(path, "rb") as file:
                data = parse_config(path, file.read(MAX_BYTES + 1))
            _settings_by_version[version] = _validate_settings(path, data, valid_names)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    return _settings_by_version[version]


def parse_config(path: str, data: bytes) -> object:
    """Parse `data`, read from `path`. No error quotes the file, since any line may hold the API key."""
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} has more than {MAX_BYTES:,} bytes. It should hold only a few settings.")
    try:
        text = decode_text(data)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not Unicode text. Save it as UTF-8.") from None
    try:
        return json.loads(text.strip() or "{}")
    except ValueError, RecursionError:
        import ast

    try:
        return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        offset = text.count("\n", 0, len(text) - len(text.lstrip()))  # the stripped blank lines
        line = f", line {error.lineno + offset}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise ConfigError(
            f"Cannot read {path}{line}. It should look like "
            '{"api_key": "sk-...", "model": "..."}: straight quotes around every name and value, '
            "commas between them, and no comments or code fence."
        ) from None


def _validate_settings(path: str, data: object, valid_names: Collection[str]) -> Json:
    """Return the valid settings of `data`, without empty values and `<<placeholders>>`."""
    if not isinstance(data, dict):
        raise ConfigError(f'{path} must hold one object, such as {{"api_key": "sk-..."}}.')
    settings = {}
    for name, value in data.items():
        if name not in valid_names:
            label = repr(name) if len(str(name)) < 24 else "with a long name"
            if hint := format_suggestion(str(name).lower(), valid_names):
                raise ConfigError(f"{path} has an unknown setting {label}.{hint}")
            warnings.warn(f"{path}: ignoring an unknown setting {label}.", ChatscriptWarning, stacklevel=1)
        elif not isinstance(value, str | None):
            raise ConfigError(f"{path}: the value of {name!r} must be text in quotes.")
        elif (value := (value or "").strip()) and not (value.startswith("<<") and value.endswith(">>")):
            settings[name] = value
    return settings
