"""The requests sent in each wire format, and which responses count as complete."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.api_requests import (
    both_apis,
    create_conversation,
    create_model_name,
    get_reply,
    plain_and_streamed,
)
from support.fake import Answer, Failure, FakeServer, Raw

from chatscript import ModelError, Usage

pytestmark = pytest.mark.usefixtures("in_process_project")


def build_chunk(finish_reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


@both_apis
@plain_and_streamed
def test_request_contains_history_and_no_extra_fields(server, api, streamed):
    bot = create_conversation(api=api)
    assert get_reply(bot, streamed) == "reply 1 to hi"
    bot.system("Be brief.")
    bot.user(" é\r\n😀 ")
    get_reply(bot, streamed)
    request = server.requests[-1]
    assert request.messages == [
        ("user", "hi"),
        ("assistant", "reply 1 to hi"),
        ("system", "Be brief."),
        ("user", " é\r\n😀 "),
    ]
    expected = {"chat": {"model", "messages"}, "responses": {"model", "input", "store"}}[api]
    assert request.body.keys() - {"stream", "stream_options"} == expected
    assert (bot.last.usage, bot.last.model, server.violations) == (Usage(10, 5), "gpt-6-luna", [])
    assert bot.last.cost > 0


@both_apis
def test_options_map_to_each_apis_parameter_names(server, api):
    extra = {"reasoning": {"summary": "auto"}} if api == "responses" else {}
    get_reply(
        create_conversation(
            api=api, model="m", max_tokens=50, reasoning_effort="low", verbosity="low", extra=extra
        )
    )
    expected = {
        "chat": {
            "max_tokens": 50,
            "max_completion_tokens": 50,
            "reasoning_effort": "low",
            "verbosity": "low",
        },
        "responses": {
            "max_output_tokens": 50,
            "reasoning": {"effort": "low", "summary": "auto"},
            "text": {"verbosity": "low"},
        },
    }[api]
    assert {name: server.requests[0].body.get(name) for name in expected} == expected
    assert server.violations == []


@both_apis
@plain_and_streamed
def test_streaming_does_not_change_cache_key(server, api, streamed):
    assert (
        get_reply(create_conversation(api=api), streamed)
        == get_reply(create_conversation(api=api), not streamed)
        == "reply 1 to hi"
    )
    assert len(server.requests) == 1


@both_apis
@plain_and_streamed
@pytest.mark.parametrize(
    ("answer", "expected_message"),
    [(Answer("half", error="the GPU fell over"), "the GPU fell over"), (Answer("half", cut=True), "again")],
    ids=["error", "cut"],
)
def test_failed_reply_with_http_200_is_not_recorded(server, api, streamed, answer, expected_message):
    server.script(answer)
    bot = create_conversation(api=api)
    with pytest.raises(ModelError, match=expected_message):
        get_reply(bot, streamed)
    assert len(bot.messages) == 1
    assert get_reply(bot, streamed) == "reply 2 to hi"


@both_apis
def test_stream_dropped_after_text_is_not_retried(server, api):
    server.script(Answer("the first try", cut=True, drop=True))
    chunks = []
    with pytest.raises(ModelError, match="before the reply was complete") as caught:
        chunks.extend(create_conversation(api=api).stream())
    assert caught.value.text == "".join(chunks)
    assert caught.value.text.startswith("the first")
    assert len(server.requests) == 1


@pytest.mark.slow
@both_apis
@plain_and_streamed
@pytest.mark.parametrize(
    ("answer", "max_tokens", "expected_message"),
    [
        (Answer("No.", finish="refusal"), None, "refused: No."),
        (Answer("Well", finish="content_filter"), None, "content filter"),
        (Answer("Once upon", finish="length"), None, "cut off"),
        (Answer("Once upon", finish="length", usage=(900, 5)), 500, "cut off"),
        (Answer("", finish="length", usage=(10, 16)), 16, "max_tokens=16 ran out"),
    ],
    ids=["refusal", "filter", "length", "context", "empty"],
)
def test_billed_partial_reply_is_recorded_and_raises_on_replay(
    server, api, streamed, answer, max_tokens, expected_message
):
    server.script(answer)
    for _ in range(2):
        bot = create_conversation(api=api, model="m", max_tokens=max_tokens)
        with pytest.raises(ModelError, match=expected_message) as caught:
            get_reply(bot, streamed)
        assert (caught.value.text, len(bot.messages)) == (answer.text, 1)
    assert len(server.requests) == 1


@both_apis
@plain_and_streamed
def test_reply_truncated_by_explicit_max_tokens_is_returned(server, api, streamed):
    server.script(Answer("Once upon", finish="length", usage=(10, 16)))
    bot = create_conversation(api=api, model="m", max_tokens=16)
    assert (get_reply(bot, streamed), bot.last.finish_reason) == ("Once upon", "length")


@both_apis
@plain_and_streamed
def test_missing_usage_gives_no_usage_or_cost(server, api, streamed):
    server.script(Answer("fine", usage=None))
    bot = create_conversation(api=api)
    assert (get_reply(bot, streamed), bot.last.usage, bot.last.cost) == ("fine", None, None)


def test_stream_skips_chunks_with_missing_fields(server):
    events = [
        {"choices": []},
        {"choices": None, "usage": None},
        build_chunk(content=None),
        build_chunk(content="a"),
    ]
    server.script(Raw(events=[*events, {"choices": [{"delta": None}]}, build_chunk("stop", content="b")]))
    assert list(create_conversation().stream()) == ["a", "b"]


def test_surrogate_pair_split_across_chunks_is_joined(server):
    server.script(Raw(events=[build_chunk(content="a\ud83d"), build_chunk("stop", content="\ude00b")]))
    bot = create_conversation()
    assert (list(bot.stream()), bot.messages[-1].content) == (["a", "😀b"], "a😀b")


OUTPUT = [{"type": "message", "content": [{"type": "output_text", "text": "whole"}]}]


@pytest.mark.parametrize(
    ("api", "raw"),
    [
        ("chat", Raw({"choices": [{"message": {"content": "whole"}}]})),
        ("chat", Raw({"choices": [{"message": {"content": [{"type": "text", "text": "whole"}]}}]})),
        ("responses", Raw({"output": OUTPUT})),
        ("responses", Raw(events=[{"type": "response.completed", "response": {"output": OUTPUT}}])),
    ],
)
def test_stream_yields_text_of_response_without_deltas(server, api, raw):
    server.script(raw)
    assert list(create_conversation(api=api).stream()) == ["whole"]


@pytest.mark.slow
@both_apis
@plain_and_streamed
@pytest.mark.parametrize("body", [b"<html>Log in</html>", b"", b"[]", b"null", {}, {"choices": []}])
def test_malformed_response_body_raises_without_retry(server, api, streamed, body):
    server.script(Raw(body))
    with pytest.raises(ModelError, match=server.url):
        get_reply(create_conversation(api=api), streamed)
    assert len(server.requests) == 1


def create_rejecting_responder(parameter_name, barrier=None):
    """Return a responder that answers HTTP 400 to any request that contains `parameter_name`."""

    def answer_request(request):
        if parameter_name not in request.body:
            return "ok"
        if barrier:
            barrier.wait(10)
        return Failure(400, f"Unrecognized request argument supplied: {parameter_name}")

    return answer_request


@plain_and_streamed
@pytest.mark.parametrize("rejected_parameter", ["max_tokens", "max_completion_tokens"])
def test_token_limit_is_kept_when_either_parameter_name_is_rejected(server, streamed, rejected_parameter):
    server.responder, model = create_rejecting_responder(rejected_parameter), create_model_name()
    for name in "ab":
        assert get_reply(create_conversation(name, model=model, max_tokens=20), streamed) == "ok"
    token_limits = [
        [value for name, value in r.body.items() if name.startswith("max_")] for r in server.requests
    ]
    assert token_limits == [[20, 20], [20], [20]]


def test_concurrent_requests_all_recover_from_rejected_parameter(server):
    server.responder, model = (
        create_rejecting_responder("max_tokens", threading.Barrier(3)),
        create_model_name(),
    )
    with ThreadPoolExecutor(3) as pool:
        assert (
            list(
                pool.map(lambda name: get_reply(create_conversation(name, model=model, max_tokens=20)), "abc")
            )
            == ["ok"] * 3
        )


def test_too_large_max_tokens_raises_and_parameter_is_still_sent(server):
    server.script(Failure(400, "max_tokens is too large: this model supports at most 99", param="max_tokens"))
    bot = create_conversation(model=create_model_name())
    with pytest.raises(ModelError, match="too large"):
        bot.assistant(max_tokens=1000)
    bot.assistant(max_tokens=20)
    assert server.requests[-1].body["max_tokens"] == 20


def test_stream_works_when_server_rejects_stream_options(server):
    server.responder = create_rejecting_responder("stream_options")
    assert list(create_conversation(model=create_model_name()).stream()) == ["o", "k"]


def get_native_item_labels(request):
    """Return the phase, or else the id, of each input item of `request` that has an id."""
    items = request.body.get("input") or request.body["messages"]
    return [item.get("phase") or item["id"] for item in items if "id" in item]


@plain_and_streamed
def test_reasoning_items_are_sent_only_to_originating_server(server, streamed):
    server.script(Answer("first", reasoning=True))
    get_reply(create_conversation(api="responses"), streamed)
    bot = create_conversation(api="responses")
    assert (bot.assistant(), bot.last.replayed) == ("first", True)
    bot.user("more")
    with FakeServer() as other_server:
        get_reply(bot.fork("away"), streamed, base_url=other_server.url)
    get_reply(bot.fork("chat"), streamed, api="chat")
    get_reply(bot, streamed)
    assert [get_native_item_labels(r) for r in (*other_server.requests, *server.requests[1:])] == [
        [],
        [],
        ["rs_1", "final_answer"],
    ]
    assert other_server.requests[0].messages == server.requests[-1].messages
    assert server.violations == other_server.violations == []


@pytest.mark.slow
def test_reasoning_items_are_sent_after_resume_in_clone(project, server):
    server.script(Answer("first", reasoning=True))
    project.run("bot = Conversation('bot', api='responses'); bot.user('hi'); bot.assistant()")
    clone = project.clone()
    clone.env = project.env
    clone.run("bot = Conversation.resume('bot'); bot.user('more'); bot.assistant()")
    assert (get_native_item_labels(server.requests[1]), server.violations) == (["rs_1", "final_answer"], [])


@pytest.mark.allow_violations("could not be verified")
def test_reasoning_items_rejected_by_server_are_dropped(server):
    server.script(Answer("first", reasoning=True), "second")
    bot = create_conversation(api="responses")
    bot.assistant()
    server.identity = "another backend"
    bot.user("more")
    assert (bot.assistant(), get_native_item_labels(server.requests[-1])) == ("second", [])
