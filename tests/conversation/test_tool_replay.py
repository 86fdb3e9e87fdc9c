"""When a tool runs again, and when its result replays."""

import asyncio
from itertools import count

import pytest
from support.api_requests import both_apis, create_conversation
from support.fake import Answer
from support.tool_calls import build_tool_call, create_tool_responder, get_tool_results

from chatscript import Conversation, NotRecorded, configure, tool

pytestmark = pytest.mark.usefixtures("any_model")


def create_counter_tool(**options):
    """Return a tool named `increment` that returns 1, 2, 3 and so on; `replay` defaults to True."""
    numbers = count(1)
    return tool(lambda: next(numbers), name="increment", **{"replay": True} | options)


async def join_chunks(chunks):
    return "".join([chunk async for chunk in chunks])


TURN_RUNNERS = {
    "plain": lambda bot: bot.assistant(),
    "streamed": lambda bot: "".join(bot.stream()),
    "async": lambda bot: asyncio.run(bot.assistant_async()),
    "async stream": lambda bot: asyncio.run(join_chunks(bot.stream_async())),
}


@both_apis
@pytest.mark.parametrize("runner_name", TURN_RUNNERS)
def test_identical_tool_calls_each_run_and_then_replay(in_process_project, server, api, runner_name):
    increment = create_counter_tool()
    two_calls = Answer(calls=[("increment", {})] * 2, reasoning=True)
    server.script(build_tool_call("increment"), two_calls, "done")
    first = create_conversation(tools=[increment], api=api)
    assert TURN_RUNNERS[runner_name](first) == "done" and sorted(get_tool_results(first)) == ["1", "2", "3"]
    for run_turn in TURN_RUNNERS.values():
        bot = create_conversation(tools=[increment], api=api)
        assert run_turn(bot) == "done" and bot.last.replayed and bot.messages == first.messages
    assert (increment(), len(server.requests), server.violations) == (4, 3, [])


@both_apis
def test_extract_and_samples_run_tools_and_replay(in_process_project, server, api):
    increment = create_counter_tool()
    server.script(build_tool_call("increment"), "not JSON", build_tool_call("increment"), '{"n": 2}')
    server.responder = create_tool_responder("increment")
    for _ in range(2):
        bot = create_conversation(tools=[increment], api=api)
        assert bot.extract({"type": "object", "properties": {"n": {"type": "integer"}}}) == {"n": 2}
        bot.user("again")
        assert sorted(bot.samples(2)) == ["got 3", "got 4"]
    assert (len(server.requests), server.violations) == (8, [])


def test_cache_key_includes_tool_name_description_schema_and_choice(in_process_project):
    def look(what: str): ...

    def typed(what: int): ...

    variants = [
        {"tools": [look]},
        {"tools": [tool(look, name="see")]},
        {"tools": [tool(look, description="Look closely.")]},
        {"tools": [tool(typed, name="look")]},
        {"tools": [look], "tool_choice": "none"},
    ]
    replies = [create_conversation(**options).assistant() for options in variants]
    assert len(set(replies)) == len(variants)
    assert [create_conversation(**options).assistant() for options in variants] == replies
    assert (
        create_conversation(tools=[tool(look, timeout=5, confirm=True)], max_steps=3).assistant()
        == replies[0]
    )


def test_tool_runs_on_every_online_call_and_only_new_result_causes_request(in_process_project, server):
    readings = ["b", "a", "a"]
    read = tool(lambda: readings.pop(), name="read")
    server.responder = create_tool_responder("read")
    assert [create_conversation(tools=[read]).assistant() for _ in range(3)] == ["got a", "got a", "got b"]
    assert len(server.requests) == 3


SCRIPT = """
from chatscript import tool

def rate():
    return 2

class Shop:
    def tax(self):
        return 0

    def price(self, n: int):
        print("ran")
        return n * rate() + self.tax()

bot = Conversation("bot", tools=[tool(Shop().price, replay=True)])
bot.user("hi")
print(bot.assistant())
"""


def test_code_change_reruns_tool_and_reverting_it_replays(preloaded_project, server):
    def run_edited_script(old="", new="", *flags):
        """Run `SCRIPT` with `old` replaced by `new`; return the output words and the request count."""
        result = preloaded_project.run(SCRIPT.replace(old, new), *flags)
        assert ("tool run: price" if "ran" in result.stdout else "tool replayed: price") in result.stderr
        return result.stdout.split(), result.requests

    server.responder = create_tool_responder("price", n=3)
    assert run_edited_script() == (["ran", "got", "6"], 2)
    assert run_edited_script("n * rate()", "(n  # each\n * rate())") == (["got", "6"], 0)
    assert run_edited_script("n * rate()", "rate() * n") == (["ran", "got", "6"], 0)
    assert run_edited_script("return 2", "return 5", "--offline") == (["got", "6"], 0)
    assert run_edited_script("return 2", "return 5") == (["ran", "got", "15"], 1)
    assert run_edited_script("return 0", "return 1") == (["ran", "got", "7"], 1)
    assert run_edited_script() == (["got", "6"], 0)


def test_tool_failure_replays_only_offline_or_with_replay_tools_flag(preloaded_project, server):
    source = SCRIPT.replace("return 2", "return int(open('rate').read())")
    server.responder = create_tool_responder("price", n=3)
    first = preloaded_project.run(source)
    assert "tool run, failed" in first.stderr
    assert "in rate\n    return int(open('rate').read())" in first.stderr
    assert "Traceback" not in server.requests[-1].messages[-1][1]
    assert preloaded_project.run(source).requests == 0
    preloaded_project.write("rate", "4")
    for flag in ("--offline", "--replay-tools"):
        replay = preloaded_project.run(source, flag)
        assert "tool replayed, failed" in replay.stderr and replay.stdout.startswith(
            "got Error: FileNotFoundError"
        )
    assert preloaded_project.run(source).stdout == "ran\ngot 12\n"
    assert preloaded_project.run(source).stdout == "got 12\n"


@both_apis
def test_clone_replays_without_slow_imports_and_resume_enables_no_tool(preloaded_project, server, api):
    source = f"""
        import sys, time
        from chatscript import Conversation, tool

        async def now(zone: str = "UTC"):
            return time.time_ns()

        bot = Conversation("bot", tools=[tool(now, replay=True)], api={api!r}, tool_choice="required")
        bot.user("hi")
        print(bot.assistant())
        twin = bot.fork("twin")
        twin.user("and now?")
        print(twin.assistant())
        print("loaded", sys.modules.keys() & {{"pydantic", "asyncio", "openai"}}, file=sys.stderr)
    """
    server.script(Answer(calls=[("now", {})] * 2, reasoning=True))
    server.responder = create_tool_responder("now")
    first, clone = preloaded_project.run(source), preloaded_project.clone()
    replay = clone.run(source)
    assert replay.stdout == first.stdout and "loaded set()" in replay.stderr
    clone.env = preloaded_project.env
    online = clone.run(source)
    assert (online.stdout, online.requests) == (first.stdout, 0) and "loaded set()" in online.stderr

    resumed = preloaded_project.run(
        "bot = Conversation.resume('twin')\nbot.user('more')\nprint(bot.assistant())"
    )
    assert "no tool 'now'" in resumed.stdout and not server.violations
    assert not {"tools", "tool_choice"} & server.requests[-1].body.keys()
    assert [role for role, _ in server.requests[-1].messages].count("tool") == 4


def test_offline_mode_does_not_run_tool_without_recorded_result(in_process_project, server):
    runs = []

    def work():
        runs.append(1)
        raise KeyboardInterrupt

    server.script(build_tool_call("work"))
    with pytest.raises(KeyboardInterrupt):
        create_conversation(tools=[work]).assistant()
    configure(mode="offline")
    with pytest.raises(NotRecorded, match="work has never run"):
        create_conversation(tools=[work]).assistant()
    assert runs == [1]


def test_resumed_conversation_uses_tools_passed_to_resume(preloaded_project, in_process_project, server):
    server.script(build_tool_call("price", n=3), "six")
    preloaded_project.run(SCRIPT)
    server.responder = create_tool_responder("increment")
    bot = Conversation.resume("bot", tools=[create_counter_tool()])
    bot.user("count")
    assert (bot.assistant(), get_tool_results(bot)) == ("got 1", ["6", "1"])
