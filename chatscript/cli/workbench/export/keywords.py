"""Converts a reply's recorded settings back into keyword arguments.

A transcript is untrusted, so none of it is copied into source unescaped. A tool or a memory is looked up
among chatscript's own, and written only if its identity equals the recorded one.
"""

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import chatscript
from chatscript import tools
from chatscript.cli.workbench.export.literals import format_literal
from chatscript.conversation.options import Options, validate_options
from chatscript.conversation.toolcalls.toolbox import Toolbox
from chatscript.core.credentials import (
    OPENAI_URL,
    find_server_address,
    is_local_model,
    is_redacted,
    parse_address,
    redact_settings,
)
from chatscript.core.messages import Json
from chatscript.core.run import get_run
from chatscript.core.settings import Settings
from chatscript.errors import ConfigError
from chatscript.memory import from_yaml
from chatscript.tools.assistants import assistants_file
from chatscript.tools.catalog import get_tool

_LITERAL_OPTIONS = Options.__annotations__.keys() - {"tools", "memory", "api_key", "timeout", "max_steps"}


class Expression(NamedTuple):
    """The source of a Python expression, and the value that it evaluates to."""

    source: str
    value: Any
    imports: tuple[str, ...] = ()  # qualified names, such as "chatscript.Window"
    grants: tuple[str, ...] = ()  # what it gives the model access to, for the user to review


Keywords = dict[str, Expression]


def build_literal(value: object) -> Expression:
    return Expression(format_literal(value), value)


def build_layer(keywords: Keywords) -> Json:
    return validate_options({name: code.value for name, code in keywords.items()}, "Conversation()")


def build_keywords(keyed_settings: Json) -> tuple[Keywords, str]:
    """Return the keywords that reproduce `keyed_settings`, and a reason if any had to be omitted."""
    keyed_settings = redact_settings(keyed_settings)
    keywords = {
        name: build_literal(v)
        for name, v in keyed_settings.items()
        if name in _LITERAL_OPTIONS and not is_redacted(v)
    }
    omission_reason = "its `extra` held a secret" if is_redacted(keyed_settings.get("extra")) else ""
    try:
        keywords = _adjust_base_url(keywords, keyed_settings)
        for name, build_expression in (("tools", _build_tool), ("memory", _build_memory)):
            if not isinstance(identities := keyed_settings.get(name, []), list):
                raise ConfigError(f"{name} must be a list.")
            candidates = [build_expression(identity, keyed_settings) for identity in identities]
            if None in candidates:
                omission_reason = (
                    f"the script cannot name {'a tool' if name == 'tools' else 'a memory'} that it had"
                )
            if expressions := [code for code in candidates if code]:
                keywords[name] = _build_list(expressions)
        Settings([build_layer(keywords)], {})
    except ConfigError:
        return {}, "its settings are not valid"
    return keywords, omission_reason


def _adjust_base_url(keywords: Keywords, keyed_settings: Json) -> Keywords:
    """Return `keywords` with the `base_url`, if any, that the script needs to reach the recorded server."""
    configured = find_server_address(get_run().config.get_layers())
    if url := keyed_settings.get("base_url"):
        url = parse_address(url).public_url
        if is_redacted(url) or (configured and configured.public_url == url and any(configured.secrets)):
            # The URL has credentials, so the script takes it from the configuration.
            return {name: code for name, code in keywords.items() if name != "base_url"}
        return keywords | {
            "base_url": build_literal(url)._replace(grants=(f"the server {format_literal(url)}",))
        }
    is_other_server = configured and configured.public_url != OPENAI_URL
    if (
        is_other_server
        and "provider" not in keyed_settings
        and not is_local_model(keyed_settings.get("model"))
    ):
        return keywords | {"base_url": build_literal(OPENAI_URL)}
    return keywords


def _build_list(expressions: list[Expression]) -> Expression:
    return Expression(
        f"[{', '.join(code.source for code in expressions)}]",
        [code.value for code in expressions],
        tuple(name for code in expressions for name in code.imports),
        tuple(grant for code in expressions for grant in code.grants),
    )


def _build_tool(identity: Any, keyed_settings: Json) -> Expression | None:
    if not isinstance(identity, dict) or is_redacted(identity):
        return None
    if "type" in identity:
        code = build_literal(identity)._replace(
            grants=(f"the hosted tool {format_literal(identity['type'])}",)
        )
    elif (name := identity.get("name")) in tools.BUILT_IN:
        code = Expression(name, get_tool(name), (f"chatscript.tools.{name}",), (f"the tool {name}",))
    elif isinstance(name := identity.get("saved"), str):
        try:
            saved_tool = tools.saved(name)
        except ConfigError:
            return None
        code = Expression(
            f"saved({format_literal(name)})",
            saved_tool,
            ("chatscript.tools.saved",),
            (f"the tool {format_literal(name)}",),
        )
    else:
        return None
    return code if Toolbox([code.value]).identity == [identity] else None


def _build_memory(identity: object, keyed_settings: Json) -> Expression | None:
    for item in _iterate_memory_specs(str(identity), keyed_settings):
        with suppress(ConfigError):
            class_name, arguments = from_yaml.parse_memory(item)
            if (memory := getattr(chatscript, class_name)(**arguments)).identity == identity:
                source = (
                    f"{class_name}({', '.join(f'{k}={format_literal(v)}' for k, v in arguments.items())})"
                )
                grants = (source,) if class_name in ("Recall", "Knowledge") else ()
                return Expression(source, memory, (f"chatscript.{class_name}",), grants)
    return None


def _iterate_memory_specs(identity: str, keyed_settings: Json) -> Iterator[Any]:
    """Yield the memory that `identity` describes, then the saved assistant's: an identity has no paths."""
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        match ast.parse(identity[:1000], mode="eval").body:
            case ast.Call(ast.Name(class_name), positional, keyword_arguments):
                arguments = {"collection": ast.literal_eval(positional[0])} if positional else {}
                yield {
                    class_name.lower(): arguments
                    | {str(k.arg): ast.literal_eval(k.value) for k in keyword_arguments}
                }
    with suppress(ConfigError):
        yield from (
            assistants_file.load_entries().get(str(keyed_settings.get("assistant")), {}).get("memory", [])
        )
