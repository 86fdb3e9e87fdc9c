"""A saved chat (`--thread`): a conversation that no script can reproduce, so each change is saved at once.

A choice of assistant or model is an aside in the chat's line, so it persists and forks inherit it. It holds
only a name: the assistant's settings are read from `assistants.yaml`. A choice that was read from the
transcript is untrusted, like the transcript's settings.
"""

import time
from collections.abc import Callable, Sequence
from itertools import count, takewhile
from typing import TYPE_CHECKING, Self, Unpack

from chatscript.conversation.conversation import Conversation, read_resumed_settings, require_text
from chatscript.conversation.options import Options
from chatscript.conversation.resume import check_resumed_server
from chatscript.core import events
from chatscript.core.history import ASSISTANT_ASIDE, MODEL_ASIDE, History, copy_entries_for_fork
from chatscript.core.messages import Attachment, Entry, Json, Message, Take
from chatscript.core.run import emit, get_run
from chatscript.core.settings import MODEL_AND_SERVER, Settings
from chatscript.errors import ConfigError
from chatscript.replay import listing
from chatscript.replay.keys import compute_placeholder_key
from chatscript.replay.store import get_store
from chatscript.replay.transcript.index import Index
from chatscript.replay.transcript.lines import Line
from chatscript.tools import BUILT_IN
from chatscript.tools.assistants import assistants_file
from chatscript.tools.swap_tools import get_swap_target

if TYPE_CHECKING:
    from string.templatelib import Template

    from chatscript.replay.media import Paths

_MISSING_RESULT = "Error: the turn was interrupted. This call may have run in part, or not at all."
_MISSING_REPLY = "[This turn was interrupted before its reply.]"
_TOOL_SETTINGS = ("tool_choice", "parallel_tool_calls", "react")


class SavedChat(Conversation):
    """A conversation that is saved after each change, from its first message on. Create one with `open`."""

    def __init__(self, name: str, **options: Unpack[Options]) -> None:
        super().__init__(name, **options)
        self.extra_tools: list[str] = []  # these add to the assistant's tools, and are never saved
        self.pending_attachments: tuple[Attachment, ...] = ()
        self.forked_from = ""
        self._layer_inputs: object = None
        self._untrusted_choices: set[tuple[str, str]] = set()  # (setting, name) from the transcript
        self._load_entries([])

    @classmethod
    def open(cls, name: str = "") -> Self:
        """Return the saved chat `name`, or a new one. A script's conversation is continued in a fork."""
        name = name or find_unused_name(time.strftime("chat/%Y-%m-%d-%H%M%S"))
        lines = []
        if transcript := listing.find_transcript(name):
            # Reload it: this process's chat lines are saved, and another process may have added more.
            transcript.logs = {t: order for t, order in transcript.logs.items() if not t.from_chat}
            transcript.file.invalidate()
            lines = transcript.list_lines()
        if chat_lines := [line for line in lines if line.from_chat]:
            self = cls(name)._load_entries(chat_lines[-1].entries)
        elif lines:
            self = cls(find_unused_name(f"{name}-chat"))._load_forked_entries(name, lines[-1].entries)
        else:
            self = cls(name)
        self._untrusted_choices = {pair for e in self._history.entries for pair in _extract_choice(e).items()}
        return self

    def _load_entries(self, entries: Sequence[Entry]) -> Self:
        self._history = History(entries)
        self._history.log.from_chat = self._history.log.is_partial = True
        # Only replies before the first choice supply settings, since a choice can be unset later.
        base_settings = read_resumed_settings(
            list(takewhile(lambda e: not _extract_choice(e), entries)), self.name
        )
        self._inherited_settings = {k: v for k, v in base_settings.items() if k not in _TOOL_SETTINGS}
        return self

    def _load_forked_entries(self, origin: str, entries: Sequence[Entry]) -> Self:
        self.forked_from = origin
        return self._load_entries(copy_entries_for_fork(entries, origin))

    @property
    def line(self) -> Line:
        return Line(self._history.entries[:], from_chat=True)

    @property
    def is_unanswered(self) -> bool:
        return bool(self._history.messages) and self._history.messages[-1].role == "user"

    def get_choice(self, setting: str) -> str:
        """Return the name last chosen for `setting` (`ASSISTANT` or `MODEL`), or ""."""
        choices = map(_extract_choice, reversed(self._history.entries))
        return next((choice[setting] for choice in choices if setting in choice), "")

    def set_choice(self, setting: str, name: str) -> None:
        """Set `setting` (`ASSISTANT` or `MODEL`) to `name`; "" unsets it. `MODEL` takes precedence."""
        if setting == ASSISTANT_ASIDE and name:
            assistants_file.load_assistant(name)  # raises now if the assistant is invalid
        self._untrusted_choices.discard((setting, name))
        if name != self.get_choice(setting):
            self._history.extend([Entry(Message("system", name), aside=setting)])
            if self._history.messages:
                self.save()

    @property
    def tools(self) -> list[str]:
        assistant_tools = (
            assistants_file.load_entries().get(self.get_choice(ASSISTANT_ASIDE), {}).get("tools", [])
        )
        return list(dict.fromkeys([*assistant_tools, *self.extra_tools]))

    def save_assistant_tools(self, tools: list[str]) -> str:
        """Save `tools` as the assistant's, creating an assistant if there is none, and return its name."""
        assistants, name = assistants_file.load_entries(), self.get_choice(ASSISTANT_ASIDE)
        if (entry := assistants.get(name)) is None:
            name = find_unused_name("assistant", assistants.__contains__)
            fields = {*assistants_file.FIELDS} - {*MODEL_AND_SERVER}
            entry = {k: v for k, v in self._inherited_settings.items() if k in fields}
            entry["system"] = self._inherited_settings.get("instructions")
        assistants_file.save_entry(name, entry | {"tools": tools})
        self.extra_tools = []
        self.set_choice(ASSISTANT_ASIDE, name)
        return name

    def resolve_settings(self) -> Settings:
        """Rebuild the layers if the choices or `assistants.yaml` have changed, and return the settings."""
        name, model = self.get_choice(ASSISTANT_ASIDE), self.get_choice(MODEL_ASIDE)
        entry = assistants_file.load_entries().get(name) if name else None
        if name and entry is None:
            notice = (
                f"{assistants_file.FILE_NAME} has no assistant {name!r}, so this thread goes on without it."
            )
            emit(events.Notice(notice, once=True))
        layer_inputs = (name, model, entry, self.extra_tools[:])
        if self._layer_inputs != layer_inputs:
            layer = assistants_file.build_assistant(
                name or "assistant", (entry or {}) | {"tools": self.tools}
            ).layer
            saved_settings = self._inherited_settings
            if entry is None:
                layer = {"tools": layer.get("tools")}
            else:
                saved_settings = {k: v for k, v in saved_settings.items() if k in MODEL_AND_SERVER}
            if model:  # a chosen model uses the configured server
                saved_settings = {k: v for k, v in saved_settings.items() if k not in MODEL_AND_SERVER}
            self._assistant, self._resumed_settings = [{"model": model}, layer], saved_settings
            self._layer_inputs, self._settings = layer_inputs, None
        return Settings([*self._assistant, *self._options], self._resumed_settings)

    def queue_attachments(self, paths: Paths) -> None:
        """Copy the files at `paths` now, and attach them to the next message."""
        from chatscript.replay import media

        self.pending_attachments += media.create_attachments(paths, self._get_location()[0])

    def user(self, text: str | Template, attach: Paths = ()) -> None:
        """Add a message and save it. It replaces an unanswered one, unless that led to tool calls."""
        text = require_text(text, "user()")
        self.queue_attachments(attach)
        self._close_interrupted_turn()
        self._history.retract_unanswered()
        self._history.extend([Entry(Message("user", text, attachments=self.pending_attachments))])
        self.pending_attachments = ()
        self.save()

    def find_interrupted_steps(self) -> list[tuple[Entry, list[Entry]]]:
        """Return each reply that called tools for the unanswered message, with the results that it got."""
        if not self.is_unanswered:
            return []
        steps: dict[str, tuple[Entry, list[Entry]]] = {}  # by take reference: /retry repeats steps
        results: list[Entry] = []
        for entry in self._history.entries[self._find_last_user_index("continue") + 1 :]:
            if entry.aside != "failed" or not entry.take:
                continue
            if entry.message.role == "tool":
                results.append(entry)
            elif entry.message.calls and entry.take.finish == "stop":
                _, results = steps.setdefault(entry.take_reference, (entry, []))
        return list(steps.values())

    def _close_interrupted_turn(self) -> None:
        """Move an interrupted turn's steps into the history, so that the model knows what its tools did.

        Servers require a result for every call, and some require a reply before the next user message.
        """
        if not (steps := self.find_interrupted_steps()):
            return
        history = self._history
        start = self._find_last_user_index("continue") + 1
        other_asides = [entry for entry in history.entries[start:] if entry.aside != "failed"]
        history.start_new_line([*history.entries[:start], *other_asides])
        for reply, results in steps:
            history.extend([reply._replace(aside="")])
            results_by_call = {entry.message.answers: entry._replace(aside="") for entry in results}
            for call in reply.message.calls:
                if result := results_by_call.get(call):
                    self._untrusted_choices.update(_extract_choice(result).items())
                    history.extend([result])
                else:
                    take = Take(_MISSING_RESULT, finish="error", source="code").with_id()
                    history.extend([Entry.from_take("tool", self._store_placeholder(take), take, None, call)])
        take = Take(_MISSING_REPLY, source="scripted").with_id()
        history.extend([Entry.from_take("assistant", self._store_placeholder(take), take, reply.settings)])

    def _store_placeholder(self, take: Take) -> str:
        """Store `take` under a cache key that no request or tool call looks up, and return that key."""
        key = compute_placeholder_key(self.name, self._history.digests[-1])
        if (mode := get_run().mode).may_request and (transcript := self._open_transcript(mode)):
            transcript.takes.import_take(key, take)
        return key

    def generate_reply(self, overwrite: bool = False) -> str:
        """Return the reply to the last message. The transcript is saved even if the turn fails."""
        settings = self.resolve_settings()
        if get_run().mode.may_request:
            self._check_choices(settings)
        try:
            return self.assistant(overwrite=overwrite)
        finally:
            self.save()

    def _check_choices(self, settings: Settings) -> None:
        """Raise if an untrusted choice would select another server, or a tool from `tools/`."""
        layers = dict(zip((MODEL_ASIDE, ASSISTANT_ASIDE), self._assistant, strict=True))
        trusted_layers = {
            setting: layer
            for setting, layer in layers.items()
            if (setting, self.get_choice(setting)) not in self._untrusted_choices
        }
        name = "" if ASSISTANT_ASIDE in trusted_layers else self.get_choice(ASSISTANT_ASIDE)
        trusted_settings = Settings([*trusted_layers.values(), *self._options], {})
        server_assistant = name if layers[ASSISTANT_ASIDE].get("base_url") else ""
        check_resumed_server(settings, trusted_settings, self.name, "--model or /model", server_assistant)
        file_tools = sorted({*self.tools} - {*BUILT_IN, *self.extra_tools})
        if file_tools and ASSISTANT_ASIDE not in trusted_layers:
            raise ConfigError(
                f"The transcript of {self.name!r} names the assistant {name!r}, who would run "
                f"tools/{file_tools[0]}.py. If you trust that, choose it with --assistant {name} "
                "or /assistant."
            )

    def retry_turn(self) -> str:
        """Request a new take of the last reply. A turn interrupted after a tool call continues from there."""
        reply_index = self._find_last_user_index("ask again") + 1
        roles = [entry.message.role for entry in self._history.entries[reply_index:] if entry.take]
        if not self.is_unanswered:
            self._truncate_history(reply_index)
        return self.generate_reply(overwrite=roles[-1:] != ["tool"])

    def undo_turn(self) -> Message:
        """Remove the last user message and its reply, and return the message. An earlier line keeps them."""
        index = self._find_last_user_index("undo")
        message = self._history.entries[index].message
        self._truncate_history(index)
        self.save()
        return message

    def _find_last_user_index(self, action: str) -> int:
        """Return the index of the last user entry. If there is none, raise an error that names `action`."""
        for index, entry in reversed(list(enumerate(self._history.entries))):
            if entry.message.role == "user" and not entry.aside:
                return index
        raise ConfigError(f"There is nothing to {action}: the thread has no message.")

    def _truncate_history(self, end: int) -> None:
        """Remove the entries from index `end` on, except the choices."""
        entries = self._history.entries
        self._history.start_new_line([*entries[:end], *(e for e in entries[end:] if _is_choice_aside(e))])

    def fork(self, name: str = "", **options: Unpack[Options]) -> Self:
        """Return a saved copy named `name`, which must be unused. By default a name is generated."""
        if name and listing.find_transcript(name):
            raise ConfigError(f"There is already a conversation {name!r}. Choose another name.")
        fork = type(self)(name or find_unused_name(f"{self.name}-fork"), **options)
        fork._load_forked_entries(self.name, self._history.entries)
        fork.extra_tools, fork.pending_attachments = self.extra_tools[:], self.pending_attachments
        fork._untrusted_choices = {*self._untrusted_choices}
        fork.save()
        return fork

    def save(self) -> None:
        if (mode := get_run().mode).may_request and (transcript := self._open_transcript(mode)):
            transcript.add_log(self._history.log)
            get_store().writer.write_transcript(transcript)


def _is_choice_aside(entry: Entry) -> bool:
    """Return whether `entry` stores a choice. A memory's note may share the label, but not the role."""
    return entry.aside in (ASSISTANT_ASIDE, MODEL_ASIDE) and entry.message.role == "system"


def _extract_choice(entry: Entry) -> Json:
    """Return `{setting: name}` if `entry` is a choice or a tool's assistant swap, and otherwise `{}`."""
    if _is_choice_aside(entry):
        return {entry.aside: entry.message.content}
    return {ASSISTANT_ASIDE: name} if (name := get_swap_target(entry)) else {}


def find_unused_name(name: str, is_taken: Callable[[str], object] = listing.find_transcript) -> str:
    """Return the first of `name`, `name-2`, `name-3`... for which `is_taken` is false."""
    candidates = (f"{name}-{n}" if n > 1 else name for n in count(1))
    return next(candidate for candidate in candidates if not is_taken(candidate))


def list_saved_chats() -> list[str]:
    """Return the names of the saved chats, most recent first."""
    dated_names = [
        (modified_time, index.name)
        for index, modified_time in listing.iter_indexes()
        if isinstance(index, Index) and index.from_chat and _is_saved_chat(index.name)
    ]
    return [name for _, name in sorted(dated_names, reverse=True)]


def _is_saved_chat(name: str) -> bool:
    """Return whether `name` opens a saved chat. A copied or renamed file may hold a name that does not."""
    return bool((transcript := listing.find_transcript(name)) and transcript.file.index.from_chat)


def get_first_message(name: str) -> str:
    """Return the first user message in the latest line of the saved chat `name`."""
    entries = [line.entries for line in listing.require_transcript(name).list_lines() if line.from_chat][-1]
    return next((e.message.content for e in entries if e.message.role == "user" and not e.aside), "")
