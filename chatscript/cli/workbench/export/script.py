"""Exports a line of a transcript as a script that replays with no request.

Each turn is test-replayed on the history that the script will have at that point. A reply that would be a
cache miss is written into the script as text instead.
"""

import os
from collections.abc import Iterable

import chatscript
from chatscript.cli.workbench.export.keywords import (
    Expression,
    Keywords,
    build_keywords,
    build_layer,
    build_literal,
)
from chatscript.cli.workbench.export.literals import format_call, format_literal
from chatscript.cli.workbench.export.replay_check import try_replay_turn
from chatscript.core.history import History
from chatscript.core.messages import Attachment, Entry, Json, Message
from chatscript.core.run import get_run
from chatscript.core.settings import DEFAULT_MAX_STEPS, SERVER_SETTINGS, Settings, encode_settings
from chatscript.errors import ConfigError
from chatscript.replay import media
from chatscript.replay.transcript.lines import Line
from chatscript.replay.transcript.transcript import Transcript

# The first two lines must hold no transcript text, because there a comment can set the file's encoding.
_DOCSTRING = '"""A saved conversation. It replays as it stands, and an edit pays only for what it changed."""'


def export_script(transcript: Transcript, lines: list[Line]) -> str:
    """Return a script for the last of `lines`; for a saved chat, for its last chat line."""
    if transcript.stem.startswith("calls/"):
        raise ConfigError(f"{transcript.name!r} is not a conversation, so it has no script.")
    line = ([Line([]), *lines] + [line for line in lines if line.from_chat])[-1]
    return _ScriptBuilder(transcript, line).build_source()


class _ScriptBuilder:
    """Builds the statements of a script, and tracks the history that they will produce."""

    def __init__(self, transcript: Transcript, line: Line) -> None:
        self.transcript, self.line = transcript, line
        # A clone has only these takes.
        self.take_references = {entry.take_reference for entry in line.entries}
        self.history = History()  # as the script will have it
        self.code: list[str] = []
        self.expressions: list[Expression] = [Expression("", None, ("chatscript.Conversation",))]
        distinct = {encode_settings(e.settings or {}): e.settings or {} for e in line.entries if e.ends_turn}
        self.keywords_by_settings = {encoded: build_keywords(value) for encoded, value in distinct.items()}
        self.common_keywords = _find_common_keywords([pair[0] for pair in self.keywords_by_settings.values()])
        self.assistant_layer: Json = {}  # the layer of the active assistant
        self.assistant_statement = ""

    def build_source(self) -> str:
        name = format_literal(self.transcript.name)
        self.code.append(
            format_call("chat = Conversation(", [name, *self._render_keywords(self.common_keywords)])
        )
        steps: list[Entry] = []
        for entry in (entry for entry in self.line.entries if not entry.aside):
            if entry.message.role in ("system", "user"):
                self._add_message(entry.message)
            elif entry.ends_turn:
                self._add_turn(entry, steps)
                steps = []
            else:
                steps.append(entry)
        self.code[:0] = self._render_configuration()
        if grants := dict.fromkeys(grant for expression in self.expressions for grant in expression.grants):
            notice = ["# Check these before you ask anything new. This script gives the conversation:"]
            self.code[:0] = notice + [f"#   {grant}" for grant in grants]
        return "\n\n".join([_DOCSTRING, _render_imports(self.expressions), "\n".join(self.code)])

    def _render_configuration(self) -> list[str]:
        """Return the `configure` calls that the script needs before its conversation."""
        calls = []
        if (directory := _get_relative_path(self.transcript.file.root)) != "conversations":
            calls.append(f"configure(dir={format_literal(directory)})")
        if any(message.role == "tool" for message in self.history.messages):
            calls.append("configure(run_tools=False)  # Recorded tool results replay. Remove it to run them.")
        if calls:
            self.expressions.append(Expression("", None, ("chatscript.configure",)))
        return calls

    def _render_keywords(self, keywords: Keywords) -> list[str]:
        """Return `keywords` as `name=source` arguments, and register their imports and grants."""
        self.expressions += keywords.values()
        return [f"{name}={expression.source}" for name, expression in keywords.items()]

    def _add_message(self, message: Message) -> None:
        if self.code[-1].startswith("print(") or (message.role == "user" and not self.history.turn_ends):
            self.code.append("")
        attachments = message.attachments if message.role == "user" else ()
        files = [*filter(None, map(self._add_attachment, attachments))]
        arguments = [format_literal(message.content, block=True)]
        if files:
            arguments.append(f"attach={format_literal([_get_relative_path(path) for path, _ in files])}")
        self.code.append(format_call(f"chat.{message.role}(", arguments))
        self.history.extend([Entry(message._replace(attachments=tuple(copy for _, copy in files)))])

    def _add_attachment(self, attachment: Attachment) -> tuple[str, Attachment] | None:
        """Add a comment on `attachment`, and return its path in media/ and its copy, or None if missing."""
        try:
            path = media.find_media_path(attachment.file)
            (copy,) = media.create_attachments(path)
        except ConfigError:
            self.code.append(
                f"# {format_literal(attachment.name)} was attached, but its copy in media/ is gone."
            )
            return None
        self.code.append(f"# With the copy of {format_literal(attachment.name)}.")
        return path, copy

    def _add_turn(self, reply: Entry, steps: list[Entry]) -> None:
        keyed_settings = reply.settings or {}
        keywords, omission_reason = self.keywords_by_settings[encode_settings(keyed_settings)]
        turn_keywords = {
            name: expression for name, expression in keywords.items() if name not in self.common_keywords
        }
        if "assistant" in keyed_settings and self._add_assistant(keyed_settings, turn_keywords):
            turn_keywords = {}
        if (rounds := sum(bool(step.message.calls) for step in steps)) > DEFAULT_MAX_STEPS:
            turn_keywords["max_steps"] = build_literal(rounds)

        schema, scripted = keyed_settings.get("schema"), bool(reply.take and reply.take.scripted)
        layers = [build_layer(turn_keywords), self.assistant_layer, build_layer(self.common_keywords)]
        settings, new_entries = Settings(layers, {}), []
        if not scripted and not omission_reason:
            new_entries = try_replay_turn(self.transcript, self.history, settings, schema)
        references = [entry.take_reference for entry in new_entries]
        if references[-1:] == [reply.take_reference] and self.take_references.issuperset(references):
            method, arguments = ("assistant", []) if schema is None else ("extract", [format_literal(schema)])
            self.code.append(
                format_call(f"print(chat.{method}(", arguments + self._render_keywords(turn_keywords), "))")
            )
        else:
            if not scripted:
                qualifier = ", without its tool calls" if steps else ""
                self.code.append(
                    f"# Written out{qualifier}, because {self._explain_miss(reply, steps, omission_reason)}."
                )
            self.code.append(f"print(chat.assistant({format_literal(reply.message.content, block=True)}))")
            new_entries = [Entry(Message("assistant", reply.message.content))]
        self.history.extend(new_entries)

    def _add_assistant(self, keyed_settings: Json, keywords: Keywords) -> bool:
        """Add `chat.use(...)` unless that assistant is active. Return False if its settings are invalid."""
        name, system = keyed_settings["assistant"], keyed_settings.get("instructions", "")
        try:
            assistant = chatscript.Assistant(
                name, system, **{k: expression.value for k, expression in keywords.items()}
            )
        except ConfigError:
            return False
        instructions = [f"system={format_literal(system, block=True)}"] if system else []
        statement = format_call(
            "assistant = Assistant(", [format_literal(name), *instructions, *self._render_keywords(keywords)]
        )
        if statement != self.assistant_statement:
            self.expressions.append(Expression("", None, ("chatscript.Assistant",)))
            self.code += [statement, "chat.use(assistant)"]
            self.assistant_layer, self.assistant_statement = assistant.layer, statement
        return True

    def _explain_miss(self, reply: Entry, steps: list[Entry], omission_reason: str) -> str:
        current = self.transcript.takes.get_current_take(reply.key)
        if reply.origin:
            return f"it came with the fork from {format_literal(reply.origin)}"
        if reply.take and (not current or current.id != reply.take.id):
            return "another take has replaced it"
        return omission_reason or "what led to it, or a setting, is not as it was recorded"


def _find_common_keywords(keyword_sets: list[Keywords]) -> Keywords:
    """Return the keywords that all `keyword_sets` share. Server options count only if `base_url` does too."""

    def is_shared(name: str) -> bool:
        return len({keywords[name].source if name in keywords else None for keywords in keyword_sets}) == 1

    first = keyword_sets[0] if keyword_sets else {}
    return {
        k: expression
        for k, expression in first.items()
        if is_shared(k) and (k not in SERVER_SETTINGS or is_shared("base_url"))
    }


def _render_imports(expressions: Iterable[Expression]) -> str:
    modules: dict[str, list[str]] = {}
    for module, _, name in sorted(
        {name.rpartition(".") for expression in expressions for name in expression.imports}
    ):
        modules.setdefault(module, []).append(name)
    return "\n".join(f"from {module} import {', '.join(names)}" for module, names in modules.items())


def _get_relative_path(path: str) -> str:
    return os.path.relpath(path, get_run().config.working_directory).replace(os.sep, "/")
