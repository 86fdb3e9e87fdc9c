"""The user's documents as a memory. A replay needs only their version, and none of the libraries."""

from __future__ import annotations  # `inspect.signature` must not evaluate the type-only imports

import os
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

from chatscript.core import tokens
from chatscript.core.run import get_run
from chatscript.errors import ChatscriptWarning, ConfigError
from chatscript.memory.backends import check_embedding_model, check_store
from chatscript.memory.documents import Root, Scan, scan_documents
from chatscript.memory.protocol import Context, get_turn

if TYPE_CHECKING:
    from chatscript.replay.media import Paths

LABEL = "passages from documents"
_SHORT_PASSAGE_TOKENS = 40


class Knowledge:
    """Send the passages of some files, directories or globs that are relevant to the user's message."""

    def __init__(
        self,
        paths: Paths,
        max_tokens: int = 1000,
        summarize: int | None = None,
        store: object = None,
        model: str | None = None,
    ) -> None:
        tokens.check_budgets("Knowledge", max_tokens=max_tokens or 0, summarize=summarize)
        check_store("Knowledge", store)
        check_embedding_model("Knowledge", model)
        path_list = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
        if not path_list or not all(path and isinstance(path, str | os.PathLike) for path in path_list):
            raise ConfigError(f"Knowledge takes files, directories or globs, such as 'docs/', not {paths!r}.")
        self.roots = tuple(map(Root.from_path, sorted(os.fspath(path) for path in path_list)))
        self.max_tokens, self.summarize, self.store, self.model = max_tokens, summarize, store, model
        # The identity omits the paths: they may be machine-specific, and the cache key covers the passages.
        options = {"max_tokens": max_tokens, "summarize": summarize, "model": model}
        self.identity = f"Knowledge({', '.join(f'{k}={v}' for k, v in options.items() if v)})"

    def prepare(self, context: Context) -> None:
        if not context.question.strip():
            return
        document_scan = scan_documents(self.roots) if get_run().mode.may_request else None
        missing_message = self._describe_missing(document_scan) if document_scan else ""

        def search_passages() -> str:
            if missing_message:
                raise ConfigError(f"{missing_message} Paths are relative to the working directory.")
            return self._search_passages(context, document_scan or scan_documents(self.roots))

        version = document_scan.version if document_scan and not missing_message else None
        context.note(LABEL, search_passages, version, self.summarize)
        if missing_message:
            warning = f"{missing_message} The recorded passages are replayed."
            warnings.warn(warning, ChatscriptWarning, stacklevel=1)

    def _describe_missing(self, document_scan: Scan) -> str:
        if document_scan.missing:
            return f"Knowledge cannot find {', '.join(document_scan.missing)}."
        if document_scan.documents:
            return ""
        root_paths = ", ".join(root.original for root in self.roots)
        return " ".join([f"Knowledge found no documents in {root_paths}.", *document_scan.skipped[:3]])

    def _search_passages(self, context: Context, document_scan: Scan) -> str:
        from chatscript.memory.embedding import Embedder
        from chatscript.memory.index import Excerpt, Index

        index = Index(document_scan, Embedder(get_turn(context).settings, self.model), self.store)
        excerpts: list[Excerpt] = []
        remaining_tokens = self.max_tokens
        for excerpt in index.search_excerpts(
            context.question, limit=self.max_tokens // _SHORT_PASSAGE_TOKENS + 1
        ):
            remaining_tokens -= tokens.estimate_tokens(f"{excerpt}\n\n")
            if remaining_tokens < 0 and excerpts:
                break
            excerpts.append(excerpt)
        # Reading order keeps the cache key stable when an edit elsewhere changes only the ranking.
        return tokens.truncate_to_tokens("\n\n".join(map(str, sorted(excerpts))), self.max_tokens)
