"""Threads, asyncio tasks and processes that share a conversations directory."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.conversations import build_chat_script, read_transcript_lines, start_conversation, wait_until
from support.fake import Answer, Failure
from support.processes import run_concurrently

from chatscript import ConfigError, ModelError


def test_sync_async_and_streamed_turns_share_one_take_inside_running_loop(in_process_project):
    async def main():
        streamed = "".join([chunk async for chunk in start_conversation().stream_async()])
        return {
            streamed,
            await start_conversation().assistant_async(),
            start_conversation().assistant(),
            "".join(start_conversation().stream()),
        }

    async def ask_synchronously():
        return start_conversation("new").assistant()

    assert asyncio.run(main()) == {"reply 1 to hi"}
    assert asyncio.run(ask_synchronously()) == "reply 2 to new"


def test_cancelled_turn_still_records_reply(in_process_project, server):
    server.script(Answer("paid", gate=(gate := threading.Event())))
    bot = start_conversation()

    async def main():
        task = asyncio.create_task(bot.assistant_async())
        await asyncio.to_thread(wait_until, lambda: server.requests)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    gate.set()
    assert len(bot.messages) == 1
    assert (bot.assistant(), len(server.requests)) == ("paid", 1)


def test_abandoned_stream_leaves_history_unchanged_and_records_no_partial_reply(in_process_project, server):
    server.script(Answer("a whole reply", pause=0.03), "a whole reply")
    bot = start_conversation()
    for _ in bot.stream():
        break
    assert len(bot.messages) == 1
    assert bot.assistant() == "a whole reply"


def test_concurrent_turns_on_one_conversation_are_rejected(in_process_project):
    bot = start_conversation()

    async def main():
        return await asyncio.gather(bot.assistant_async(), bot.assistant_async(), return_exceptions=True)

    assert {type(result) for result in asyncio.run(main())} == {str, ConfigError}
    assert len(bot.messages) == 2


def answer_on_threads(bots):
    """Call `assistant()` on each of `bots` in its own thread, and return the replies."""
    with ThreadPoolExecutor(len(bots)) as pool:
        return list(pool.map(lambda bot: bot.assistant(), bots))


def answer_on_tasks(bots):
    """Await `assistant_async()` on all `bots` concurrently, and return the replies."""

    async def main():
        return await asyncio.gather(*(bot.assistant_async() for bot in bots))

    return asyncio.run(main())


@pytest.mark.parametrize("answer_concurrently", [answer_on_threads, answer_on_tasks])
def test_identical_cache_misses_share_one_request(in_process_project, server, answer_concurrently):
    server.script(Answer("shared", delay=0.3))
    bots = [start_conversation() for _ in range(64)]
    assert answer_concurrently(bots) == ["shared"] * 64
    assert len(server.requests) == sum(not bot.last.replayed for bot in bots) == 1


def test_failed_shared_request_releases_all_waiters(in_process_project, server):
    server.responder = lambda request: Failure(400, "no good")
    with pytest.raises(ModelError, match="no good"):
        answer_on_threads([start_conversation() for _ in range(16)])
    server.script("fine")
    assert start_conversation().assistant() == "fine"


def test_racing_processes_without_lease_file_use_first_take_and_store_both(project, server):
    (project.conversations / ".cache/leases").mkdir(parents=True)
    barrier = threading.Barrier(2, timeout=60)
    server.responder = lambda request: f"take {barrier.wait()}"
    first, second = run_concurrently(project, build_chat_script("a"), "1", "2")
    assert first == second == project.clone().run(build_chat_script("a")).stdout
    database_bytes = b"".join(file.read_bytes() for file in project.conversations.glob(".cache/cache.db*"))
    assert b"take 0" in database_bytes and b"take 1" in database_bytes


@pytest.mark.slow
def test_stream_that_loses_race_keeps_streamed_take_in_history(in_process_project, server):
    def respond_after_other_process(request):
        (in_process_project.conversations / ".cache/leases").unlink()
        in_process_project.run(build_chat_script("hi"))
        return "shown"

    server.script(respond_after_other_process, "stored first")
    bot = start_conversation()
    assert "".join(bot.stream()) == bot.messages[-1].content == "shown"
    assert start_conversation().assistant() == "stored first"


MULTITHREADED_SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
def talk(n):
    for name in ("bot", f"own/{sys.argv[1]}-{n}"):
        bot = Conversation(name)
        bot.user(f"{sys.argv[1]}-{n}")
        bot.assistant("ok")
with ThreadPoolExecutor(8) as pool:
    list(pool.map(talk, range(8)))
"""


def test_concurrent_processes_and_threads_record_all_turns_in_new_directory(project):
    run_concurrently(project, MULTITHREADED_SCRIPT, *"abcdefgh")
    replay_script = """
        for prompt in [f"{process}-{n}" for process in "abcdefgh" for n in range(8)]:
            for name in ("bot", f"own/{prompt}"):
                bot = Conversation(name)
                bot.user(prompt)
                print(bot.assistant())
    """
    assert project.python(replay_script, env={"CHATSCRIPT_MODE": "offline"}).stdout == "ok\n" * 128
    assert len(list(project.conversations.glob("own/*.yaml"))) == 64


PROCESS_POOL_SCRIPT = """
    import multiprocessing, sys
    from chatscript import Conversation
    from concurrent.futures import ProcessPoolExecutor

    def talk(prompt):
        bot = Conversation("bot")
        bot.user(prompt)
        return bot.assistant(None if sys.argv[3:] else prompt.upper())

    if __name__ == "__main__":
        bot = Conversation("bot")
        bot.user("parent")
        bot.assistant("ok")
        context = multiprocessing.get_context(sys.argv[1])
        with context.Pool(2) if sys.argv[2] == "pool" else ProcessPoolExecutor(2, context) as pool:
            print(*pool.map(talk, "abcd"))
"""


@pytest.mark.parametrize("pool_kind", ["pool", "executor"])
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_worker_processes_record_turns_and_inherit_flags(project, start_method, pool_kind):
    project.conversations = project.path / "elsewhere"
    flags = ["--dir", "elsewhere", "--model", "x"]
    assert project.run(PROCESS_POOL_SCRIPT, *flags, "--", start_method, pool_kind).stdout == "A B C D\n"
    assert sorted(read_transcript_lines(project)) == [["a"], ["b"], ["c"], ["d"], ["parent"]]
    assert project.get_transcript_path("bot").read_text().count("model: x") == 1
    assert (
        project.clone().run(PROCESS_POOL_SCRIPT, *flags, "--", start_method, pool_kind, "ask").stdout
        == "A B C D\n"
    )
    assert (
        project.run(PROCESS_POOL_SCRIPT, "--offline", "--", start_method, pool_kind, "ask", status=3).requests
        == 0
    )


def test_workers_forked_after_request_can_send_requests(preloaded_project):
    run = preloaded_project.run(
        build_chat_script("warm-up", name="first") + PROCESS_POOL_SCRIPT.replace("\n    ", "\n"),
        "--",
        "fork",
        "pool",
        "ask",
    )
    assert run.requests == 5
    assert sorted(read_transcript_lines(preloaded_project)) == [["a"], ["b"], ["c"], ["d"], ["parent"]]
