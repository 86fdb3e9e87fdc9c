"""The cost of turns and runs, and the limits on cost and requests."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from genai_prices import Usage, calc_price
from support.api_requests import both_apis, get_reply, plain_and_streamed
from support.conversations import build_chat_script, start_conversation, wait_until
from support.fake import Answer, Raw

from chatscript import BudgetExceeded, ConfigError, configure
from chatscript.core.run import get_run

ONE_CENT_REPLY = Answer("ok", usage=(50_000, 10_000))  # at the default model's prices


def get_list_price(tier="default", **token_counts):
    price = calc_price(
        Usage(**token_counts), "gpt-6-luna", provider_id="openai", price_context={"service_tier": tier}
    )
    return pytest.approx(float(price.total_price))


@both_apis
@plain_and_streamed
@pytest.mark.parametrize("input_tokens", [1000, 300_000], ids=["short", "long context"])
def test_reply_cost_counts_as_spent_live_and_saved_on_replay(
    in_process_project, server, api, streamed, input_tokens
):
    server.script(Answer("ok", usage=(input_tokens, 200), details={"cached_tokens": 600}))
    price = get_list_price(input_tokens=input_tokens, output_tokens=200, cache_read_tokens=600)
    for spent, saved in [(price, 0), (0, price)]:
        get_reply(bot := start_conversation(api=api), streamed)
        assert (bot.last.cost, bot.last.saved, bot.last.usage[:3]) == (spent, saved, (input_tokens, 200, 600))


def test_service_tier_changes_the_price(in_process_project):
    (bot := start_conversation(extra={"service_tier": "priority"})).assistant()
    assert bot.last.cost == get_list_price("priority", input_tokens=10, output_tokens=5)
    assert bot.last.cost != get_list_price(input_tokens=10, output_tokens=5)


def build_search_response(**fields):
    actions = ("search", "open_page", "search")
    calls = [{"type": "web_search_call", "id": "ws", "action": {"type": action}} for action in actions]
    message = {"type": "message", "content": [{"type": "output_text", "text": "ok"}]}
    return Raw({"output": [*calls, message], "usage": {"input_tokens": 0, "output_tokens": 0}, **fields})


@pytest.mark.parametrize(
    ("fields", "expected_cost"),
    [({"tool_usage": {"web_search": {"num_requests": 7}}}, 0.07), ({}, 0.02), ({"tool_usage": [1]}, 0.02)],
)
def test_hosted_web_searches_are_priced(in_process_project, server, fields, expected_cost):
    server.script(build_search_response(**fields))
    (bot := start_conversation(api="responses", tools=[{"type": "web_search"}])).assistant()
    assert bot.last.cost == pytest.approx(expected_cost)


def test_hosted_web_searches_are_reserved(in_process_project, server):
    configure(max_cost=0.05)
    for index in range(8):  # cheap replies must not lower the estimate of requests that search
        start_conversation(str(index)).assistant()
    response = build_search_response(tool_usage={"web_search": {"num_requests": 5}})
    server.responder = lambda _: time.sleep(0.1) or response
    with ThreadPoolExecutor(8) as pool:
        for index in range(8):
            pool.submit(
                start_conversation(str(index), api="responses", tools=[{"type": "web_search"}]).assistant
            )
    assert len(server.requests) == 8 + 1


def test_thinking_reported_only_in_total_tokens_is_priced_as_output(in_process_project, server):
    choice = {"message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 100, "total_tokens": 1010}
    server.script(Raw({"choices": [choice], "usage": usage}))
    (bot := start_conversation(api="chat")).assistant()
    assert bot.last.usage == (10, 1000, 0, 900)
    assert bot.last.cost == get_list_price(input_tokens=10, output_tokens=1000)


@pytest.mark.parametrize(("model", "usage"), [("mine", (1, 1)), ("gpt-oss-120b", (1, 1)), (None, None)])
def test_unknown_cost_is_none_instead_of_zero(in_process_project, server, model, usage):
    server.script(Answer("ok", usage=usage))
    (live := start_conversation(model=model)).assistant()
    (replayed := start_conversation(model=model)).assistant()
    assert (live.last.cost, replayed.last.cost, replayed.last.saved) == (None, 0, None)
    assert (live.last.usage is None) == (usage is None)


def test_run_reports_spent_saved_and_unknown_costs_separately(preloaded_project, server):
    server.script(ONE_CENT_REPLY, ONE_CENT_REPLY, Answer("ok", usage=None))
    preloaded_project.run(build_chat_script("a"))
    stderr = preloaded_project.run(build_chat_script("a", "b", "c")).stderr
    assert "bot:1 replayed (50,000 in, 10,000 out, saved $0.010)" in stderr
    assert "bot:2 live (50,000 in, 10,000 out, $0.010)" in stderr
    assert "bot:3 live (tokens unknown, cost unknown)" in stderr
    assert "spent at least $0.010 (at least 60,000 tokens); saved $0.010 (60,000 tokens)" in stderr


@pytest.mark.parametrize("strictest", ["flag", "configure", "environment"])
@pytest.mark.parametrize(("limit_name", "lowest_limit"), [("max_requests", 2), ("max_cost", 0.015)])
def test_lowest_limit_applies_and_excludes_replays(
    in_process_project, server, monkeypatch, strictest, limit_name, lowest_limit
):
    server.responder = lambda _: ONE_CENT_REPLY
    values = {"flag": 9, "configure": 9, "environment": 9, strictest: lowest_limit}
    monkeypatch.setitem(get_run().config.flags, limit_name, values["flag"])
    configure(**{limit_name: values["configure"]})
    monkeypatch.setenv(f"CHATSCRIPT_{limit_name.upper()}", str(values["environment"]))
    for prompt in "aabbab":
        start_conversation(prompt).assistant()
    with pytest.raises(BudgetExceeded, match=limit_name):
        start_conversation("c").assistant()
    assert len(server.requests) == 2


def test_max_cost_refuses_unknown_price_or_usage(in_process_project, server):
    configure(max_cost=1)
    with pytest.raises(ConfigError, match="price of 'mine'"):
        start_conversation(model="mine").assistant()
    server.script(Answer("ok", usage=None))
    start_conversation().assistant()
    with pytest.raises(BudgetExceeded, match="no usage"):
        start_conversation("more").assistant()
    assert len(server.requests) == 1


@pytest.mark.slow
def test_concurrent_requests_do_not_exceed_max_requests(in_process_project, server):
    gate = threading.Event()
    server.responder = lambda _: Answer("ok", gate=gate)
    configure(max_requests=10)
    with ThreadPoolExecutor(64) as pool:
        futures = [pool.submit(start_conversation(str(number)).assistant) for number in range(128)]
        wait_until(lambda: len(server.requests) >= 10)
        gate.set()
    assert len(server.requests) == 10
    assert sum(isinstance(future.exception(), BudgetExceeded) for future in futures) == 118


@pytest.mark.parametrize("flag", ["--max-requests=1", "--max-cost=0.005"])
def test_exceeded_budget_exits_3_even_if_caught_and_next_run_continues(preloaded_project, server, flag):
    server.responder = lambda _: ONE_CENT_REPLY
    source = f"try:\n    exec({build_chat_script('a', 'b')!r})\nexcept Exception:\n    pass"
    stopped_run = preloaded_project.run(source, flag, status=3)
    assert stopped_run.requests == 1 and "The next request was not made" in stopped_run.stderr
    assert stopped_run.stderr.count("Stopped") == 1
    assert preloaded_project.run(source, flag).requests == 1
