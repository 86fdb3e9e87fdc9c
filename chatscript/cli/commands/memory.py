import sys
from textwrap import indent

import click

from chatscript.cli import options
from chatscript.cli.terminal import Styler, confirm_removal, format_count, format_table
from chatscript.core.credentials import OPENAI_URL
from chatscript.core.settings import Settings
from chatscript.core.text import escape_controls
from chatscript.errors import ConfigError
from chatscript.memory import catalog, recall_search
from chatscript.memory.backends import check_store
from chatscript.memory.collection import Collection, SearchMode, open_backend
from chatscript.memory.embedding import Embedder
from chatscript.replay.memory_rows import CatalogEntry

store_option = click.option("--store", metavar="URL", help="The Qdrant server, for a collection kept there.")


@click.group("memory")
def command() -> None:
    """List, search or forget what Recall and Knowledge have stored."""


@command.command("list")
@options.directory_option
def list_collections() -> None:
    """List the collections."""
    rows = []
    for name, count in sorted(catalog.count_exchanges().items()):
        index_cells = [
            (
                str(open_backend(i.id).count_passages()) if i.backend == "embedded" else "?",
                i.model_and_server["model"],
                i.backend,
            )
            for i in catalog.list_indexes()
            if i.name == name
        ]
        rows += [(name, str(count or "-"), *cells) for cells in index_cells or [("0", "-", "-")]]
    if rows:
        print(format_table(("COLLECTION", "EXCHANGES", "PASSAGES", "MODEL", "STORE"), rows), flush=True)
    else:
        print("There are no collections. Recall and Knowledge make them.", file=sys.stderr)


@command.command()
@click.argument("collection")
@click.argument("query")
@click.option(
    "--limit", "-n", type=click.IntRange(1, 1000), metavar="N", default=5, show_default=True, help="How many."
)
@click.option(
    "--by",
    type=click.Choice(["both", "vector", "keyword"]),
    default="both",
    show_default=True,
    help="Match by meaning, by words or both.",
)
@click.option("--model", metavar="NAME", help="The embedding model.  [default: the collection's]")
@store_option
@options.directory_option
def search(
    collection: str, query: str, limit: int, by: SearchMode, model: str | None, store: str | None
) -> None:
    """Show the passages that best match QUERY.

    The query is embedded, and so are any exchanges that have no vector yet.
    """
    check_store("search", store)
    indexes = catalog.get_collection_indexes(collection)
    reachable_indexes = [index for index in indexes if (index.backend == "qdrant") == bool(store)]
    if indexes and not reachable_indexes and not store:
        raise ConfigError(f"{collection!r} is kept in Qdrant. Give its URL with --store.")
    opened_collection = Collection(collection, _select_embedder(reachable_indexes, model), store)
    is_recall = bool(catalog.count_exchanges()[collection])
    hits = (
        recall_search.search_exchanges(opened_collection, query, limit, by)
        if is_recall
        else opened_collection.search_passages(query, limit, by)
    )
    for passage, _ in hits:
        title = (
            recall_search.format_heading(passage)
            if "conversation" in (passage.meta or {})
            else passage.source
        )
        print(Styler(sys.stdout)(title, bold=True), indent(escape_controls(passage.text), "  "), "", sep="\n")
    if not hits:
        print("Nothing matches.", file=sys.stderr)


def _select_embedder(indexes: list[CatalogEntry], model: str | None) -> Embedder:
    """Return an embedder for `model` that matches one of `indexes`, preferably on the configured server."""
    candidates = [
        i for i in indexes if not model or i.model_and_server["model"] == Embedder(model=model).model
    ]
    for embedder in (
        Embedder(model=model),
        *(Embedder(model=i.model_and_server["model"]) for i in candidates),
    ):
        if not candidates or any(index.model_and_server == embedder.model_and_server for index in candidates):
            return embedder
    return Embedder(
        Settings([], {"base_url": OPENAI_URL} | candidates[0].model_and_server),
        candidates[0].model_and_server["model"],
    )


@command.command()
@click.argument("collection")
@options.yes_option
@store_option
@options.directory_option
def forget(collection: str, yes: bool, store: str | None) -> None:
    """Remove a collection. A replay does not bring its exchanges back."""
    check_store("forget", store)
    indexes = catalog.get_collection_indexes(collection)
    exchanges = (
        f"{format_count(count, 'exchange')} and " if (count := catalog.count_exchanges()[collection]) else ""
    )
    print(escape_controls(f"To remove: {collection}, with {exchanges}all its passages and vectors"))
    print("Not covered:\n  transcripts, with what they said and recalled: see `chatscript cache forget`")
    if not store and any(index.backend == "qdrant" for index in indexes):
        print("  the passages in Qdrant: give its URL with --store")
    confirm_removal(yes)
    catalog.delete_collection(collection, store)
    print("Removed.")
