"""Memories written as data, such as `window: {messages: 20}`, in an untrusted file."""

import inspect
import os
from annotationlib import Format
from typing import Any

from chatscript.core.messages import Json, to_canonical_json
from chatscript.core.run import get_run
from chatscript.errors import ConfigError, format_suggestion, reject_unknown_keywords
from chatscript.memory.knowledge import Knowledge
from chatscript.memory.recall import Recall
from chatscript.memory.recent import Summary, Window

MEMORY_CLASSES: dict[str, type] = {cls.__name__: cls for cls in (Window, Summary, Recall, Knowledge)}
CLASS_NAMES = {name.lower(): name for name in MEMORY_CLASSES}


def get_key_path(spec: object) -> list[str]:
    """Return the YAML key path of `spec` for error messages: [memory name], or [] if it has none."""
    return [spec] if isinstance(spec, str) else [*spec][:1] if isinstance(spec, dict) else []


def _get_memory_name(spec: object) -> str:
    if not get_key_path(spec) or (isinstance(spec, dict) and len(spec) > 1):
        raise ConfigError("Write each memory as one item, such as `- window: {messages: 20}`.")
    if (name := get_key_path(spec)[0]) not in CLASS_NAMES:
        hint = format_suggestion(name.lower(), CLASS_NAMES) or f" Use one of: {', '.join(CLASS_NAMES)}."
        raise ConfigError(f"There is no memory {name[:40]!r}.{hint}")
    return name


def build_memory(spec: str | Json) -> object:
    """Return the memory that the YAML `spec` describes."""
    name, arguments = parse_memory(spec)
    return MEMORY_CLASSES[name](**arguments)


def parse_memory(spec: str | Json) -> tuple[str, Json]:
    """Return the class name and arguments of `spec`. A scalar, as in `window: 20`, is the first argument."""
    yaml_name = _get_memory_name(spec)
    memory_class = MEMORY_CLASSES[CLASS_NAMES[yaml_name]]
    # Some annotations name type-only imports, so they must not be evaluated.
    signature = inspect.signature(memory_class, annotation_format=Format.FORWARDREF)
    # A store is an address that documents would be sent to, and may hold a password.
    parameters = {name: p for name, p in signature.parameters.items() if name != "store"}
    value: Any = spec[yaml_name] if isinstance(spec, dict) else None
    if isinstance(value, dict):
        arguments = value
    else:
        arguments = {} if value in (None, "") else {next(iter(parameters)): value}
    reject_unknown_keywords(arguments, parameters, yaml_name, f" It takes {', '.join(parameters)}.")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in arguments:
            raise ConfigError(f"{yaml_name} requires {name}: `{yaml_name}: {{{name}: ...}}`.")
    if yaml_name == "knowledge":
        paths = arguments["paths"]
        for path in paths if isinstance(paths, list) else [paths]:
            _check_path(path)
    return CLASS_NAMES[yaml_name], to_canonical_json(arguments, yaml_name, keep_order=True)


def _check_path(path: object) -> None:
    from chatscript.replay.paths import check_inside

    if not isinstance(path, str) or "\0" in path:
        raise ConfigError("The paths of knowledge must be text, such as docs/.")
    if os.path.isabs(path) or path.startswith("~") or ".." in path.replace("\\", "/").split("/"):
        raise ConfigError(f"{path!r} is outside the working directory. Only a script can use such a path.")
    working_directory = get_run().config.working_directory
    check_inside(working_directory, os.path.join(working_directory, path, "_"))
