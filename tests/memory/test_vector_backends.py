"""The contract of every vector backend, and behaviour specific to the embedded one."""

import random
import socket
import sys
from array import array
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.fake import Failure
from support.fake.embeddings import embed_bag_of_words

from chatscript import ConfigError, ModelError, NotRecorded, configure
from chatscript.core import events
from chatscript.core.run import get_run
from chatscript.memory.backends import embedded
from chatscript.memory.collection import Collection, Passage
from chatscript.memory.embedding import Embedder
from chatscript.providers.openai import embeddings

CAT = Passage("the cat sleeps on a mat", "cats.md", {"page": 1}, 100)
KITTEN = Passage("a kitten is a young cat", "cats.md", {"page": 2}, 200)
DOG = Passage("one dog chases one cat", 'dogs "é".md', None, 300)
PET_SOURCES = {CAT.source: ("v1", [CAT, KITTEN]), DOG.source: ("v7", [DOG])}
SEARCH_MODES = ["vector", "keyword", "both"]


@pytest.fixture(params=["embedded", "qdrant"])
def store(request, in_process_project):
    if request.param == "embedded":
        return None
    from qdrant_client import QdrantClient

    return QdrantClient(":memory:")


@pytest.fixture
def pet_collection(store):
    collection = Collection("pets", Embedder(), store)
    collection.update_sources(PET_SOURCES)
    return collection


def search_passages(collection, query, **options):
    return [hit.passage for hit in collection.search_passages(query, **options)]


@pytest.mark.slow
@pytest.mark.parametrize("search_mode", SEARCH_MODES)
def test_search_applies_limit_and_exclusions(pet_collection, search_mode):
    assert search_passages(pet_collection, "young kitten", by=search_mode, limit=1) == [KITTEN]
    assert search_passages(pet_collection, "cat", by=search_mode, excluded=[CAT.source]) == [DOG]


def test_keyword_query_syntax_is_treated_as_text(pet_collection):
    assert search_passages(pet_collection, '"dog" NEAR( * AND text: -\'; \0 _', by="keyword") == [DOG]
    assert search_passages(pet_collection, "???", by="keyword") == search_passages(pet_collection, " ") == []


def test_update_embeds_only_new_texts(pet_collection, server):
    new_passage = Passage("cats purr", CAT.source)
    pet_collection.update_sources({CAT.source: ("v2", [KITTEN._replace(meta={"page": 1}), new_passage])})
    assert server.requests[-1].body["input"] == [new_passage.text]
    assert pet_collection.get_source_versions() == {CAT.source: "v2", DOG.source: "v7"}
    assert sorted(passage.text for passage in search_passages(pet_collection, "cat")) == [
        KITTEN.text,
        new_passage.text,
        DOG.text,
    ]
    pet_collection.delete_sources([CAT.source])
    assert search_passages(pet_collection, "cat") == [DOG]
    pet_collection.backend.drop_collection()
    assert pet_collection.get_source_versions() == {}


def test_collections_are_separate_per_embedding_model(pet_collection, store, server):
    other_collection = Collection("pets", Embedder(model="text-embedding-3-large"), store)
    assert (other_collection.get_source_versions(), other_collection.search_passages("cat")) == ({}, [])
    assert len(server.requests) == 1


def test_failed_update_keeps_completed_embeddings(store, server, monkeypatch):
    monkeypatch.setattr(embeddings, "REMOTE_LIMITS", embeddings.Limits(max_texts=2, chunk_bytes=1000))
    monkeypatch.setattr(get_run(), "listeners", [(emitted_events := []).append])
    collection, initial_dollars = Collection("pets", Embedder(), store), get_run().budget.spent.known_cost
    server.embedder = lambda text: Failure(400, "No dogs") if text == DOG.text else embed_bag_of_words(text)
    with pytest.raises(ModelError, match="No dogs"):
        collection.update_sources(PET_SOURCES, "Pets")
    assert collection.get_source_versions() == {CAT.source: ""}
    assert events.Progress("Pets", 2, 3) in emitted_events
    assert get_run().budget.spent.known_cost > initial_dollars
    server.embedder = embed_bag_of_words
    collection.update_sources(PET_SOURCES)
    assert server.requests[-1].body["input"] == [DOG.text]
    assert collection.get_source_versions() == {CAT.source: "v1", DOG.source: "v7"}


def test_offline_update_raises_without_request(in_process_project, server):
    configure(mode="offline")
    with pytest.raises(NotRecorded):
        Collection("pets", Embedder()).update_sources(PET_SOURCES)
    assert not server.requests


def test_shortlist_search_matches_exact_search(in_process_project, monkeypatch):
    rng = random.Random(1)
    rows = [
        (Passage(str(n), str(n % 2)), array("f", [rng.gauss(0, 1) for _ in range(100)])) for n in range(1500)
    ]
    backend = Collection("many", Embedder()).backend
    backend.add_passages(rows)
    exact_hits = backend.search_vectors(rows[7][1], 3, ["0"])
    monkeypatch.setattr(embedded, "MAX_EXACT_COMPONENTS", 0)
    monkeypatch.setattr(embedded, "SHORTLIST_SIZE", 400)
    assert backend.search_vectors(rows[7][1], 3, ["0"]) == exact_hits
    assert exact_hits[0].passage.text == "7"
    with pytest.raises(ConfigError, match="vectors of 100 numbers"):
        backend.search_vectors(array("f", [1]), 3, ())


@pytest.mark.slow
def test_concurrent_processes_lose_no_passage(in_process_project):
    source = """
        import sys
        from array import array
        from chatscript.memory.embedding import Embedder
        from chatscript.memory.collection import Collection, Passage
        backend = Collection("shared", Embedder()).backend
        for n in range(20):
            rows = [(Passage(f"word {n}", name), array("f", [1, n])) for name in (sys.argv[1], "all")]
            backend.add_passages(rows)
            assert backend.get_source_versions()
    """
    script = in_process_project.write("writer.py", source)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: in_process_project.run_command(sys.executable, script, name), "abc"))
    assert len(Collection("shared", Embedder()).search_passages("word", 200, by="keyword")) == 80


def test_damaged_database_error_suggests_deletion(in_process_project):
    collection = Collection("pets", Embedder())
    collection.update_sources(PET_SOURCES)
    with open(collection.backend.path, "wb") as file:
        file.write(b"rubbish" * 1000)
    with pytest.raises(ConfigError, match="If it is damaged, delete it"):
        collection.get_source_versions()


@pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
@pytest.mark.allow_violations("Invalid URL (GET /collections/")
def test_qdrant_url_api_key_is_sent_but_omitted_from_errors(in_process_project, server):
    url = server.url.removesuffix("/v1").replace("//", "//:hush%2Fhush@")
    with pytest.raises(ConfigError, match="Cannot use the Qdrant store") as error:
        Collection("pets", Embedder(), url).get_source_versions()
    assert server.requests[0].headers["api-key"] == "hush/hush"
    assert "hush" not in str(error.value)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(ConfigError, match="that the server is up"):
            Collection(
                "pets", Embedder(), f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"
            ).get_source_versions()
