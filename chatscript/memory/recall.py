"""Long-term memory, across conversations and runs. A replay does not import its search code."""

from chatscript.core import tokens
from chatscript.errors import ConfigError
from chatscript.memory import exchanges
from chatscript.memory.backends import check_embedding_model, check_store
from chatscript.memory.protocol import Context, get_turn


class Recall:
    """Store each exchange in `collection`, and retrieve up to `max_tokens` of the relevant ones.

    `summarize` condenses them to about that many tokens. `store` is a Qdrant URL or client, in place of the
    embedded store, and `model` the embedding model.
    """

    goes_last = True  # it must know which turns the other memories leave out

    def __init__(
        self,
        collection: str,
        max_tokens: int = 500,
        summarize: int | None = None,
        store: object = None,
        model: str | None = None,
    ) -> None:
        if not isinstance(collection, str) or not collection:
            raise ConfigError("Recall needs the name of a collection, as in Recall('notes').")
        if collection == "documents":
            raise ConfigError("The collection 'documents' is Knowledge's. Give Recall another name.")
        tokens.check_budgets("Recall", max_tokens=max_tokens or 0, summarize=summarize)
        check_store("Recall", store)
        check_embedding_model("Recall", model)
        self.collection, self.max_tokens, self.summarize = collection, max_tokens, summarize
        self.store, self.model = store, model
        values = {"max_tokens": max_tokens, "summarize": summarize, "model": model}
        options = "".join(f", {name}={value!a}" for name, value in values.items() if value)
        self.identity = f"Recall({collection!a}{options})"

    def prepare(self, context: Context) -> None:
        def retrieve_text() -> str:
            from chatscript.memory.recall_search import recall_passages

            return recall_passages(self, context)

        context.note(f"recalled from {self.collection}", retrieve_text, summarize=self.summarize)

    def remember(self, context: Context, reply: str) -> None:
        """Store the turn's exchange. The next search embeds it, so a replay makes no request here."""
        turn = get_turn(context)
        if turn.transcript and turn.mode.may_request and not turn.transcript.file.cache.unwritable_reason:
            digest = turn.history.digests[-1]
            reply_entry = turn.entries[-1]
            exchanges.store_exchange(turn.transcript, self.collection, digest, context.question, reply_entry)
