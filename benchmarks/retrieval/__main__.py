"""Index part of Debian's python3-doc with the local embedding model, and score each search mode."""

import re
import sys
from pathlib import Path

import yaml

from chatscript import configure
from chatscript.memory.collection import SearchMode
from chatscript.memory.documents import Root, scan_documents
from chatscript.memory.embedding import Embedder
from chatscript.memory.index import Index
from chatscript.memory.passages import split_document

HTML_DIRECTORY = Path("/usr/share/doc/python3/html")
SECTIONS = ("tutorial", "faq", "howto")
SEARCH_MODES: tuple[SearchMode, ...] = ("keyword", "vector", "both")


def normalize_text(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))


def main() -> None:
    if not HTML_DIRECTORY.is_dir():
        sys.exit(f"{HTML_DIRECTORY} is missing. Install Debian's python3-doc.")
    configure(dir=".bench/retrieval", model="local")
    questions = yaml.safe_load(Path(__file__).with_name("questions.yaml").read_bytes())
    corpus = scan_documents(tuple(Root.from_path(str(HTML_DIRECTORY / part)) for part in SECTIONS))
    passages = [normalize_text(text) for path in corpus.documents for _, text in split_document(path)]
    for question, phrases in questions.items():
        if not any(normalize_text(phrase) in passage for phrase in phrases for passage in passages):
            sys.exit(f"No passage holds a phrase that answers {question!r}.")
    print(
        f"{len(questions)} questions, {len(corpus.documents)} pages, {len(passages):,} passages\n", flush=True
    )

    index = Index(corpus, Embedder())
    print("| Search | First | In the top five |\n| --- | --- | --- |")
    for search_mode in SEARCH_MODES:
        relevance = [
            [
                any(normalize_text(phrase) in normalize_text(hit.text) for phrase in phrases)
                for hit in index.search_excerpts(question, 5, search_mode)
            ]
            for question, phrases in questions.items()
        ]
        top_1_count, top_5_count = (sum(any(hits[:depth]) for hits in relevance) for depth in (1, 5))
        print(f"| {search_mode} | {top_1_count} | {top_5_count} ({top_5_count / len(relevance):.0%}) |")


main()
