"""`parallel(executor=)` on pools of threads and processes."""

import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.conversations import read_transcript_lines, wait_until
from support.executors import (
    SCRIPT_PREAMBLE,
    TWO_TURN_WORKER,
    build_executor_script,
    read_stored_files,
    start_script,
)
from support.fake import Answer, Failure
from support.project import Project
from support.redis_server import RedisServer

from chatscript import ConfigError, parallel

ALL_FEATURES_BODY = """
def double(n: int) -> int:
    "Twice n."
    return 2 * n

def work(i):
    open(f"note{i}.txt", "w").write(f"note {i}")
    bot = Conversation(f"item/{i}", tools=[double], reasoning_effort="none", memory=Window(4))
    bot.user(f"a{i}", attach=[f"note{i}.txt"])
    bot.assistant()
    fork = bot.fork("forks")
    fork.user("scripted")
    fork.assistant(f"by hand {i}")
    fork.user(once(f"value/{i}", lambda: f"v{i}"))
    (file := output(f"{i}.txt")).write_text(fork.assistant())
    return ask("common", "same"), file, ask("many", f"c{i}")
"""


def get_summary_lines(run):
    """Return the last two lines of `run.stderr`, which hold the item and turn totals."""
    return run.stderr.splitlines()[-2:]


def respond_deterministically(request):
    """Return a reply that depends only on the content of `request`, not on its number."""
    if request.prompt.startswith("a") and "tools" in request.body and request.messages[-1][0] == "user":
        return Answer(calls=[("double", {"n": 2})])
    return f"to {request.prompt}"


@pytest.fixture
def pool_project(preloaded_project, server):
    """A project whose scripts use a forking process pool as their executor."""
    server.responder = lambda request: f"to {request.prompt}"
    preloaded_project.env["EXECUTOR"] = "fork"
    return preloaded_project


@pytest.mark.parametrize("executor_kind", ["threads", "fork", "spawn"])
def test_executor_writes_same_files_as_default_threads_and_rerun_makes_no_request(
    pool_project, preload_project, server, executor_kind
):
    server.responder, pool_project.env["EXECUTOR"] = respond_deterministically, executor_kind
    reference_project = preload_project(Project(pool_project.path.with_name("plain"), server))
    source = build_executor_script(ALL_FEATURES_BODY, 3, "workers=1")
    expected = reference_project.run(source)
    server.requests.clear()  # tool call IDs are derived from the request count
    run = pool_project.run(source)
    assert run.stdout == expected.stdout.replace("plain", "project")
    assert (run.requests, get_summary_lines(run)) == (expected.requests, get_summary_lines(expected))
    assert read_stored_files(pool_project) == read_stored_files(reference_project)
    replay = pool_project.run(source)
    assert (replay.stdout, get_summary_lines(replay), replay.requests) == (
        run.stdout,
        get_summary_lines(reference_project.run(source)),
        0,
    )
    assert pool_project.clone().run(source, env={"EXECUTOR": executor_kind}).requests == 0


def test_edited_script_requests_only_changed_turns_and_drops_old_lines(pool_project):
    body = "def work(i): return ask(f'x/{i}', 'old'), ask(f'y/{i}', 'a', overwrite=True), ask(f'z/{i}', 'b')"
    assert pool_project.run(build_executor_script(body)).requests == 12
    for file in pool_project.conversations.glob(".cache/cache.db*"):
        file.unlink()
    edited = pool_project.run(build_executor_script(body.replace("old", "new")))
    assert edited.requests == 8 and "4 turns replayed, 8 asked" in edited.stderr
    assert read_transcript_lines(pool_project, name="x/0") == [["new"]]


def test_modes_and_redo_apply_on_workers(pool_project):
    source = build_executor_script(TWO_TURN_WORKER)
    assert pool_project.run(source, "--offline", status=3).requests == 0
    assert (pool_project.run(source, "--live").requests, read_stored_files(pool_project)) == (8, {})
    pool_project.run(source)
    assert pool_project.run(source, "--overwrite", "--max-requests", "8").requests == 8
    redone = pool_project.run(source, "--redo", "item/1:2")
    assert redone.requests == 1 and "never reached" not in redone.stderr


def test_items_racing_for_one_cache_key_get_same_take(pool_project, server):
    server.responder = lambda request: Answer(f"reply {request.number}", delay=0.1)
    source = build_executor_script(
        "def work(i): return ask('first', 'a') + ask(f'{i}', 'b') + ask('late', 'c', f'd{i}')", 6
    )
    run = pool_project.run(source)
    assert Counter(request.prompt for request in server.requests)["a"] == 1
    assert len({line[0] for line in read_transcript_lines(pool_project, "assistant", "late")}) == 1
    assert pool_project.run(source)[1::2] == (run.stdout, 0)


def test_budgets_apply_across_all_workers(pool_project, server):
    source = build_executor_script(TWO_TURN_WORKER, 8, "workers=3")
    assert pool_project.run(source, "--max-requests", "7", status=3).requests == 7
    assert pool_project.run(source, "--max-requests", "9").requests == 9

    server.responder = lambda request: Answer("dear", usage=(0, 100_000))  # $1
    cost_flags = ("--model", "gpt-4o", "--max-cost", "5")
    body = "import chatscript.core.settings as s; s.Settings.is_openai = True\n" + TWO_TURN_WORKER
    stopped = pool_project.run(
        build_executor_script(body, 8, "workers=3"), *cost_flags, env={"CHATSCRIPT_API": "chat"}, status=3
    )
    assert 5 <= stopped.requests <= 5 + 2 and f"spent ${stopped.requests}.00" in stopped.stderr


def test_rate_limit_is_divided_among_workers(pool_project):
    source = build_executor_script(TWO_TURN_WORKER, 4, "workers=2").replace(
        "print(", "start = time.time(); print("
    )
    run = pool_project.run(f"import time\n{source}        print(time.time() - start)", "--rpm", "240")
    assert float(run.stdout.split()[-1]) >= 7 * 60 / 240 - 0.3


def test_item_failures_are_isolated_and_keep_recorded_turns(pool_project, server):
    body = """
def work(i):
    ask(f'item/{i}', f'a{i}')
    return [lambda: 1, 1, 1, 1][i] if i != 1 else 1 / 0
"""
    server.responder = lambda request: Failure(400, "no good") if request.prompt == "a2" else "fine"
    run = pool_project.run(build_executor_script(body, 4, "errors='return'"))
    assert (
        "cannot send its result back" in run.stdout
        and "ZeroDivisionError" in run.stdout
        and "no good" in run.stdout
    )
    assert "3 failed" in run.stderr
    assert pool_project.run(build_executor_script(body), status=1).requests == 1


def test_invalid_api_key_stops_all_items(pool_project, server):
    server.responder = lambda request: Failure(401, "bad key")
    assert (
        pool_project.run(
            build_executor_script(TWO_TURN_WORKER, 50, "workers=2, errors='return'"), status=1
        ).requests
        <= 2
    )


def test_item_that_needs_conversations_directory_finishes_on_driver(pool_project):
    pool_project.run(build_executor_script(TWO_TURN_WORKER, 1))
    body = """
def work(i):
    ask(f'new/{i}', 'a', overwrite=True)
    return len(Conversation.resume('item/0').messages)
"""
    run = pool_project.run(build_executor_script(body, 2))
    assert (run.stdout, run.requests) == ("[4, 4]\n", 2) and "not on the workers" in run.stderr


def test_worker_replays_takes_recorded_by_driver_during_run(pool_project, server):
    body = """
def work(i):
    if i == 1:
        Conversation.resume('item/0')
    return i and ask('common', 'same'), ask(f'item/{i}', f'a{i}')
"""
    pool_project.run(build_executor_script(body, 3, "workers=1"))
    assert [request.prompt for request in server.requests] == ["a0", "same", "a1", "a2"]


def test_thread_started_by_item_cannot_bypass_budget(pool_project):
    body = """
def work(i):
    ask(f'item/{i}', 'a')
    return ThreadPoolExecutor().submit(ask, f'thread/{i}', 'b').result()
"""
    run = pool_project.run(build_executor_script(body, 2), status=1)
    assert run.requests == 2 and "copy_context" in run.stderr


def test_executor_supports_async_functions_conversation_items_and_media(pool_project):
    body = """
import asyncio
open("note.txt", "w").write("a note")
base = Conversation("base")
base.user("read", attach=["note.txt"])

async def work(bot):
    bot.user("go")
    other = bot.fork(bot.name + "/other")
    await asyncio.gather(bot.assistant_async(), other.assistant_async())
    return bot, image(bot.name)[0], embed([bot.name, "both"])

with executor() as pool:
    results = parallel(work, [base.fork(f"f{i}") for i in range(2)], executor=pool)
for bot, picture, vectors in results:
    bot.user("more")
    print(bot.assistant(), len(bot.messages), picture.is_file(), len(vectors))
"""
    run = pool_project.run(SCRIPT_PREAMBLE + body, "--max-requests", "10")
    assert run.stdout == "to more 5 True 2\n" * 2
    assert pool_project.clone().run(SCRIPT_PREAMBLE + body).stdout == run.stdout


def test_broken_pool_stops_run_and_keeps_finished_items(pool_project):
    body = "def work(i): return ask(f'item/{i}', 'a'), i == 2 and os.environ.get('DIE') and os._exit(1)"
    broken = pool_project.run(build_executor_script(body, 4, "workers=1"), env={"DIE": "1"}, status=2)
    assert broken.requests == 3 and "Every finished item is kept" in broken.stderr
    assert pool_project.run(build_executor_script(body)).requests == 2


def test_unpicklable_function_uses_no_budget(pool_project):
    failed = pool_project.run(
        build_executor_script("work = lambda i: ask(f'{i}', 'a')"), "--max-requests", "1", status=1
    )
    assert "4 of 4 items failed" in failed.stderr and "pickle" in failed.stderr


def test_shared_cache_outage_stops_workers_and_keeps_received_replies(pool_project, server, tmp_path):
    with RedisServer(tmp_path / "redis") as redis_server:
        server.script("a", "b", lambda request: redis_server.stop() or "in hand")
        source = build_executor_script(TWO_TURN_WORKER, 4, "workers=1")
        assert pool_project.run(source, env={"CHATSCRIPT_CACHE": redis_server.url}, status=2).requests == 3
    assert pool_project.run(source).requests == 5


def test_ctrl_c_keeps_finished_turns_and_starts_no_new_requests(pool_project, server):
    gate = threading.Event()
    server.responder = lambda request: Answer("r", gate=gate if request.prompt.startswith("b") else None)
    with start_script(pool_project, build_executor_script(TWO_TURN_WORKER, 8)) as process:
        wait_until(lambda: len(server.requests) == 4)
        os.killpg(process.pid, signal.SIGINT)
        process.communicate()
    assert (process.returncode, len(server.requests)) == (130, 4)
    gate.set()
    assert pool_project.run(build_executor_script(TWO_TURN_WORKER, 8)).requests == 14


def test_invalid_executor_arguments_raise_config_error():
    with pytest.raises(ConfigError, match="get_executor"):
        parallel(str, [1], executor="dask")
    with ThreadPoolExecutor() as thread_pool, pytest.raises(ConfigError, match="takes no executor"):
        parallel(str, [1], executor=thread_pool, batch=True)
