"""Helpers for stress tests, which kill runs and corrupt stores."""

import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing, contextmanager

from support.conversations import build_chat_script, wait_until

ENDLESS_SCRIPT = """
    import itertools, os, sys
    from chatscript.replay.transcript import writer
    writer.MIN_DELAY, writer.DELAY_FACTOR = 0.002, 1  # so that many kills interrupt a write
    print(os.getpid(), flush=True)
    for n in itertools.count():
        bot = Conversation(f"bot{n % 2}")
        bot.user(f"{sys.argv[1]}-{n}")
        os.write(1, f"{n} {bot.assistant()}\\n".encode())
"""
REPLAY_SCRIPT = """
    import json
    for prompt, name in json.load(open("finished.json")):
        bot = Conversation(name)
        bot.user(prompt)
        print(bot.assistant())
"""
PROMPTS = [f"prompt {index} " * 40 for index in range(12)]


def list_temporary_files(project):
    return list(project.conversations.rglob("*.tmp"))


@contextmanager
def run_until_killed(preloaded_project, fork_server, label, min_reply_count):
    """Start a script that requests replies forever, and kill it when the block exits.

    The block starts after `min_reply_count` replies. After the kill, the yielded dict maps (prompt,
    conversation name) to each reply that the script received.
    """
    log, completed_replies = preloaded_project.write("log", ""), {}
    preloaded_project.write("endless.py", ENDLESS_SCRIPT)
    args = ["run", "-q", "endless.py", "--", label]
    with fork_server.start_command(preloaded_project, args, [log, f"{log}.err"]) as pid:
        wait_until(lambda: log.read_text().count("\n") > min_reply_count)
        yield completed_replies
        os.kill(pid, signal.SIGKILL)
        status = fork_server.wait_for_exit()
    assert (status, log.with_suffix(".err").read_text()) == (-signal.SIGKILL, "")
    for index, reply in (text_line.split(" ", 1) for text_line in log.read_text().split("\n")[1:-1]):
        assert reply.endswith(f" to {label}-{index}")
        completed_replies[f"{label}-{index}", f"bot{int(index) % 2}"] = reply


def check_replies_replay(preloaded_project, completed_replies):
    """Assert that every reply in `completed_replies` replays, and return the output."""
    preloaded_project.write("finished.json", json.dumps([*completed_replies]))
    rerun = preloaded_project.run(REPLAY_SCRIPT, "-q")
    assert (rerun.requests, rerun.stdout.splitlines(), rerun.stderr) == (0, [*completed_replies.values()], "")
    return rerun.stdout


def iterate_fresh_stores(preloaded_project, count):
    """Restore the same intact store `count` times, yielding its database path and recording run."""
    first_run = preloaded_project.run(build_chat_script(*PROMPTS))
    database = preloaded_project.conversations / ".cache/cache.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    backup = shutil.copytree(preloaded_project.conversations, preloaded_project.path / "backup")
    for _ in range(count):
        shutil.rmtree(preloaded_project.conversations)
        shutil.copytree(backup, preloaded_project.conversations)
        yield database, first_run
