"""The cache's database under many threads, deletion, a full disk, a foreign lock and a strict SQLite."""

import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.conversations import build_chat_script, read_transcript_lines, start_conversation, wait_until

from chatscript import parallel
from chatscript.errors import ChatscriptWarning
from chatscript.replay import database
from chatscript.replay.store import get_store, open_directory


def hold_until_all_arrive(server, request_count, action=None):
    """Have `server` answer only once `request_count` requests are in flight, and `action` has run."""
    barrier = threading.Barrier(request_count, action, timeout=30)
    server.responder = lambda request: (barrier.wait(), f"<answer to {request.prompt}>")[1]


def test_request_in_flight_costs_only_its_socket(preloaded_project, server):
    hold_until_all_arrive(server, 40)
    source = """
        import resource
        from concurrent.futures import ThreadPoolExecutor
        def ask(index):
            bot = Conversation("bot")
            bot.user(str(index))
            return bot.assistant()
        resource.setrlimit(resource.RLIMIT_NOFILE, (75, 75))
        with ThreadPoolExecutor(40) as pool:
            list(pool.map(ask, range(40)))
    """
    assert preloaded_project.run(source).requests == len(read_transcript_lines(preloaded_project)) == 40


@pytest.mark.parametrize("deleted_path", ["", ".cache"])
def test_replies_in_flight_are_stored_after_directory_is_deleted(in_process_project, server, deleted_path):
    hold_until_all_arrive(server, 4, lambda: shutil.rmtree(in_process_project.conversations / deleted_path))
    replies = parallel(lambda prompt: start_conversation(prompt).assistant(), "abcd")
    get_store().writer.finish()
    assert read_transcript_lines(in_process_project, "assistant") == [[reply] for reply in replies]
    get_store().disconnect()
    get_store().directories.clear()
    in_process_project.get_transcript_path("bot").unlink()
    server.responder = lambda request: "paid again"
    assert [start_conversation(prompt).assistant() for prompt in "abcd"] == replies


def test_every_reply_that_full_disk_rejects_is_shown(preloaded_project, server):
    hold_until_all_arrive(server, 4)
    source = """
        import resource
        from chatscript import parallel
        Conversation("first").assistant("creates the cache")
        def ask(prompt):
            bot = Conversation("bot")
            bot.user(prompt)
            return bot.assistant()
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
        parallel(ask, "abcd")
    """
    stderr = preloaded_project.run(source, "-q", status=2).stderr
    assert [prompt for prompt in "abcd" if f"<answer to {prompt}>" not in stderr] == []


def test_foreign_write_lock_allows_replay_and_is_reported_to_writer(in_process_project, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WARNING_DELAY", 0)
    first_run = in_process_project.run(build_chat_script("hi"))
    with closing(sqlite3.connect(in_process_project.conversations / ".cache/cache.db")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        assert start_conversation().assistant() == first_run.stdout.strip()
        with pytest.warns(ChatscriptWarning, match="lock on .*cache.db") as warnings:  # noqa: SIM117
            with ThreadPoolExecutor() as pool:
                future = pool.submit(start_conversation("new").assistant)
                wait_until(lambda: len(warnings) or future.done())
                connection.rollback()
    assert future.result() == "reply 2 to new"


def test_cache_works_where_sqlite_rejects_double_quoted_strings(in_process_project, server, monkeypatch):
    original_connect = sqlite3.connect

    def connect_strictly(*arguments, **options):
        connection = original_connect(*arguments, **options)
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_DQS_DDL, False)
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_DQS_DML, False)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_strictly)
    assert start_conversation().assistant() == start_conversation().assistant() == "reply 1 to hi"
    open_directory().cache.compact()
    open_directory().cache.check_integrity()
