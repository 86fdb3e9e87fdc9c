"""Checks the table in docs/servers.md. Only `make test-servers` collects this file."""

from dataclasses import dataclass

import pytest
from support.api_requests import both_apis, get_reply, plain_and_streamed
from support.conversations import start_conversation
from support.real_servers import CONTEXT_TOKENS, HUB_MODEL, check_tool_loop

from chatscript import ModelError

pytestmark = pytest.mark.usefixtures("in_process_project")
STORY_PROMPT = "Write a long story about a lighthouse keeper."


@pytest.fixture(scope="module", params=["llama_server", "transformers_serve"])
def server_name(request):
    return request.param


@pytest.fixture(params=["chat", "responses"])
def server_options(request, server_name):
    return {"base_url": request.getfixturevalue(server_name), "model": HUB_MODEL, "api": request.param}


def create_conversation(prompt, **options):
    return start_conversation(prompt, temperature=0, **options)


@plain_and_streamed
def test_second_turn_uses_history_and_both_turns_replay(server_options, streamed):
    for replayed in (False, True):
        bot = create_conversation("What is the capital of France?", max_tokens=40, **server_options)
        assert "Paris" in get_reply(bot, streamed)
        bot.user("And of Italy?")
        assert "Rome" in get_reply(bot, streamed)
        assert (bot.last.replayed, bot.last.finish_reason) == (replayed, "stop")
        assert bot.last.usage.input_tokens > bot.last.usage.output_tokens > 0


def test_stream_yields_several_chunks(server_options):
    bot = create_conversation("What is the capital of France?", max_tokens=40, **server_options)
    chunks = list(bot.stream())
    assert len(chunks) > 2 and "".join(chunks) == bot.last.text


@plain_and_streamed
def test_tool_loop_works_with_function_calling(request, server_name, server_options, streamed):
    if server_name == "transformers_serve":  # strict, so the test fails if the table is out of date
        reason = "SmolLM2's own chat template drops tools"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    check_tool_loop(streamed, **server_options)


def test_tool_loop_works_with_react(server_options):
    check_tool_loop(react=True, **server_options)


@dataclass
class City:
    server_name: str
    country: str


def test_extract_returns_dataclass(server_options):
    bot = create_conversation(
        'Give the capital of France as JSON, with the keys "name" and "country".',
        max_tokens=60,
        **server_options,
    )
    assert bot.extract(City) == City("Paris", "France")


@plain_and_streamed
def test_prompt_over_context_size_raises(server_options, streamed):
    with pytest.raises(ModelError, match="The prompt is too long"):
        get_reply(create_conversation("fog " * CONTEXT_TOKENS, **server_options), streamed)


@plain_and_streamed
def test_reply_truncated_by_max_tokens_has_length_finish_reason(server_options, streamed):
    bot = create_conversation(STORY_PROMPT, max_tokens=5, **server_options)
    assert get_reply(bot, streamed)
    assert (bot.last.finish_reason, bot.last.usage.output_tokens) == ("length", 5)


@both_apis
@plain_and_streamed
def test_reply_truncated_by_full_context_raises(llama_server, api, streamed):
    """Only llama-server is tested: `transformers serve` generates past its context size."""
    server_options = {"base_url": llama_server, "model": HUB_MODEL, "api": api}
    bot = create_conversation(
        "Note:" + " fog" * (CONTEXT_TOKENS - 54) + f"\n\n{STORY_PROMPT}", **server_options
    )
    with pytest.raises(ModelError, match="cut off"):
        get_reply(bot, streamed)
