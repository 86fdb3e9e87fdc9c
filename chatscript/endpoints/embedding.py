"""`embed`: vectors for texts. Each text has its own recording, and cache misses share requests."""

from array import array
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, overload

from chatscript.conversation.options import validate_options
from chatscript.core import events
from chatscript.core.messages import Message, Take
from chatscript.core.run import emit, get_run
from chatscript.core.settings import Settings
from chatscript.core.text import compute_digest
from chatscript.endpoints.call import ServerOptions
from chatscript.errors import ConfigError, reject_unknown_keywords
from chatscript.memory.backends import check_embedding_model
from chatscript.memory.embedding import LOCAL_MODEL, Embedder
from chatscript.replay.operation import Operation
from chatscript.replay.recording import Recording
from chatscript.replay.store import get_store

if TYPE_CHECKING:
    from chatscript.providers.openai.embeddings import EmbeddedText


class _OfflineEmbedders:
    """A component of the run: for each directory, the embedding model that an offline run has chosen."""

    def __init__(self) -> None:
        self.by_directory: dict[str, Embedder] = {}


@overload
def embed(texts: str, model: str | None = None, **server: Unpack[ServerOptions]) -> list[float]: ...  # type: ignore[overload-overlap]
@overload
def embed(
    texts: Iterable[str], model: str | None = None, **server: Unpack[ServerOptions]
) -> list[list[float]]: ...
def embed(
    texts: str | Iterable[str], model: str | None = None, **server: Unpack[ServerOptions]
) -> list[float] | list[list[float]]:
    """Return the vector of one text, or the vectors of several in order. Only new texts are requested.

    The default model is text-embedding-3-small, or all-MiniLM-L6-v2 when the run's model is local.
    """
    check_embedding_model("embed", model)
    reject_unknown_keywords(server, ["model", *ServerOptions.__annotations__], "embed()")
    text_list, settings = _validate_texts(texts), Settings([validate_options(server, "embed()")], {})
    embedder = Embedder(settings, model)
    if text_list and not model and "model" not in settings.keyed_settings and not get_run().mode.may_request:
        embedder = Embedder(settings, _select_offline_embedder(text_list[0], embedder, settings).model)
    recordings = {text: _create_recording(text, embedder) for text in text_list}
    takes = _embed_missing_texts(recordings, embedder) if get_run().mode.may_request else {}
    for text, recording in recordings.items():
        if text not in takes:
            takes[text], _ = recording.resolve(partial(_embed_text, text, embedder))
    vectors = [_decode_vector(takes[text], recordings[text]) for text in text_list]
    return vectors[0] if isinstance(texts, str) else vectors


def _validate_texts(texts: Any) -> list[str]:
    items: list[Any] = (
        list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str | bytes) else [texts]
    )
    for index, text in enumerate(items):
        if not isinstance(text, str) or not text.strip():
            problem = "blank" if isinstance(text, str) else f"{type(text).__name__}, not text"
            raise ConfigError(f"embed() takes a text or a list of texts, and item {index} is {problem}.")
    return items


def _create_recording(text: str, embedder: Embedder) -> Recording:
    """Return the recording of `text`, in one of 256 transcripts, so that files are both few and small."""
    shard = compute_digest(text.encode(errors="replace"))[:2]
    return Recording(
        "embed", shard, Message("user", text), embedder.model_and_server, f"embed({text[:40]!r})"
    )


def _select_offline_embedder(text: str, default: Embedder, settings: Settings) -> Embedder:
    """Return the embedder, `default` or local, that recorded `text`. The first match holds for the run."""
    directory, embedders = get_run().config.directory, get_run().get_component(_OfflineEmbedders).by_directory
    for candidate in (default, Embedder(settings, LOCAL_MODEL)):
        if directory not in embedders and _create_recording(text, candidate).exists():
            embedders[directory] = candidate
    return embedders.get(directory, default)


def _embed_missing_texts(recordings: dict[str, Recording], embedder: Embedder) -> dict[str, Take]:
    """Embed and record the texts in `recordings` that have no take, and return their takes by text."""
    takes: dict[str, Take] = {}
    if not (missing_texts := [text for text, recording in recordings.items() if not recording.exists()]):
        return takes
    # `closing` hides an error from the waiting calls, since a text that they lack may have caused it.
    with closing(ExitStack()) as locks:
        if transcript := recordings[missing_texts[-1]].transcript:
            # All calls lock in sorted order, so they cannot deadlock.
            locked_texts = {
                text for text in sorted(missing_texts) if _lock_if_missing(recordings[text], locks)
            }
            if not (missing_texts := [text for text in missing_texts if text in locked_texts]):
                return takes
            transcript.check_writable()
        emit(events.CacheMiss("embed", f"{len(missing_texts):,} of {len(recordings):,} not recorded"))
        for batch in embedder.embed_without_counting(
            missing_texts, "Embedding" if len(missing_texts) > 100 else ""
        ):
            for item in batch:
                new_take = _encode_take(item, embedder)
                takes[item.text], replayed = recordings[item.text].resolve(
                    partial(_get_take, new_take), is_quiet=True
                )
                if replayed:  # another call recorded it first, but this request was billed too
                    get_run().budget.record_take(new_take, replayed=False)
    return takes


def _lock_if_missing(recording: Recording, locks: ExitStack) -> bool:
    """Wait for any call that is requesting `recording`. If it is still missing, hold its lock in `locks`."""
    with ExitStack() as lock:
        lock.enter_context(get_store().in_flight.acquire(("embed", recording.key)))
        if recording.exists():
            return False
        locks.enter_context(lock.pop_all())
        return True


def _get_take(take: Take, _: Operation) -> Take:
    return take


def _embed_text(text: str, embedder: Embedder, _: Operation) -> Take:
    return _encode_take(next(embedder.embed_without_counting([text]))[0], embedder)


def _encode_take(item: EmbeddedText, embedder: Embedder) -> Take:
    text = b2a_base64(item.vector.tobytes(), newline=False).decode()
    return Take(text, model=embedder.model, usage=item.usage, cost=item.cost and round(item.cost, 14))


def _decode_vector(take: Take, recording: Recording) -> list[float]:
    try:
        return array("f", a2b_base64(take.text, strict_mode=True)).tolist()
    except ValueError:
        file = recording.transcript and recording.transcript.file.path
        raise ConfigError(
            f"The vector of {recording.label} in {file} is damaged. Restore it, or run with --overwrite."
        ) from None
