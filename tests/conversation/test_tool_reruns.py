"""Online, tools run and the model replays. Offline, each call gets the result that it recorded."""

import re
import sqlite3
import threading

import pytest
from support.api_requests import create_conversation
from support.fake import Answer
from support.tool_calls import build_tool_call, create_tool_responder, get_tool_results

from chatscript import ConfigError, ModelError, configure, tool

pytestmark = pytest.mark.usefixtures("any_model")

BANK_TEMPLATE = """
import asyncio, multiprocessing, sys, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from chatscript import Conversation, parallel, tool

CUSTOMERS = ["alice", "bob", "alice", "carol"]

def get_balance(account):
    sys.stderr.write("ran\\n")
    return f"balance of {account['name']}"

class Bank:
    def __init__(self, account):
        self.account = account

    def get_balance(self):
        return get_balance(self.account)

BINDERS = {
    "partial": lambda account: partial(get_balance, account),
    "closure": lambda account: lambda: get_balance(account),
    "method": lambda account: Bank(account).get_balance,
}

def create_conversation(name):
    balance = tool(BINDERS[BINDER]({"name": name}), name="get_balance", replay=REPLAY)
    bot = Conversation("support", tools=[balance])
    bot.user("What is my balance?")
    return bot

def ask(name):
    time.sleep(0.05 * (name == "alice"))  # the first item is not the first to arrive
    return create_conversation(name).assistant()

async def ask_concurrently():
    return await asyncio.gather(*(create_conversation(name).assistant_async() for name in CUSTOMERS))

if __name__ == "__main__":
    print(*LOOP, sep="\\n")
"""
ORDERED_LOOPS = {
    "sequential": "map(ask, CUSTOMERS)",
    "parallel": "parallel(ask, CUSTOMERS)",
    "executor": "parallel(ask, CUSTOMERS, executor=ProcessPoolExecutor(2))",
    "batch": "parallel(ask, CUSTOMERS, batch=True)",
}
UNORDERED_LOOPS = {
    "threads": "ThreadPoolExecutor(4).map(ask, CUSTOMERS)",
    "asyncio": "asyncio.run(ask_concurrently())",
    "processes": "multiprocessing.Pool(2, maxtasksperchild=1).map(ask, CUSTOMERS, 1)",
}
EXPECTED_BALANCES = "".join(f"got balance of {name}\n" for name in ("alice", "bob", "alice", "carol"))


def build_bank_script(loop, binder="partial", replay=False):
    """Return `BANK_TEMPLATE` with expression `loop`, the `BINDERS` key `binder` and option `replay`."""
    return (
        BANK_TEMPLATE.replace("LOOP", loop).replace("BINDER]", f"{binder!r}]").replace("REPLAY", str(replay))
    )


@pytest.mark.parametrize("replay", [False, True], ids=["run", "replay"])
@pytest.mark.parametrize(
    ("loop", "binder"),
    [("sequential", "closure"), ("sequential", "method"), *((loop, "partial") for loop in ORDERED_LOOPS)],
)
def test_each_bound_tool_gets_its_own_result_in_reruns_and_clone(project, server, loop, binder, replay):
    server.responder = create_tool_responder("get_balance")
    source = build_bank_script(ORDERED_LOOPS[loop], binder, replay)
    first = project.run(source)
    assert (first.stdout, first.stderr.count("ran\n")) == (EXPECTED_BALANCES, 4)
    transcript = project.get_transcript_path("support").read_text()
    second = project.run(source)
    assert (second.stdout, second.requests, second.stderr.count("ran\n")) == (
        EXPECTED_BALANCES,
        0,
        0 if replay else 4,
    )
    assert project.get_transcript_path("support").read_text() == transcript
    offline = project.clone().run(source)
    assert (offline.stdout, offline.stderr.count("ran\n")) == (EXPECTED_BALANCES, 0)
    assert "4 tool results replayed" in offline.stderr


@pytest.mark.parametrize("loop", UNORDERED_LOOPS)
def test_offline_run_stops_when_result_order_is_ambiguous(project, server, loop):
    server.responder = create_tool_responder("get_balance")
    source = build_bank_script(UNORDERED_LOOPS[loop])
    assert project.run(source).stdout == EXPECTED_BALANCES
    clone = project.clone()
    stopped = clone.run(source, status=3)
    assert stopped.stdout == ""
    assert "3 different results" in stopped.stderr
    assert clone.run(source, "--run-tools").stdout == EXPECTED_BALANCES


def test_reordered_tool_results_are_saved(preloaded_project, server):
    server.responder = create_tool_responder("get_balance")
    preloaded_project.run(build_bank_script("map(ask, ['alice', 'bob'])"))
    source = build_bank_script("map(ask, ['bob', 'alice'])")
    assert preloaded_project.run(source).requests == 0
    assert preloaded_project.clone().run(source).stdout == "got balance of bob\ngot balance of alice\n"
    source = build_bank_script("map(ask, ['alice'])")
    assert preloaded_project.run(source).requests == 0
    assert "visits" not in preloaded_project.get_transcript_path("support").read_text()
    assert preloaded_project.clone().run(source).stdout == "got balance of alice\n"


def test_replayable_tool_runs_again_for_different_bound_string(preloaded_project, server):
    server.responder = create_tool_responder("get_balance")
    source = """
        import sys
        from chatscript import tool
        def bind(name):
            return tool(lambda: print("ran") or name, name="get_balance", replay=True)
        bot = Conversation("support", tools=[bind(sys.argv[1])])
        bot.user("Balance?")
        print(bot.assistant())
    """
    outputs = [preloaded_project.run(source, name).stdout for name in ("alice", "bob", "alice")]
    assert outputs == ["ran\ngot alice\n", "ran\ngot bob\n", "got alice\n"]


NUMBERED_BANK_SCRIPT = """
import sys
from chatscript import tool
def bind(account):
    return tool(lambda: f"balance of {account}", name="get_balance", replay=True)
for account in map(int, sys.argv[1:]):
    bot = Conversation("support", tools=[bind(account)])
    bot.user("Balance?")
    print(bot.assistant())
"""


def test_bound_numbers_identify_a_result_when_the_order_changes(preloaded_project, server):
    def get_accounts(project, *accounts):
        return re.findall(r"\d", project.run(NUMBERED_BANK_SCRIPT, *accounts).stdout)

    server.responder = create_tool_responder("get_balance")
    assert get_accounts(preloaded_project, "1", "2") == ["1", "2"]
    clone = preloaded_project.clone()
    assert get_accounts(clone, "2") == ["2"]
    assert get_accounts(clone, "2", "1") == ["2", "1"]
    assert "2 different results" in clone.run(NUMBERED_BANK_SCRIPT, "3", status=3).stderr
    assert get_accounts(preloaded_project, "3", "1", "2") == ["3", "1", "2"]


def test_a_tool_that_modifies_its_bound_number_replays_in_order(preloaded_project, server):
    server.responder = create_tool_responder("increment")
    source = """
        class Counter:
            count = 0
            def increment(self):
                self.count += 1
                return self.count
        counter = Counter()
        counter.count = 0
        for _ in range(3):
            bot = Conversation("bot", tools=[counter.increment])
            bot.user("Count.")
            print(bot.assistant())
    """
    assert preloaded_project.run(source).stdout == "got 1\ngot 2\ngot 3\n"
    assert preloaded_project.clone().run(source).stdout == "got 1\ngot 2\ngot 3\n"


AGENT_SCRIPT = """
import re, time
from pathlib import Path
from chatscript import tool

def write_fix():
    Path("code.txt").write_text("fixed")
    return "written"

def run_check():
    return "PASS" if Path("code.txt").read_text() == "fixed" else "FAIL"

bot = Conversation("agent", tools=[write_fix, run_check])
bot.user("Fix it.")
print(bot.assistant())
"""
TIMED_AGENT_SCRIPT = AGENT_SCRIPT.replace('"PASS" if', 'f"PASS in {time.time_ns()} ns" if')


@pytest.fixture
def agent_project(preloaded_project, server):
    """A project whose server calls `write_fix`, then `run_check`, then replies with the last result."""

    def respond_as_agent(request):
        tool_results = [text for role, text in request.messages if role == "tool"]
        if len(tool_results) == 2:
            return f"{tool_results[-1]} (request {request.number})"
        return build_tool_call("run_check" if tool_results else "write_fix")

    server.responder = respond_as_agent
    return preloaded_project


def test_agent_rerun_repeats_side_effects_without_requests(agent_project):
    first = agent_project.run(AGENT_SCRIPT)
    transcript = agent_project.get_transcript_path("agent").read_text()
    for source in (AGENT_SCRIPT, AGENT_SCRIPT.replace("read_text()", "read_text().strip()")):
        code_file = agent_project.write("code.txt", "broken")
        rerun = agent_project.run(source)
        assert (rerun.stdout, rerun.requests, code_file.read_text()) == (first.stdout, 0, "fixed")
    assert agent_project.get_transcript_path("agent").read_text() == transcript
    assert re.findall(r"(\S+) tool run", rerun.stderr) == ["agent:1.2", "agent:1.4"]


def test_offline_run_tools_fails_with_diff_of_changed_result(agent_project):
    first, clone = agent_project.run(AGENT_SCRIPT), agent_project.clone()
    code_file = clone.write("code.txt", "broken")
    assert (clone.run(AGENT_SCRIPT).stdout, code_file.read_text()) == (first.stdout, "broken")
    assert clone.run(AGENT_SCRIPT, env={"CHATSCRIPT_RUN_TOOLS": "1"}).stdout == first.stdout
    assert code_file.read_text() == "fixed"
    failed = clone.run(
        AGENT_SCRIPT.replace('write_text("fixed")', 'write_text("typo")'), "--run-tools", status=3
    )
    assert "agent:1.4" in failed.stderr
    assert "[-PASS-]{+FAIL+}" in failed.stderr


def test_changed_tool_result_is_reported_and_normalize_avoids_request(agent_project, server):
    agent_project.run(TIMED_AGENT_SCRIPT)
    changed = agent_project.run(TIMED_AGENT_SCRIPT)
    assert changed.requests == 1
    assert re.search(
        r"agent:1\.5 .*result of tool 'run_check' changed: PASS in \[-\d+-\]\{\+\d+", changed.stderr
    )
    assert "replay=True" in changed.stderr
    assert "normalize=" in changed.stderr
    source = TIMED_AGENT_SCRIPT.replace(
        "run_check])", r"tool(run_check, normalize=lambda text: re.sub(r'\d', '', text))])"
    )
    normalized = agent_project.run(source)
    assert (normalized.stdout, normalized.requests) == (changed.stdout, 0)
    assert agent_project.clone().run(source, "--run-tools").stdout == changed.stdout
    recorded_result = server.requests[-1].messages[-1][1]
    agent_project.run(source, "--redo", "agent:1.5")
    sent_result = server.requests[-1].messages[-1][1]
    assert re.fullmatch(r"PASS in \d+ ns", sent_result)
    assert sent_result != recorded_result


def test_step_references_work_in_redo_takes_show_and_pick(agent_project):
    first = agent_project.run(AGENT_SCRIPT)
    redone = agent_project.run(AGENT_SCRIPT, "--redo", "agent:1.5")
    assert (redone.requests, redone.stdout) == (1, "PASS (request 4)\n")
    assert "agent:1.5 has 2 takes" in agent_project.chatscript("takes", "agent:1").stdout
    assert "agent:1.3 has 1 take" in agent_project.chatscript("takes", "agent:1.3").stdout
    assert "written" not in agent_project.chatscript("show", "agent:1.4").stdout
    assert "steps 1 to 5" in agent_project.chatscript("takes", "agent:1.6", status=2).stderr
    agent_project.chatscript("pick", "agent:1.5", "1")
    assert agent_project.clone().run(AGENT_SCRIPT).stdout == first.stdout


def test_confirmation_is_asked_each_time_a_tool_runs(in_process_project, server):
    approval_requests = []
    configure(approve=lambda name, arguments: approval_requests.append(name) or True)
    server.responder = create_tool_responder("delete")
    for _ in range(2):
        create_conversation(tools=[tool(lambda: "deleted", name="delete", confirm=True)]).assistant()
    assert (approval_requests, len(server.requests)) == (["delete", "delete"], 2)


@pytest.mark.parametrize("streamed", [False, True])
def test_calls_run_in_order_on_the_calling_thread(in_process_project, server, streamed):
    database = sqlite3.connect(":memory:")
    query = tool(lambda number: database.execute("SELECT ? * 2", [number]).fetchone()[0], name="query")
    server.script(Answer(calls=[("query", {"number": 1}), ("query", {"number": 2})]), "done")
    bot = create_conversation(tools=[query])
    assert ("".join(bot.stream()) if streamed else bot.assistant()) == "done"
    assert get_tool_results(bot) == ["2", "4"]
    database.close()


def test_concurrent_tools_run_together(in_process_project, server):
    barrier = threading.Barrier(2, timeout=10)
    server.script(Answer(calls=[("meet", {})] * 2), "done")
    bot = create_conversation(tools=[tool(lambda: barrier.wait(), name="meet", concurrent=True)])
    bot.assistant()
    assert sorted(get_tool_results(bot)) == ["0", "1"]


def test_function_schema_dict_is_rejected_as_tool(in_process_project, server):
    with pytest.raises(ConfigError, match="Pass the Python function"):
        create_conversation(tools=[{"type": "function", "function": {"name": "get_weather"}}])
    assert server.requests == []


FAILING_SCRIPT = """
from chatscript import ModelError
for name in ("misfit", "refused", "blank", "fine"):
    bot = Conversation(name)
    bot.user(name)
    try:
        print(bot.extract(int))
    except ModelError:
        print("failed")
"""


def test_recorded_failures_replay_without_requests_until_retry_failed(preloaded_project, server):
    replies = {"refused": Answer("No.", finish="refusal"), "blank": Answer(""), "fine": '{"value": 1}'}
    server.responder = lambda request: replies.get(request.messages[0][1], "not JSON")
    first = preloaded_project.run(FAILING_SCRIPT)
    assert (first.stdout, first.requests) == ("failed\nfailed\nfailed\n1\n", 6)
    server.responder = lambda request: '{"value": 2}'
    rerun = preloaded_project.run(FAILING_SCRIPT)
    assert (rerun.stdout, rerun.requests) == (first.stdout, 0)
    retried = preloaded_project.run(FAILING_SCRIPT, "--retry-failed")
    assert (retried.stdout, retried.requests) == ("2\n2\n2\n1\n", 3)
    assert preloaded_project.clone().run(FAILING_SCRIPT).stdout == retried.stdout


def test_retry_failed_does_not_retry_failure_from_same_run(in_process_project, server):
    configure(retry_failed=True)
    server.responder = lambda request: Answer("No.", finish="refusal")
    for _ in range(2):
        with pytest.raises(ModelError, match="refused"):
            create_conversation().assistant()
    assert len(server.requests) == 1


def test_run_reports_truncated_reply_and_suggests_samples(preloaded_project, server):
    server.responder = lambda request: Answer("cut", finish="length", usage=(10, 5))
    source = (
        "for text in TEXTS:\n    bot = Conversation('vote', max_tokens=5)\n    bot.user('a'); bot.assistant()"
    )
    repeated = preloaded_project.run(source.replace("TEXTS", "range(5)"))
    assert "cut at max_tokens" in repeated.stderr
    assert "samples(5)" in repeated.stderr
    branching = preloaded_project.run(source.replace("TEXTS", "'xy'") + "; bot.user(text); bot.assistant()")
    assert "samples(" not in branching.stderr


def test_last_reasoning_is_recorded_and_replays(in_process_project, server):
    server.script("<think>a draft</think>the answer")
    for _ in range(2):
        bot = create_conversation()
        assert (bot.assistant(), bot.last.reasoning) == ("the answer", "a draft")
    assert len(server.requests) == 1
