"""One budget for a run's concurrent requests, child processes and executor workers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.conversations import start_conversation, wait_until
from support.executors import SCRIPT_PREAMBLE, TWO_TURN_WORKER, build_executor_script
from support.fake import Answer, Failure

from chatscript import BudgetExceeded, ConfigError, ModelError, configure, embed

ONE_CENT_USAGE = (0, 20_000)  # at the default model's prices
CONCURRENT_SCRIPTS = {
    "threads": """
with ThreadPoolExecutor(200) as pool:
    for index in range(200):
        pool.submit(ask, f"item/{index}", "a")
""",
    "asyncio": """
import asyncio
async def main():
    bots = [Conversation(f"item/{index}") for index in range(200)]
    await asyncio.gather(*(bot.user("a") or bot.assistant_async() for bot in bots), return_exceptions=True)
asyncio.run(main())
""",
}
CHILD_SCRIPT = f"""{SCRIPT_PREAMBLE}
import subprocess

def work(name):
    try:
        for index in range(4):
            ask(f"{{name}}/{{index}}", "a")
    except BudgetExceeded:
        pass

if __name__ == "__main__" and sys.argv[1] == "child":
    work(sys.argv[2])
elif __name__ == "__main__":
    ask("parent", "a")
    if sys.argv[1] == "subprocess":
        for child in [subprocess.Popen([sys.executable, __file__, "child", name]) for name in "xy"]:
            child.wait()
    elif sys.argv[1] == "os.fork":
        for name in "xy":
            if not os.fork():
                work(name)
                os._exit(0)
        os.wait(), os.wait()
    else:
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            pool.map(work, "xy")
"""


@pytest.mark.parametrize("kind", CONCURRENT_SCRIPTS)
def test_200_concurrent_requests_stop_within_one_request_of_max_cost(preloaded_project, server, kind):
    server.responder = lambda _: Answer("ok", usage=ONE_CENT_USAGE, delay=0.2)
    run = preloaded_project.run(SCRIPT_PREAMBLE + CONCURRENT_SCRIPTS[kind], "--max-cost=0.055", status=3)
    assert run.requests == 6 and server.peak_in_flight > 1


def test_requests_far_under_max_cost_all_start_at_once(in_process_project, server):
    gate = threading.Event()
    server.responder = lambda _: Answer("ok", gate=gate)
    configure(max_cost=1)
    with ThreadPoolExecutor(32) as pool:
        futures = [pool.submit(start_conversation(str(index)).assistant) for index in range(32)]
        try:
            wait_until(lambda: len(server.requests) == 32)
        finally:
            gate.set()
    assert [future.result() for future in futures] == ["ok"] * 32


def test_request_waits_for_open_reservations_instead_of_failing(in_process_project, server):
    server.script(Failure(400, "bad"))
    server.responder = lambda _: Answer("ok", delay=0.05)
    configure(max_cost=0.005)  # less than one reservation
    with ThreadPoolExecutor(20) as pool:
        futures = [pool.submit(start_conversation(str(index)).assistant) for index in range(20)]
    assert [type(future.exception()) for future in futures if future.exception()] == [ModelError]


def test_long_prompts_reserve_their_input_cost(in_process_project, server):
    server.responder = lambda _: Answer("ok", usage=(100_000, 1), delay=0.1)  # one cent
    configure(max_cost=0.025)
    with ThreadPoolExecutor(8) as pool:
        for index in range(8):
            pool.submit(start_conversation(str(index) * 400_000, max_tokens=16, api="responses").assistant)
    assert len(server.requests) == 3


def test_embedding_reservations_are_settled(in_process_project, server):
    configure(max_cost=0.001)
    for index in range(5):
        embed(f"text {index}")
    assert len(server.requests) == 5


@pytest.mark.parametrize("failure", ["timeout", "broken stream"])
def test_request_without_usage_counts_at_its_reservation(in_process_project, server, failure):
    server.responder = lambda _: Answer("late", delay=30) if failure == "timeout" else Answer("cut", cut=True)
    configure(max_cost=0.02)
    for expected_error in (ModelError, ModelError, BudgetExceeded):
        with pytest.raises(expected_error):
            list(start_conversation(timeout=0.3).stream())


@pytest.mark.parametrize(
    ("method", "flag"),
    [
        ("os.fork", "--max-cost=0.035"),
        ("subprocess", "--max-cost=0.035"),
        ("forkserver", "--max-requests=4"),
    ],
)
def test_child_processes_share_the_budget(preloaded_project, server, tmp_path, method, flag):
    server.responder = lambda _: Answer("ok", usage=ONE_CENT_USAGE)
    (temporary_directory := tmp_path / "t").mkdir()
    env = {"TMPDIR": str(temporary_directory)} if method != "forkserver" else {}  # its socket path is limited
    run = preloaded_project.run(CHILD_SCRIPT, flag, method, env=env, status=3)
    assert run.requests == 4 and "The next request was not made" in run.stderr
    assert not list(temporary_directory.iterdir())


def test_child_limit_applies_to_that_child_alone(preloaded_project):
    source = f"""{SCRIPT_PREAMBLE}
ask("parent", "a", "b")
if not os.fork():
    configure(max_requests=1)
    try:
        ask("child", "a", "b")
    finally:
        os._exit(0)
os.wait()
ask("parent", "c")
"""
    assert preloaded_project.run(source, "--max-requests=9").requests == 4


def test_reservation_of_killed_child_counts_as_spent(preloaded_project, server):
    source = f"""{SCRIPT_PREAMBLE}
import time
if not (child_pid := os.fork()):
    ask("child", "a")
while not os.path.exists("requested"):
    time.sleep(0.01)
os.kill(child_pid, 9)
ask("parent", "a")
"""
    server.script(lambda _: preloaded_project.write("requested", "") and Answer("late", delay=30))
    run = preloaded_project.run(source, "--max-cost=0.01", status=3)
    assert run.requests == 1 and "$0.0125 was spent" in run.stderr


def test_executor_stops_within_one_request_of_max_cost(preloaded_project, server):
    server.responder = lambda _: Answer("ok", usage=ONE_CENT_USAGE, delay=0.1)
    source = build_executor_script(TWO_TURN_WORKER, 8, "workers=8")
    assert preloaded_project.run(source, "--max-cost=0.025", env={"EXECUTOR": "fork"}, status=3).requests == 3


def test_unusable_budget_file_stops_the_next_request_and_keeps_the_reply(
    in_process_project, server, monkeypatch, tmp_path
):
    (temporary_directory := tmp_path / "t").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    configure(max_cost=1)
    server.script(lambda _: temporary_directory.rename(tmp_path / "moved") and "paid")
    assert start_conversation("a").assistant() == "paid"
    with pytest.raises(ConfigError, match="TMPDIR"):
        start_conversation("b").assistant()
    assert len(server.requests) == 1


def test_budget_file_is_removed_after_the_limit_is_unset(preloaded_project, tmp_path):
    (temporary_directory := tmp_path / "t").mkdir()
    source = f"{SCRIPT_PREAMBLE}configure(max_requests=1); ask('bot', 'a'); configure(max_requests=None)"
    preloaded_project.run(source, env={"TMPDIR": str(temporary_directory)})
    assert not list(temporary_directory.iterdir())
