"""Chat streams that break after a `finish_reason`."""

import pytest
from support.api_requests import create_conversation, get_reply, plain_and_streamed
from support.fake import Answer, Raw

from chatscript import ModelError

pytestmark = pytest.mark.usefixtures("in_process_project")


def build_event(finish_reason=None, index=0, **delta):
    return {"choices": [{"index": index, "delta": delta, "finish_reason": finish_reason}]}


FINISHED_EVENTS = [build_event(content="complete"), build_event("stop")]


@plain_and_streamed
@pytest.mark.parametrize(
    "response",
    [
        Raw(events=[*FINISHED_EVENTS, b"[DONE]"], drop=True),
        Raw(events=[*FINISHED_EVENTS, b'{"choices": [], "usa']),
    ],
    ids=["disconnect", "truncated event"],
)
def test_stream_that_breaks_after_finish_reason_is_recorded(server, response, streamed):
    server.script(response)
    assert [get_reply(create_conversation(api="chat"), streamed) for _ in range(2)] == ["complete"] * 2
    assert len(server.requests) == 1


def test_usage_that_arrived_before_disconnect_is_kept(server):
    server.script(Answer("complete", usage=(7, 3), drop=True))
    get_reply(bot := create_conversation(api="chat"), streamed=True)
    assert bot.last.usage[:2] == (7, 3)


@pytest.mark.parametrize("index", [0, 1])
def test_stream_that_breaks_in_later_tool_call_is_not_recorded(server, index):
    call_event = build_event(index=index, tool_calls=[{"function": {"name": "add", "arguments": '{"a'}}])
    server.script(Raw(events=[*FINISHED_EVENTS, call_event, b"[DONE]"], drop=True))
    with pytest.raises(ModelError):
        get_reply(create_conversation(api="chat"), streamed=True)
    assert get_reply(create_conversation(api="chat")) == "reply 2 to hi"
