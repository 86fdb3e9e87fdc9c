"""Choosing the embedding model, and calling it without recording: a collection stores its own vectors."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from chatscript.core import events
from chatscript.core.credentials import is_local_model
from chatscript.core.messages import Json, Take
from chatscript.core.run import emit, get_run
from chatscript.core.settings import Settings
from chatscript.core.tally import Tally
from chatscript.errors import NotRecorded

if TYPE_CHECKING:
    from chatscript.providers.openai.embeddings import EmbeddedText

DEFAULT_MODEL = "text-embedding-3-small"
LOCAL_MODEL = "local:MiniLM"


class Embedder:
    """An embedding model that uses the server and credentials of `settings`, by default the run's."""

    def __init__(self, settings: Settings | None = None, model: str | None = None) -> None:
        self.settings = settings = (settings or Settings([], {})).copy_model_and_server()
        model = model or (LOCAL_MODEL if is_local_model(settings.model) else DEFAULT_MODEL)
        self.model = settings.model = LOCAL_MODEL if model.lower() in ("local", "local:minilm") else model
        self.model_and_server: Json = {"model": self.model}  # vectors are comparable only where this is equal
        if not is_local_model(self.model) and "provider" in settings.keyed_settings:
            self.model_and_server["provider"] = settings.keyed_settings["provider"]
        elif not is_local_model(self.model) and not settings.is_openai:
            self.model_and_server["base_url"] = settings.server.public_url
        settings.keyed_settings = self.model_and_server

    def embed_texts(self, texts: Sequence[str], label: str = "") -> Iterator[list[EmbeddedText]]:
        """Yield batches of vectors for non-blank `texts`, in order, and count their cost in the budget."""
        if not texts:
            return
        if not get_run().mode.may_request:
            raise get_run().budget.record_stop_error(
                NotRecorded(f"{texts[0][:40]!r} has to be embedded, and this run is offline. Run it online.")
            )
        for batch in self.embed_without_counting(texts, label):
            total = Tally(Take("", usage=item.usage, cost=item.cost) for item in batch)
            get_run().budget.record_take(Take("", usage=total.usage, cost=total.cost), replayed=False)
            yield batch

    def embed_without_counting(self, texts: Sequence[str], label: str = "") -> Iterator[list[EmbeddedText]]:
        """Yield batches of vectors, whose cost the caller must count. Show progress if `label` is set."""
        from chatscript.providers.openai.embeddings import embed_in_batches

        def report_progress(done_count: int) -> None:
            if label:
                emit(events.Progress(label, done_count, len(texts)))

        done_count = 0
        report_progress(done_count)
        for batch in embed_in_batches(self.settings, texts):
            done_count += len(batch)
            report_progress(done_count)
            yield batch
