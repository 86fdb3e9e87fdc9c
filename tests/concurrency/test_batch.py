"""parallel(batch=True), against the fake server's Batch API."""

import asyncio
import itertools

import pytest
from support.batch_api import BATCH_SCRIPT, BATCH_SCRIPT_OUTPUT, get_unbatched_prompts, request_item_reply
from support.conversations import read_transcript_lines, start_conversation
from support.fake import Answer

from chatscript import ConfigError, Conversation, ModelError, Summary, parallel, tool
from chatscript.providers.openai import batch

pytestmark = [
    pytest.mark.usefixtures("batches"),
    pytest.mark.allow_violations("No such File"),  # two runs may both delete a file
]


def test_batch_submits_one_round_per_turn_and_records_ordinary_takes(preloaded_project, server, batches):
    first = preloaded_project.run(BATCH_SCRIPT)
    assert (first.stdout, batches.sizes, get_unbatched_prompts(server), server.files) == (
        BATCH_SCRIPT_OUTPUT,
        [3, 3],
        [],
        {},
    )
    assert (
        "Waiting for 3 batched requests" in first.stderr and "3 of 3 items done: 0 replayed" in first.stderr
    )
    assert (
        "0 turns replayed, 6 asked" in first.stderr
        and "(90 tokens)" in first.stderr
        and "saved" not in first.stderr
    )
    assert read_transcript_lines(preloaded_project, name="item/a") == [["a one", "a two"]]
    replay = preloaded_project.run(BATCH_SCRIPT.replace(", batch=True", ""))
    assert (replay.stdout, replay.requests) == (BATCH_SCRIPT_OUTPUT, 0)
    assert preloaded_project.clone().run(BATCH_SCRIPT).stdout == BATCH_SCRIPT_OUTPUT


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_batched_reply_costs_half(in_process_project, api):
    def get_first_turn_cost(name):
        bot = start_conversation(name=name, api=api)
        bot.assistant()
        first_turn = bot.last
        bot.user("and?")
        bot.assistant()
        return first_turn.cost, first_turn.replayed

    assert parallel(get_first_turn_cost, ["batched"], batch=True) == [
        (pytest.approx(get_first_turn_cost("direct")[0] / 2), False)
    ]
    assert get_first_turn_cost("batched") == (0, True)


def test_batch_contains_only_deduplicated_cache_misses(in_process_project, batches):
    request_item_reply("a")
    assert parallel(request_item_reply, "abbbbc", batch=True) == [f"re {item}" for item in "abbbbc"]
    assert batches.sizes == [2]


@pytest.mark.parametrize("exception_type", [Exception, BaseException])
def test_except_clause_does_not_suppress_batch_suspension(in_process_project, exception_type):
    def ask_with_fallback(item):
        try:
            return request_item_reply(item)
        except exception_type:
            return "fallback"

    assert parallel(ask_with_fallback, "ab", batch=True) == ["re a", "re b"]


def test_concurrent_requests_share_one_batch_round(in_process_project, batches):
    async def ask_with_gather(item):
        return await asyncio.gather(
            *(start_conversation(str(n), f"{item}/{n}").assistant_async() for n in range(20))
        )

    assert (
        parallel(lambda item: start_conversation(name=item).samples(20), "ab", batch=True)
        == [["re hi"] * 20] * 2
    )
    assert parallel(ask_with_gather, "c", batch=True) == [[f"re {n}" for n in range(20)]]
    nested_results = parallel(
        lambda word: parallel(request_item_reply, word, 1, batch=word == "de"), ["de", "fg"], batch=True
    )
    assert nested_results == [["re d", "re e"], ["re f", "re g"]]
    assert batches.sizes == [40, 20, 4]


def test_batch_supports_task_groups_and_streams(in_process_project):
    async def ask_in_task_group(item):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(start_conversation(item, item).assistant_async())
        return task.result(), "".join(start_conversation("more", item).stream())

    assert parallel(ask_in_task_group, "a", batch=True) == [("re a", "re more")]


def test_batched_extraction_retries_in_later_rounds_and_fails_once(in_process_project, server, batches):
    def extract_number(item):
        try:
            return start_conversation(item, item).extract({"type": "object", "required": ["n"]})
        except ModelError:
            return request_item_reply(f"{item} plainly")

    server.responder = lambda request: (
        '{"n": 1}' if request.messages[0][1] == "a" and len(request.messages) > 1 else "no"
    )
    assert parallel(extract_number, "ab", batch=True) == [{"n": 1}, "no"]
    assert batches.sizes == [2, 2, 1, 1]


def test_batched_tools_run_and_confirm_once_and_record_no_failed_lines(preloaded_project, server, batches):
    server.script(Answer(calls=[("clock", {}), ("launch", {})]), Answer(calls=[("clock", {})]))
    source = """
        import time
        from chatscript import configure, parallel, tool

        def clock():
            print("clock")
            return time.time()

        def launch():
            print("launched")

        tools = [tool(clock, replay=False), tool(launch, confirm=True)]

        def agent(item):
            bot = Conversation("bot", api="responses", tools=tools)
            for prompt in ("go", "thanks"):
                bot.user(prompt)
                bot.assistant()

        configure(approve=lambda *_: print("asked"))
        parallel(agent, [1], batch=True)
    """
    result = preloaded_project.run(source)
    assert (result.stdout.split(), batches.sizes) == (["clock", "asked", "clock"], [1, 1, 1, 1])
    assert (
        read_transcript_lines(preloaded_project) == [["go", "thanks"]]
        and "failed" not in preloaded_project.get_transcript_path("bot").read_text()
    )


def test_summary_and_react_requests_are_batched(in_process_project, server, batches):
    def run_long_conversation(item):
        bot = Conversation(item, memory=Summary(after_tokens=20, max_tokens=10))
        for n in range(3):
            bot.user(f"{n} " + "word " * 15)
            bot.assistant()
        return len(bot.messages)

    def double(n: int):
        return 2 * n

    assert parallel(run_long_conversation, "a", batch=True) == [6] and len(batches.sizes) > 3
    server.script('Action: double\nAction Input: {"n": 2}', "Final Answer: four")
    assert parallel(
        lambda item: request_item_reply(item, tools=[tool(double)], react=True), "b", batch=True
    ) == ["four"]
    assert get_unbatched_prompts(server) == []


def test_nondeterministic_function_fails_without_further_batches(in_process_project, batches):
    numbers = itertools.count()
    results = parallel(
        lambda item: request_item_reply(item or next(numbers)), ["", "a"], batch=True, errors="return"
    )
    assert "once()" in str(results[0]) and results[1] == "re a" and batches.sizes == [2]


def test_unsupported_batch_options_are_rejected_before_any_request(in_process_project, server, monkeypatch):
    with pytest.raises(ConfigError, match="overwrite=True cannot be used with batch=True"):
        parallel(lambda item: start_conversation(name=item).assistant(overwrite=True), "ab", batch=True)
    with pytest.raises(ConfigError, match="local model has no Batch API"):
        parallel(lambda item: request_item_reply(item, model="local"), "ab", batch=True)
    monkeypatch.setenv("CHATSCRIPT_MODE", "live")
    with pytest.raises(ConfigError, match="cannot be live"):
        parallel(request_item_reply, "ab", batch=True)
    assert server.requests == []


def test_server_without_batch_api_raises_model_error(in_process_project, server):
    with pytest.raises(ModelError, match="has no Batch API"):
        parallel(lambda item: request_item_reply(item, base_url=f"{server.url}/other"), "a", batch=True)
    server.violations.clear()


def test_overwrite_and_redo_resubmit_each_request_once(preloaded_project, server, batches):
    preloaded_project.run(BATCH_SCRIPT)
    server.responder = lambda request: "new"
    assert preloaded_project.run(BATCH_SCRIPT, "--redo", "item/b:2").stdout == "re a two, new, re c two\n"
    assert preloaded_project.run(BATCH_SCRIPT, "--overwrite").stdout == "new, new, new\n"
    assert batches.sizes == [3, 3, 1, 3, 3]


def test_max_requests_counts_batched_requests(preloaded_project, batches):
    assert "max_requests is 4" in preloaded_project.run(BATCH_SCRIPT, "--max-requests", "4", status=3).stderr
    assert preloaded_project.run(BATCH_SCRIPT, "--max-requests", "2").stdout == BATCH_SCRIPT_OUTPUT
    assert batches.sizes == [3, 1, 2]


def test_max_cost_limits_batch_size_by_estimated_cost(preloaded_project, server, batches):
    server.responder = lambda request: Answer("long", usage=(1, 1000))
    request_cost = float(
        preloaded_project.run('b = Conversation("b"); b.user("?"); b.assistant(); print(b.last.cost)').stdout
    )
    source = BATCH_SCRIPT.replace('"abc"', "range(50)")
    assert (
        "max_cost"
        in preloaded_project.run(source, "--max-cost", str(request_cost / 2 * 5.5), status=3).stderr
    )
    assert batches.sizes == [5, 1]


def test_batches_are_split_by_model_endpoint_request_count_and_size(in_process_project, batches, monkeypatch):
    item_options = [{}, {}, {"model": "gpt-6.1-terra"}, {"api": "responses"}]
    assert parallel(lambda n: request_item_reply(n, **item_options[n]), range(4), batch=True) == [
        f"re {n}" for n in range(4)
    ]
    monkeypatch.setattr(batch, "MAX_REQUESTS", 3)
    parallel(request_item_reply, "abcdefg", batch=True)
    monkeypatch.setattr(batch, "MAX_BYTES", 2500)
    results = parallel(
        lambda n: start_conversation("x" * n).assistant(),
        [1000, 1001, 1002, 2500],
        batch=True,
        errors="return",
    )
    assert batches.sizes == [2, 1, 1, 3, 3, 1, 2, 1]
    assert "too large for a batch" in str(results[3])
