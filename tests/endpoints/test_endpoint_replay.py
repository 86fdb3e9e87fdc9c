"""Recording and replay of `complete`, `image` and `moderate`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.api_requests import write_settings_file
from support.fake import Answer, Failure, Raw

from chatscript import (
    BudgetExceeded,
    ConfigError,
    ModelError,
    NotRecorded,
    complete,
    configure,
    image,
    moderate,
)


@pytest.fixture(params=[complete, image, moderate], ids=lambda fn: fn.__name__)
def endpoint(request, in_process_project):
    configure(model="chatty")
    return request.param


def test_each_mode_sends_expected_requests(endpoint, server):
    for mode, text, expected_request_count in [
        ("online", "a", 1),
        ("online", "a", 1),
        ("online", "A", 2),
        ("overwrite", "a", 3),
        ("overwrite", "a", 3),
        ("live", "b", 4),
        ("live", "b", 5),
        ("offline", "a", 5),
    ]:
        configure(mode=mode)
        endpoint(text)
        assert len(server.requests) == expected_request_count, (mode, text)
    with pytest.raises(NotRecorded, match=rf"{endpoint.__name__}\('b'\) is not recorded"):
        endpoint("b")
    assert not server.violations


def test_budget_blocks_requests_but_not_replays(endpoint, server):
    configure(max_requests=2)
    endpoint("a"), endpoint("a", overwrite=True), endpoint("a")
    with pytest.raises(BudgetExceeded):
        endpoint("b")
    assert len(server.requests) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "response", [Failure(400, "No."), Raw({"error": {"message": "No."}}), Raw({}), Raw(b"<html>"), Raw(b"[]")]
)
def test_failed_request_is_not_recorded(endpoint, server, response):
    server.script(response)
    with pytest.raises(ModelError):
        endpoint("a")
    endpoint("a")
    assert len(server.requests) == 2


def test_concurrent_identical_calls_send_one_request(endpoint, server):
    server.script(Answer("slow", delay=0.1))
    with ThreadPoolExecutor(4) as pool:
        assert len(set(map(repr, pool.map(endpoint, ["a"] * 4)))) == 1
    assert len(server.requests) == 1


def test_misspelled_keyword_is_rejected_before_any_request(endpoint, server):
    with pytest.raises(ConfigError, match="Did you mean 'model'"):
        endpoint("a", modle="m")
    assert not server.requests


SCRIPT = """
    import sys
    from chatscript import complete, image, moderate
    print(complete("Fog"), complete("Fog", model="other"), complete("Fog", max_tokens=5))
    [first], [second] = image("Fog"), image("Fog", model="gpt-image-2.6-sunburst")
    print(first.name, second.name, image(source=first)[0].read_bytes())
    print(moderate("hate").reason, moderate(first).flagged)
    print([name for name in ("openai", "httpx2", "imagesize") if name in sys.modules], file=sys.stderr)
"""


def test_clone_replays_without_settings_or_sdk_import(preloaded_project):
    write_settings_file(
        preloaded_project,
        model="chatty",
        api="chat",
        base_url=preloaded_project.server.url,
        api_key="sk-in-the-file",
    )
    first_run = preloaded_project.run(SCRIPT)
    assert first_run.requests == 8 and "0 turns replayed, 8 asked" in first_run.stderr
    models = [
        request.body["model"]
        for request in preloaded_project.server.requests
        if b"image.png" not in request.content
    ]
    assert models.count("chatty") == 2
    rerun = preloaded_project.clone().run(SCRIPT)
    assert (rerun.stdout, rerun.requests) == (first_run.stdout, 0) and "[]\n8 turns replayed" in rerun.stderr
    assert not any(
        b"sk-in-the-file" in file.read_bytes() for file in preloaded_project.conversations.rglob("*.*ml")
    )


def test_changing_chat_model_or_default_model_keeps_recordings(in_process_project, monkeypatch):
    first_results = image("a"), moderate("hate").categories
    configure(model="local")
    monkeypatch.setenv("CHATSCRIPT_API", "responses")
    monkeypatch.setattr("chatscript.endpoints.images.DEFAULT_MODEL", "gpt-image-3")
    assert (image("a"), moderate("hate").categories) == first_results and len(
        in_process_project.server.requests
    ) == 2
    image("b")
    assert in_process_project.server.requests[-1].body["model"] == "gpt-image-3"


@pytest.mark.parametrize("endpoint", [image, moderate])
def test_unsupported_endpoint_error_names_server_or_model(in_process_project, endpoint):
    in_process_project.server.script(Failure(404, "404 page not found"))
    with pytest.raises(ModelError, match=r"has no /(images/generations|moderations) "):
        endpoint("a")
    with pytest.raises(ConfigError, match="No local model"):
        endpoint("a", model="local")


def test_complete_sends_prompt_unmodified(in_process_project):
    in_process_project.server.script(" two\n")
    assert complete("one ", model="m", stop=".", seed=1, extra={"suffix": "three"}) == " two\n"
    expected_body = {
        "model": "m",
        "prompt": "one ",
        "max_tokens": 256,
        "stop": ".",
        "seed": 1,
        "suffix": "three",
    }
    assert in_process_project.server.requests[0].body == expected_body


@pytest.mark.allow_violations("This is a chat model")
def test_complete_falls_back_to_chat_for_chat_model(in_process_project):
    assert complete("a", api="responses", max_tokens=50) == "reply 1 to a"
    assert (complete("b"), complete("c")) == ("reply 3 to b", "reply 4 to c")
    assert [request.api for request in in_process_project.server.requests] == [
        "responses",
        "completions",
        "chat",
        "chat",
    ]


def test_truncated_completion_warns_or_raises_unless_max_tokens_is_set(in_process_project):
    in_process_project.server.script(
        *(Answer("cut", finish="length", usage=(1, output_tokens)) for output_tokens in (5, 256, 40))
    )
    assert complete("a", model="m", max_tokens=5) == "cut"
    for _ in range(2):
        with pytest.warns(UserWarning, match="default of 256 tokens"):
            assert complete("b", model="m") == "cut"
        with pytest.raises(ModelError, match="cut off") as caught:
            complete("c", model="m")
    assert caught.value.text == "cut" and len(in_process_project.server.requests) == 3


def test_complete_command_prints_only_completion(preloaded_project):
    preloaded_project.server.script("café \x1b[2J", Failure(400, "No."))
    assert preloaded_project.chatscript("complete", "Fog", "is", "--model", "m")[1:] == (
        "café \x1b[2J\n",
        "",
        1,
    )
    piped_run = preloaded_project.clone().chatscript("complete", "--json", input="Fog is\n")
    assert json.loads(piped_run.stdout) == {"text": "café \x1b[2J"}
    assert preloaded_project.chatscript("complete", "Rain", "--model", "m", status=1).stdout == ""
    assert preloaded_project.chatscript("complete", "Rain", "--offline", status=3).stdout == ""


def test_embed_command_prints_one_vector_per_text(preloaded_project):
    first_run = preloaded_project.chatscript("embed", "fog", "rain", "--model", "embed-x")
    vectors = [json.loads(text_line) for text_line in first_run.stdout.splitlines()]
    assert vectors == [preloaded_project.server.embedder("fog"), preloaded_project.server.embedder("rain")]
    clone = preloaded_project.clone()
    piped_run = clone.chatscript("embed", "--lines", "--json", "--model", "embed-x", input="rain\r\nfog\n")
    assert json.loads(piped_run.stdout) == [
        {"text": "rain", "vector": vectors[1]},
        {"text": "fog", "vector": vectors[0]},
    ]
    assert "Line 2 is blank" in clone.chatscript("embed", "--lines", input="a\n\nb", status=2).stderr
