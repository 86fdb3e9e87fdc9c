"""`VoiceChat`: a loop that listens for a question, requests the answer and speaks it."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

from chatscript.audio import programs, synthesizer
from chatscript.conversation.conversation import Conversation, get_history, resolve_next_settings
from chatscript.core.cancellation import Cancelled, cancellation_flags, raise_if_cancelled
from chatscript.core.text import escape_controls
from chatscript.endpoints.call import Source
from chatscript.endpoints.speech import is_on_server, speak
from chatscript.errors import ChatscriptWarning, ConfigError, ModelError
from chatscript.voice import phrases
from chatscript.voice.listener import Listener, choose_transcriber, get_server_options
from chatscript.voice.speakable import speakable, stream_sentences

INSTRUCTIONS = (
    "You are a voice assistant, and your answers are read aloud. Answer in one to three short, plain "
    "sentences. Use no lists or tables. Put any code in a fenced block, which is shown and not spoken."
)
APOLOGY = "Sorry, that did not work."


class Exchange(NamedTuple):
    """A question and its answer, with the answer's spoken text, code blocks and links."""

    question: str
    answer: str
    text: str
    code: list[str]
    links: list[str]


@dataclass(eq=False)
class VoiceChat:
    """A spoken chat in `conversation`. docs/voice.md describes each setting and hook."""

    conversation: Conversation
    _: KW_ONLY
    instructions: str | None = None
    examples: Iterable[tuple[str, str]] = ()
    transcriber: str | None = None
    translate: bool = False
    language: str | None = None
    speaker: str | None = None
    voice: str | None = None
    timeout: float = 5
    silence: float = 1.8
    wake_phrases: str | Sequence[str] = "wake up"
    stop_phrases: str | Sequence[str] = ("goodbye", "stop listening")

    cue: Callable[[Literal["listening", "asking", "waiting"]], object] | None = None
    listen: Callable[[], str | os.PathLike[str] | bytes | None] | None = None
    on_question: Callable[[str], object] | None = None
    commands: Mapping[str, Callable[[], object]] = field(default_factory=dict)
    respond: Callable[[str], str | None] | Sequence[str] | None = None
    speak: Callable[[str], object] | bool = True
    on_answer: Callable[[Exchange], object] | None = None
    wait: Callable[[], object] | None = None
    log: Callable[[str], object] | bool = True

    def __post_init__(self) -> None:
        self._validate_options()
        self._stopped, self._resumed = threading.Event(), threading.Event()
        settings = resolve_next_settings(self.conversation)
        self._server_options = get_server_options(settings)
        options = self._server_options | {"model": self.transcriber or choose_transcriber(settings)}
        self._listener = Listener(options, self.translate, self.language, self.timeout, self.silence)
        if self.instructions:
            self.conversation.system(self.instructions)
        elif self.instructions is None and not any(m.role == "system" for m in self.conversation.messages):
            self.conversation.system(INSTRUCTIONS)
        for question, answer in self.examples:
            self.conversation.user(question)
            self.conversation.assistant(answer)

    def run(self, once: bool = False, audio: Source | None = None) -> Exchange | None:
        """Chat until stopped, and return the last exchange. `audio` is a recording of one question."""
        if self.speak is True and not is_on_server(self.speaker):
            synthesizer.find_synthesizer()  # raises if it is missing, before any request is paid for
        last_exchange = None
        reset_token = cancellation_flags.set((*cancellation_flags.get(), self._stopped))
        try:
            while True:
                raise_if_cancelled()
                if once or audio is not None:
                    question = (
                        self._listen_for_question()
                        if audio is None
                        else self._listener.transcribe_recording(audio)
                    )
                    return self._handle_question(question)
                last_exchange = self._run_round() or last_exchange
        except Cancelled:
            if not self._stopped.is_set():
                raise
            return last_exchange
        finally:
            cancellation_flags.reset(reset_token)
            self._stopped = threading.Event()  # a request in flight keeps the old event, and is cancelled

    def stop(self) -> None:
        """End `run`, also in the middle of listening or speaking. Any thread or hook may call this."""
        self._stopped.set()

    def resume(self) -> None:
        """Resume listening after a timeout, as the wake phrase would."""
        self._resumed.set()

    def _run_round(self) -> Exchange | None:
        """Handle one question. If none comes before the timeout, wait until the chat is resumed."""
        self._resumed.clear()
        try:
            if question := self._listen_for_question():
                return self._handle_question(question)
        except ModelError as error:
            if error.fatal:
                raise
            warnings.warn(str(error), ChatscriptWarning, stacklevel=3)
            self._speak_sentence(APOLOGY)
        else:
            self._wait_until_resumed()
        return None

    def _listen_for_question(self) -> str:
        if not self.listen:
            return self._listener.transcribe_microphone(lambda: self._emit_cue("listening"))
        self._emit_cue("listening")
        return self._call_listen_hook(self.listen)

    def _call_listen_hook(self, listen: Callable[[], Source | None]) -> str:
        """Return the text that `listen` supplies, transcribing it if it is audio. EOF stops the chat."""
        try:
            utterance = listen() or ""
        except EOFError:
            self.stop()
            raise Cancelled from None
        return (
            utterance.strip()
            if isinstance(utterance, str)
            else self._listener.transcribe_recording(utterance)
        )

    def _wait_until_resumed(self) -> None:
        self._emit_cue("waiting")
        if self.wait:
            self.wait()
            return
        while not self._resumed.wait(0.05):
            raise_if_cancelled()
            if self.wake_phrases:
                if self.listen:
                    utterance = self._call_listen_hook(self.listen)
                else:
                    utterance = self._listener.transcribe_locally(self._resumed.is_set)
                if phrases.equals_any_phrase(utterance, self.stop_phrases):
                    self.stop()
                elif phrases.contains_any_phrase(utterance, self.wake_phrases):
                    return

    def _handle_question(self, question: str) -> Exchange | None:
        """Run the command that `question` names, or else answer it, and call the hooks."""
        if not question:
            return None
        self._log_text(f"> {question}")
        if self.on_question:
            self.on_question(question)
        if phrases.equals_any_phrase(question, self.stop_phrases):
            self.stop()
        raise_if_cancelled()
        if command := next(
            (
                handler
                for phrase, handler in self.commands.items()
                if phrases.equals_any_phrase(question, phrase)
            ),
            None,
        ):
            result = command()
            answer = self._speak_chunks([result] if isinstance(result, str) else [])
        else:
            self._emit_cue("asking")
            answer = self._answer_question(question)
        exchange = Exchange(question, answer, *speakable(answer))
        for unspoken in (*exchange.code, *exchange.links):
            self._log_text(unspoken)
        if self.on_answer:
            self.on_answer(exchange)
        return exchange

    def _answer_question(self, question: str) -> str:
        conversation, answer = self.conversation, self._get_external_answer(question)
        message_count = len(conversation.messages)
        conversation.user(question)
        try:
            if answer is not None:
                return self._speak_chunks([conversation.assistant(answer)])
            with closing(conversation.stream()) as stream:  # type: ignore[type-var]
                return self._speak_chunks(stream)
        except BaseException:
            # So that it is not sent again later.
            get_history(conversation).retract_unanswered(keep=message_count)
            raise

    def _get_external_answer(self, question: str) -> str | None:
        """Return the answer from the `respond` function or program, or None if the model must answer."""
        if not self.respond:
            return None
        if callable(self.respond):
            return self.respond(question)
        process = programs.run_program(self.respond, f"{question}\n")
        if process.returncode:
            raise ModelError(
                f"{self.respond[0]} failed with status {process.returncode}: {process.stderr.strip()[-500:]}"
            )
        return process.stdout.strip() or None

    def _speak_chunks(self, chunks: Iterable[str]) -> str:
        """Speak each sentence in `chunks` as soon as it is complete, and return the whole text."""
        received_chunks: list[str] = []

        def collect_chunks() -> Iterator[str]:
            for chunk in chunks:
                received_chunks.append(chunk)
                yield chunk

        for sentence in stream_sentences(collect_chunks()):
            self._log_text(sentence)
            self._speak_sentence(sentence)
        return "".join(received_chunks)

    def _speak_sentence(self, sentence: str) -> None:
        raise_if_cancelled()
        if callable(self.speak):
            self.speak(sentence)
        elif self.speak:
            speak(sentence, None, self.voice, **(self._server_options | {"model": self.speaker}))

    def _emit_cue(self, phase: Literal["listening", "asking", "waiting"]) -> None:
        if self.cue:
            self.cue(phase)

    def _log_text(self, text: str) -> None:
        if callable(self.log):
            self.log(text)
        elif self.log:
            print(escape_controls(text), flush=True)  # noqa: T201  (code and links are not spoken)

    def _validate_options(self) -> None:
        if not isinstance(self.conversation, Conversation):
            raise ConfigError(f"VoiceChat() takes a Conversation, not {type(self.conversation).__name__}.")
        if isinstance(self.respond, str | os.PathLike):
            raise ConfigError(
                "respond is a function, or a program and its arguments as a list: ['./bot', '-q']."
            )
        for name in ("timeout", "silence"):
            if not isinstance(seconds := getattr(self, name), int | float) or not seconds > 0:
                raise ConfigError(f"{name} is a number of seconds above 0, not {seconds!r}.")
