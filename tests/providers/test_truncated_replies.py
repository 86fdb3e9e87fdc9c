"""Detecting truncation in Responses API replies that have the status "completed"."""

import pytest
from support.api_requests import create_conversation, get_reply, plain_and_streamed
from support.fake import Failure, Raw
from support.fake.routes import ROUTES

from chatscript import ModelError

pytestmark = pytest.mark.usefixtures("in_process_project")
LLAMA_SERVER_MODELS = Raw(
    {"data": [{"id": "other", "meta": {"n_ctx": 256}}, {"id": "m", "meta": {"n_ctx": 512}}]}
)


@pytest.fixture
def script_completed_reply(server, monkeypatch, streamed):
    """A function that scripts a "completed" reply with the given usage, and the /v1/models response."""

    def script_completed_reply(input_tokens, output_tokens, models=LLAMA_SERVER_MODELS, **fields):
        monkeypatch.setitem(ROUTES, "GET /v1/models", lambda server, request: models)
        output = [{"type": "message", "content": [{"type": "output_text", "text": "Once"}]}]
        usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        body = {"model": "m", "status": "completed", "output": output, "usage": usage, **fields}
        server.script(
            Raw(events=[{"type": "response.completed", "response": body}]) if streamed else Raw(body)
        )

    return script_completed_reply


@plain_and_streamed
@pytest.mark.parametrize(
    ("output_tokens", "expected_finish_reason"), [(19, "stop"), (20, "length"), (90, "stop")]
)
def test_finish_reason_is_length_when_output_equals_max_tokens(
    script_completed_reply, streamed, output_tokens, expected_finish_reason
):
    script_completed_reply(10, output_tokens)
    bot = create_conversation(api="responses", model="m", max_tokens=20)
    assert (get_reply(bot, streamed), bot.last.finish_reason) == ("Once", expected_finish_reason)


@plain_and_streamed
@pytest.mark.parametrize(("usage", "max_tokens"), [((500, 12), None), ((500, 12), 100), ((10, 1024), None)])
def test_reply_at_server_limit_is_recorded_and_raises(
    server, script_completed_reply, streamed, usage, max_tokens
):
    script_completed_reply(*usage)
    for _ in range(2):
        with pytest.raises(ModelError, match="cut off"):
            get_reply(create_conversation(api="responses", model="m", max_tokens=max_tokens), streamed)
    assert [request.method for request in server.requests].count("POST") == 1


@plain_and_streamed
@pytest.mark.parametrize(
    ("usage", "reply_options", "expected_request_count"),
    [
        ((500, 11), {}, 1),
        ((10, 1024), {"incomplete_details": None}, 1),
        ((250, 6), {}, 2),
        ((500, 12), {"models": Failure(404, "No such page")}, 2),
        ((500, 12), {"models": Raw({"data": [{"id": "m"}]})}, 2),
        ((500, 12), {"models": Raw(b"<html>")}, 2),
    ],
)
def test_reply_without_evidence_of_truncation_is_returned(
    server, script_completed_reply, streamed, usage, reply_options, expected_request_count
):
    script_completed_reply(*usage, **reply_options)
    assert get_reply(create_conversation(api="responses", model="m"), streamed) == "Once"
    assert len(server.requests) == expected_request_count


def test_assistant_history_item_is_sent_with_message_type(server):
    bot = create_conversation(api="responses")
    bot.assistant("Hello.")
    bot.user("And?")
    bot.assistant()
    assert server.requests[0].body["input"][1] == {
        "type": "message",
        "role": "assistant",
        "content": "Hello.",
    }
