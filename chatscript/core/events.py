"""The events that a run sends to its listeners. The library never prints; the command's listeners do."""

from typing import NamedTuple

from chatscript.core.messages import Call, Reply, Take


class CacheMiss(NamedTuple):
    """An operation has no usable take, and is about to be executed."""

    label: str
    reason: str


class TextChunk(NamedTuple):
    """The next chunk of a reply. It is sent only if the run `displays_chunks`, from the main thread."""

    text: str


class ReasoningChunk(NamedTuple):
    """The next chunk of a streamed reply's reasoning."""

    text: str


class RequestActivity(NamedTuple):
    """A request has started, or has ended with or without success."""

    is_active: bool


class PromptActivity(NamedTuple):
    """A prompt to the user has started or ended. Listeners must not draw over it."""

    is_active: bool


class ToolCallCompleted(NamedTuple):
    """A tool call has its result."""

    label: str
    call: Call
    result: Take
    replayed: bool


class TurnCompleted(NamedTuple):
    """A turn has completed. If the script `streamed` the reply, the script displays it."""

    label: str
    prompt: str
    reply: Reply
    streamed: bool = False
    take_reference: str = ""  # of the reply
    previous_reference: str = ""  # of the reply that this turn follows


class FileDependency(NamedTuple):
    """The run depends on the file at `path`."""

    path: str


class Progress(NamedTuple):
    """The progress of a long task, which is complete when `done` reaches `total`."""

    label: str
    done: int
    total: int
    unit: str = ""  # "bytes", or empty for a plain count


class ParallelProgress(NamedTuple):
    """The progress of a `parallel` call."""

    done: int
    total: int
    replayed: int
    failed: int
    is_finished: bool


class Notice(NamedTuple):
    """A short message for the user, for example about a wait."""

    text: str
    once: bool = False  # if True, repeats are not displayed
    topic: str = ""  # with `once`, notices with the same topic count as one
