"""`Conversation`: a history, its settings, and the methods that start a turn."""

from __future__ import annotations  # `inspect.signature` must not evaluate the type-only imports

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any, Protocol, Self, Unpack, overload

from chatscript.conversation.options import Options, validate_options
from chatscript.conversation.turn import Turn
from chatscript.core import events
from chatscript.core.credentials import find_server_address
from chatscript.core.history import History, copy_entries_for_fork, format_messages
from chatscript.core.messages import Entry, Json, Message, Reply
from chatscript.core.mode import Mode
from chatscript.core.run import emit, get_run
from chatscript.core.settings import MODEL_AND_SERVER, SERVER_SETTINGS, UNKEYED_SETTINGS, Settings
from chatscript.core.tally import summarize_turn
from chatscript.core.templates import render_template
from chatscript.errors import ConfigError
from chatscript.providers.registry import get_provider_module
from chatscript.replay.paths import compute_stem, locate_stem
from chatscript.replay.store import get_store
from chatscript.replay.transcript.transcript import Transcript
from chatscript.replay.turn_record import TurnRecord

if TYPE_CHECKING:
    from string.templatelib import Template

    from chatscript.core.request import EncodingCache
    from chatscript.replay.media import Paths

# A transcript may not grant tools or files, or set an option that is never written to a transcript.
_RESUMABLE_OPTIONS = Options.__annotations__.keys() - {"tools", "memory", *UNKEYED_SETTINGS}


class AssistantLike(Protocol):
    """An `Assistant`, which is defined in the package of the tools that it may name."""

    layer: Json


class Conversation:
    """A named conversation with a model. A reply is replayed whenever all that led to it is unchanged."""

    def __init__(self, name: str, **options: Unpack[Options]) -> None:
        self._name = require_text(name, "Conversation()")
        if not name:
            raise ConfigError("A conversation needs a name, which is also its transcript's.")
        # Layers, strongest first.
        self._options = [validate_options(options, "Conversation()")] if options else []
        self._assistant: list[Json] = []  # the layer of the assistant in use, if any
        self._fork_overrides: list[Json] = []  # `fork`'s options, which override the inherited assistant
        self._resumed_settings: Json = {}  # the settings of the transcript that was resumed
        self._history = History()
        self._encoding_cache: EncodingCache = {}  # not in the history log, which lasts until the run ends
        self._settings: Settings | None = None
        self._location: tuple[str, str] | None = None

    @classmethod
    def resume(cls, name: str, **options: Unpack[Options]) -> Self:
        """Continue the last saved line of `name`, with its settings unless `options` say otherwise."""
        from chatscript.replay.listing import require_transcript

        self = cls(name, **options)
        transcript = require_transcript(name)
        lines = transcript.list_lines()
        entries = lines[-1].entries if lines else []
        self._resumed_settings = read_resumed_settings(entries, transcript.file.path)
        self._history = History(entries)
        self._history.log.is_partial = True
        transcript.add_log(self._history.log)
        return self

    @property
    def name(self) -> str:
        return self._name

    @property
    def messages(self) -> tuple[Message, ...]:
        """The messages so far, oldest first."""
        return tuple(self._history.messages)

    @property
    def last(self) -> Reply:
        """The details of the last reply."""
        if not self._history.last_results:
            raise ConfigError(f"{self._name!r} has no reply yet. Call assistant() before reading .last.")
        return summarize_turn(self._history.last_results)

    def use(self, assistant: AssistantLike) -> None:
        """Have `assistant` answer from the next turn on. Its settings override the conversation's own."""
        if not hasattr(assistant, "layer"):
            raise ConfigError(f"use() takes an Assistant, not {type(assistant).__name__}.")
        if "assistant" in self._resumed_settings:  # those were another assistant's settings
            self._resumed_settings = {
                name: value for name, value in self._resumed_settings.items() if name in MODEL_AND_SERVER
            }
        if self._fork_overrides:
            self._demote_fork_overrides()
        self._assistant, self._settings = [assistant.layer], None

    def _demote_fork_overrides(self) -> None:
        """Make `fork`'s options the conversation's own, except those bound to the old assistant's server."""
        own_layers = self._options
        server = find_server_address(self._assistant)
        is_server_changed = server and server != find_server_address(
            [*own_layers, *get_run().config.get_layers()]
        )
        for layer in reversed(self._fork_overrides):
            is_server_changed = is_server_changed and not layer.get("base_url")
            excluded = ("api_key", *SERVER_SETTINGS) if is_server_changed else ()
            own_layers = [{k: v for k, v in layer.items() if k not in excluded}, *own_layers]
        self._fork_overrides, self._options = [], own_layers

    def _get_layers(self) -> list[Json]:
        """Return the layers of settings, strongest first."""
        return [*self._fork_overrides, *self._assistant, *self._options]

    def system(self, text: str | Template) -> None:
        """Add `text` as a system message."""
        self._history.extend([Entry(Message("system", require_text(text, "system()")))])

    def user(self, text: str | Template, attach: Paths = ()) -> None:
        """Add `text` as a user message. `attach` names any images, PDFs, audio or text files."""
        message = Message("user", require_text(text, "user()"))
        if attach:
            from chatscript.replay import media

            message = message._replace(attachments=media.create_attachments(attach, self._get_location()[0]))
        self._history.extend([Entry(message)])

    def assistant(
        self, content: str | Template | None = None, overwrite: bool = False, **options: Unpack[Options]
    ) -> str:
        """Return the next reply: replayed if it is recorded, and otherwise requested and recorded.

        With `content`, that text is the reply and no request is made. With `overwrite`, every run makes the
        request; with both, `content` replaces the recorded reply. `options` apply to this turn only.
        """
        with self._create_turn(overwrite, options, "assistant()") as turn:
            if content is None:
                return turn.generate_reply()
            return turn.add_scripted_reply(require_text(content, "assistant()"))

    async def assistant_async(
        self, content: str | Template | None = None, overwrite: bool = False, **options: Unpack[Options]
    ) -> str:
        """Run `assistant` under asyncio. If it is cancelled, a request in flight is still recorded."""
        from chatscript.core.threadpool import run_in_thread

        if content is not None:
            return self.assistant(content, overwrite, **options)
        with self._create_turn(overwrite, options, "assistant_async()") as turn:
            return await run_in_thread(turn.generate_reply)

    def stream(self, overwrite: bool = False, **options: Unpack[Options]) -> Iterator[str]:
        """Yield the next reply in chunks. It is added to the history once it has been read to the end."""
        from chatscript.conversation.streams import stream_chunks

        return stream_chunks(self._create_turn(overwrite, options, "stream()"))

    def stream_async(self, overwrite: bool = False, **options: Unpack[Options]) -> AsyncIterator[str]:
        """Yield the next reply in chunks, as `stream` does, for `async for`."""
        from chatscript.conversation.streams import stream_chunks_async

        return stream_chunks_async(self._create_turn(overwrite, options, "stream_async()"))

    @overload
    def extract[T](self, schema: type[T], overwrite: bool = False, **options: Unpack[Options]) -> T: ...
    @overload
    def extract(self, schema: object, overwrite: bool = False, **options: Unpack[Options]) -> Any: ...
    def extract(self, schema: object, overwrite: bool = False, **options: Unpack[Options]) -> Any:
        """Return the next reply as `schema`: a pydantic model, dataclass, other type, or a JSON Schema.

        A reply that fails validation is requested again, with the error, at most twice.
        """
        from chatscript.conversation.extraction import extract_value

        with self._create_turn(overwrite, options, "extract()") as turn:
            return extract_value(turn, schema)

    @overload
    async def extract_async[T](
        self, schema: type[T], overwrite: bool = False, **options: Unpack[Options]
    ) -> T: ...
    @overload
    async def extract_async(
        self, schema: object, overwrite: bool = False, **options: Unpack[Options]
    ) -> Any: ...
    async def extract_async(self, schema: object, overwrite: bool = False, **options: Unpack[Options]) -> Any:
        """Run `extract` under asyncio."""
        from chatscript.conversation.extraction import extract_value
        from chatscript.core.threadpool import run_in_thread

        with self._create_turn(overwrite, options, "extract_async()") as turn:
            return await run_in_thread(lambda: extract_value(turn, schema))

    def samples(self, n: int, overwrite: bool = False, **options: Unpack[Options]) -> list[str]:
        """Return `n` independent replies, requested concurrently. The history does not advance."""
        from chatscript.conversation.samples import generate_samples

        with self._create_turn(overwrite, options, "samples()") as turn:
            return generate_samples(turn, n)

    def rewind(self, turn: int) -> None:
        """Go back to just after reply `turn`, counted from 1; 0 keeps only the opening system messages."""
        limit = len(self._history.turn_ends)
        if not isinstance(turn, int) or not 0 <= turn <= limit:
            raise ConfigError(f"Cannot rewind {self._name!r} to reply {turn!r}: choose from 0 to {limit}.")
        self._history.rewind(turn)

    def fork(self, name: str, **options: Unpack[Options]) -> Self:
        """Return a copy of this conversation under `name`. `options` override its settings."""
        fork = type(self)(name, **options)
        # Do not merge the layers: an `api_key` or `provider` applies only to the `base_url` in its own
        # layer or a weaker one.
        fork._fork_overrides = [*fork._options, *self._fork_overrides]
        fork._assistant, fork._options = self._assistant, self._options
        fork._resumed_settings = self._resumed_settings
        entries = copy_entries_for_fork(self._history.entries, "" if name == self._name else self._name)
        fork._history = History(entries)
        if transcript := fork._open_transcript(get_run().mode):
            get_store().record_entries(transcript, fork._history.log, entries)
        return fork

    def _create_turn(self, overwrite: bool, options: Options, caller: str) -> Turn:
        settings = self._resolve_settings([validate_options(options, caller)] if options else [])
        mode = get_run().mode
        record = TurnRecord(self._name, self._history, settings, self._open_transcript(mode), mode, overwrite)
        return Turn(record, self._encoding_cache)

    def _resolve_settings(self, turn_layers: list[Json]) -> Settings:
        """Return a turn's settings, with `turn_layers` on top. Raise `ConfigError` if they are invalid."""
        run = get_run()
        if turn_layers:
            settings = _create_settings(turn_layers + self._get_layers(), self._resumed_settings)
        elif self._settings and self._settings.revision == run.config.revision:
            settings = self._settings
        else:
            cache = run.get_component(_SettingsCache)
            settings = self._settings = cache.resolve_settings(self._get_layers(), self._resumed_settings)
        if (model := run.config.flags.get("model")) and model != settings.model:
            emit(events.Notice(f"--model {model} does not apply where the script names a model.", once=True))
        if self._resumed_settings and run.mode.may_request:
            self._check_resumed_server(settings, turn_layers)
        return settings

    def _check_resumed_server(self, settings: Settings, turn_layers: list[Json]) -> None:
        """Raise `ConfigError` if the resumed settings name a server that the user has not configured."""
        from chatscript.conversation.resume import check_resumed_server

        check_resumed_server(settings, Settings(turn_layers + self._get_layers(), {}), self._name, "model=")

    def _get_location(self) -> tuple[str, str]:
        """Return the directory and the transcript's stem, which are fixed when they are first needed."""
        if not self._location:
            directory = get_run().config.directory
            self._location = directory, locate_stem(directory, compute_stem(self._name))
        return self._location

    def _open_transcript(self, mode: Mode) -> Transcript | None:
        """Return the transcript, or None if `mode` reads no recordings."""
        if not mode.may_read:
            return None
        directory, stem = self._get_location()
        return get_store().open_transcript(self._name, stem, directory)

    def __str__(self) -> str:
        return format_messages(self._history.messages)

    def _repr_html_(self) -> str:
        from chatscript.conversation.html.page import render_notebook_cell

        return render_notebook_cell(self._name, self._history.entries)

    def __repr__(self) -> str:
        return f"<Conversation {self._name!r}, {len(self._history.messages)} messages>"


# Other packages use these accessors. They are functions, so that they are not public methods.


def get_history(conversation: Conversation) -> History:
    return conversation._history


def resolve_next_settings(conversation: Conversation) -> Settings:
    """Return the settings that the next turn of `conversation` will use."""
    return conversation._resolve_settings([])


def read_resumed_settings(entries: list[Entry], source: str) -> Json:
    """Return the resumable settings of the last reply in `entries`. `source` names the file in errors."""
    recorded = next((e.settings for e in reversed(entries) if e.settings is not None and not e.aside), {})
    saved = validate_options({k: v for k, v in recorded.items() if k in _RESUMABLE_OPTIONS}, source)
    return saved | {k: recorded[k] for k in ("assistant", "instructions") if isinstance(recorded.get(k), str)}


def _create_settings(layers: list[Json], saved: Json) -> Settings:
    settings = Settings(layers, saved)
    get_provider_module(settings)  # a misspelt `api` is refused even if no request is made
    return settings


class _SettingsCache:
    """A component of the run. Conversations made in a loop have equal settings, and share one object."""

    latest: tuple[object, Settings] | None = None

    def resolve_settings(self, layers: list[Json], saved: Json) -> Settings:
        config = get_run().config
        sources = (repr(layers), saved, config.get_layers(), config.revision)
        if not (latest := self.latest) or latest[0] != sources:
            latest = self.latest = (sources, _create_settings(layers, saved))
        return latest[1]


def require_text(value: object, caller: str) -> str:
    """Return `value`, a string or a template, as a plain `str`. Raise ConfigError for any other type."""
    if type(value) is str:
        return value
    value = render_template(value)
    if not isinstance(value, str):
        raise ConfigError(f"{caller} takes text, not {type(value).__name__}. Convert it with str() first.")
    return str.__str__(value)
