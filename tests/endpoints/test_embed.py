"""`embed`: each text is requested once and then replayed."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from math import hypot

import pytest
from support.fake import Failure
from support.fake.embeddings import embed_bag_of_words

from chatscript import BudgetExceeded, ConfigError, ModelError, configure, embed, parallel
from chatscript.core.run import get_run

SCRIPT = """
import json, sys
from chatscript import embed
print(json.dumps(embed(sys.argv[1:])))
print([name for name in ("openai", "numpy") if name in sys.modules], file=sys.stderr)
"""


def get_request_inputs(server):
    return [request.body["input"] for request in server.requests]


def test_embed_keeps_order_and_duplicates_and_requests_only_new_texts(in_process_project, server):
    configure(model="some-chat-model")
    texts = ["red fox", "blue whale", "red fox"]
    vectors = embed(texts)
    assert vectors == [pytest.approx(embed_bag_of_words(text)) for text in texts]
    assert embed(iter(["grey owl", *texts]))[1:] == vectors
    assert embed("blue whale") == vectors[1]
    assert embed([]) == []
    assert get_request_inputs(server) == [["red fox", "blue whale"], ["grey owl"]]
    assert {request.body["model"] for request in server.requests} == {"text-embedding-3-small"}
    embed("red fox", model="text-embedding-3-large")
    assert len(server.requests) == 3


def test_clone_replays_embeddings_of_all_runs_without_sdk_import(project):
    texts = [f"text {number}\n🦊 " for number in range(60)]
    first_run = project.python(SCRIPT, *texts[:30])
    second_run = project.python(SCRIPT, *texts[30:])
    clone = project.clone()
    rerun = clone.python(SCRIPT, *texts)
    assert json.loads(rerun.stdout) == json.loads(first_run.stdout) + json.loads(second_run.stdout)
    assert (rerun.requests, rerun.stderr) == (0, "[]\n")
    assert "embed('new') is not recorded" in clone.run(SCRIPT, "--", "new", status=3).stderr


def test_embed_follows_live_online_and_overwrite_modes(preloaded_project):
    assert preloaded_project.run(SCRIPT, "--live", "--", "a", "b").requests == 1
    assert not preloaded_project.conversations.exists()
    assert "spent $" in preloaded_project.run(SCRIPT, "--", "a", "b").stderr
    assert "saved $" in preloaded_project.run(SCRIPT, "--", "a", "b").stderr
    assert preloaded_project.run(SCRIPT, "--overwrite", "--", "a", "b").requests == 1


@pytest.mark.slow
def test_large_input_is_batched_and_resumes_after_budget_stop(in_process_project, server):
    texts = [f"text {number}" for number in range(2100)]
    server.embedder = lambda text: [1.0, float(text.split()[1])]
    configure(max_requests=get_run().budget.request_count + 1)
    with pytest.raises(BudgetExceeded):
        embed(texts)
    configure(max_requests=None)
    assert embed(texts) == [[1, number] for number in range(2100)]
    assert [len(batch) for batch in get_request_inputs(server)] == [2000, 100]
    assert len(list(in_process_project.conversations.glob("calls/embed/*.yaml"))) <= 256


def test_long_texts_are_embedded_in_chunks(in_process_project, server):
    texts = [f"{word} " * 20_000 for word in ("apple", "berry", "melon")]
    assert embed(texts) == [pytest.approx(embed_bag_of_words(text[:5])) for text in texts]
    assert len(server.requests) == 2
    assert not server.violations


def test_chunks_shrink_for_model_with_small_context(in_process_project, server):
    too_long_failure = Failure(500, "input (900 tokens) is too large to process")
    server.embedder = lambda text: too_long_failure if len(text) > 400 else embed_bag_of_words(text)
    short_vector, long_vector = embed(["pear", "plum " * 100 + "kiwi " * 100])
    assert short_vector == embed_bag_of_words("pear")
    assert long_vector == pytest.approx(embed_bag_of_words("plum kiwi"), abs=0.05)
    assert hypot(*long_vector) == pytest.approx(1)


def test_concurrent_identical_calls_send_one_request(in_process_project, server):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(embed, [["a", "b", "c"]] * 4))
    assert results == [results[0]] * 4
    assert len(server.requests) == 1


def test_concurrent_overlapping_calls_send_each_text_once(in_process_project, server):
    labels, barrier = [f"label {number}" for number in range(20)], threading.Barrier(4)

    def embed_row(number):
        barrier.wait(60)
        return embed([*labels[:: (-1) ** number], f"row {number}"])[-1]

    assert parallel(embed_row, range(4)) == [pytest.approx(embed_bag_of_words(f"row {n}")) for n in range(4)]
    assert sum(map(len, get_request_inputs(server))) == 24


def test_rejected_text_does_not_fail_overlapping_call(in_process_project, server):
    first_request_started = threading.Event()

    def reject_after_delay(text):
        if text != "bad":
            return embed_bag_of_words(text)
        first_request_started.set()
        server.wait(0.2, None)  # so that the other call waits for "shared"
        return Failure(400, "Not that one.")

    def embed_with_shared_text(text):
        assert text == "bad" or first_request_started.wait(60)
        return embed([text, "shared"])

    server.embedder = reject_after_delay
    error, vectors = parallel(embed_with_shared_text, ["bad", "good"], errors="return")
    assert isinstance(error, ModelError) and vectors[1] == embed_bag_of_words("shared")


def test_request_over_token_rate_limit_is_split_down_to_one_text(in_process_project, server):
    failure = Failure(429, "Request too large for the model on tokens per min (TPM).", "rate_limit_exceeded")
    server.embedder = lambda text: failure if len(server.requests) == 1 or len(text) > 99 else [1.0]
    assert embed(list("abcd")) == [[1.0]] * 4
    with pytest.raises(ModelError, match="Shorten the input"):
        embed("word " * 100)
    assert [len(batch) for batch in get_request_inputs(server)] == [4, 2, 2, 1]


@pytest.mark.parametrize(
    ("texts", "options", "expected_message"),
    [
        (["a", " "], {}, "item 1 is blank"),
        (["a", 3], {}, "item 1 is int"),
        (b"a", {}, "item 0 is bytes"),
        (["a", "b" * 300_000], {}, "too long to embed"),
        ("a", {"modle": "x"}, "Did you mean 'model'"),
    ],
)
def test_invalid_input_is_rejected_before_any_request(
    in_process_project, server, texts, options, expected_message
):
    with pytest.raises(ConfigError, match=expected_message):
        embed(texts, **options)
    assert not server.requests


@pytest.mark.parametrize("vector", [[], [0.0], [float("nan")]])
def test_invalid_vector_is_not_recorded(in_process_project, server, vector):
    server.embedder = lambda _: vector
    with pytest.raises(ModelError, match="a vector is"):
        embed("a")
    server.embedder = embed_bag_of_words
    assert embed("a") == embed_bag_of_words("a")
