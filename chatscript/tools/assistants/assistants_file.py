"""The assistants that are saved in `assistants.yaml`, in the working directory.

The file is untrusted. It names tools and memories, and may hold no code, no credential, and no path outside
the working directory.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from chatscript.conversation.options import Options, validate_options
from chatscript.core.credentials import parse_address
from chatscript.core.messages import Json, to_canonical_json
from chatscript.core.run import get_run
from chatscript.errors import ConfigError, format_suggestion
from chatscript.memory import from_yaml
from chatscript.replay import safe_yaml
from chatscript.replay.paths import check_inside, write_atomically
from chatscript.tools.assistants.assistant import Assistant

FILE_NAME = "assistants.yaml"
FIELDS = ("system", *(name for name in Options.__annotations__ if name != "api_key"))
MAX_BYTES = 1_000_000


class _EntryError(ConfigError):
    """An invalid entry. `key_path` lists the keys and list items that lead to the invalid line."""

    def __init__(self, message: str, *key_path: str) -> None:
        super().__init__(message)
        self.key_path = key_path


def load_entries() -> dict[str, Json]:
    """Return each validated entry, by name. Tools are looked up only when an assistant is built."""
    return _parse_entries(_read_source())


def load_assistant(name: str) -> Assistant:
    """Return the saved assistant `name`."""
    source = _read_source()
    entries = _parse_entries(source)
    _check_exists(name, entries)
    with _report_line_number(source, name):
        return build_assistant(name, entries[name])


def build_assistant(name: str, entry: Json) -> Assistant:
    """Return an assistant for `entry`, with its tools and memories instantiated."""
    options = _normalize_entry(name, entry)
    if "tools" in options:
        from chatscript.tools.catalog import get_tool

        options["tools"] = []
        for tool in dict.fromkeys(entry["tools"]):
            with _prefix_key_path("tools", tool):
                options["tools"].append(get_tool(tool))
    if "memory" in options:
        options["memory"] = []
        for item in entry["memory"]:
            with _prefix_key_path("memory", *from_yaml.get_key_path(item)):
                options["memory"].append(from_yaml.build_memory(item))
    return Assistant(name, **options)


def save_entry(name: str, entry: Json) -> None:
    """Replace the entry `name` with `entry`. Only the text lines of changed fields are rewritten."""
    source = _read_source()
    entries = _parse_entries(source)
    _write_entries(source, entries, entries | {name: _normalize_entry(name, entry)})


def remove_entry(name: str) -> None:
    source = _read_source()
    entries = _parse_entries(source)
    _check_exists(name, entries)
    _write_entries(source, entries, {other: entry for other, entry in entries.items() if other != name})


def _check_exists(name: str, entries: Collection[str]) -> None:
    if name not in entries:
        hint = format_suggestion(str(name), entries) or " `chatscript assistants add NAME` saves one."
        raise ConfigError(f"There is no assistant {name!r} in {FILE_NAME}.{hint}")


def _get_path() -> str:
    return os.path.join(get_run().config.working_directory, FILE_NAME)


def _read_source() -> str:
    path = _get_path()
    if not os.path.lexists(path):
        return ""
    if not os.path.isfile(path) or os.path.getsize(path) > MAX_BYTES:
        raise ConfigError(f"{path} must be a regular file of {MAX_BYTES:,} bytes at most.")
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            return file.read()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _write_entries(source: str, old_entries: dict[str, Json], new_entries: dict[str, Json]) -> None:
    from chatscript.tools.assistants.yaml_edits import apply_changes

    path = _get_path()
    new_source = apply_changes(source, old_entries, new_entries)
    if len(data := new_source.encode()) > MAX_BYTES or _parse_entries(new_source) != new_entries:
        raise ConfigError(
            f"Cannot make this change to {FILE_NAME}, which is left as it was. Edit it by hand."
        )
    check_inside(get_run().config.working_directory, path)
    try:
        write_atomically(os.path.realpath(path), data)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def _parse_entries(source: str) -> dict[str, Json]:
    try:
        document = safe_yaml.load_yaml(source.encode(), ("system", "model"), at_depth=2) or {}
    except safe_yaml.InvalidYaml as error:
        raise ConfigError(f"Cannot read {FILE_NAME}, {error}.") from None
    if not isinstance(document, dict):
        raise ConfigError(
            f"{FILE_NAME}, line 1: write each assistant as `name:`, with its settings indented below."
        )
    entries = {}
    for name, entry in document.items():
        with _report_line_number(source, name):
            entries[name] = _normalize_entry(name, entry or {})
    return entries


def _normalize_entry(name: str, entry: object) -> Json:
    """Validate `entry`, and return it in canonical form without its empty fields."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name) > 100:
        raise _EntryError("An assistant's name is one line of text, of 100 characters at most.")
    if not isinstance(entry, dict):
        raise _EntryError(f"{name!r} needs its settings indented below it, such as `system: Be brief.`")
    fields = {}
    for field, value in entry.items():
        with _prefix_key_path(field):
            if value not in (None, "", [], {}) or field not in FIELDS:
                fields[field] = _validate_field(field, value)
    return fields


def _validate_field(field: str, value: object) -> object:
    if field == "api_key" or (field == "base_url" and any(parse_address(str(value)).secrets)):
        raise ConfigError("A credential does not belong in a file that is shared. Keep it in openai.json.")
    if field not in FIELDS:
        hint = (
            " Did you mean 'system'?"
            if field in ("instructions", "prompt")
            else format_suggestion(field, FIELDS)
        )
        raise ConfigError(f"There is no setting {field[:40]!r}.{hint or ' Other parameters go under extra.'}")
    if field == "system":
        if not isinstance(value, str):
            raise ConfigError("system must be text. Put it in quotes.")
    elif field == "tools":
        if not isinstance(value, list) or not all(isinstance(tool, str) for tool in value):
            raise ConfigError("tools must be a list of names, such as [calculator, web_search].")
    elif field == "memory":
        if not isinstance(value, list):
            raise ConfigError("memory must be a list, such as [window: {messages: 20}].")
        for item in value:
            with _prefix_key_path(*from_yaml.get_key_path(item)):
                from_yaml.parse_memory(item)
    else:
        return validate_options({field: value}, FILE_NAME)[field]
    return to_canonical_json(value, field)


@contextmanager
def _prefix_key_path(*key_path: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise _EntryError(str(error), *key_path, *getattr(error, "key_path", ())) from None


@contextmanager
def _report_line_number(source: str, name: str) -> Iterator[None]:
    try:
        yield
    except _EntryError as error:
        from chatscript.tools.assistants.yaml_edits import find_line_number

        line_number = find_line_number(source, [name, *error.key_path])
        raise ConfigError(f"{FILE_NAME}, line {line_number}: {error}") from None
