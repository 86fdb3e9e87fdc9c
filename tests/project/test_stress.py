"""Kills, full disks and corruption never lose or alter a completed reply. See also check_stress.py."""

import random
import shutil
import sqlite3
import time
from contextlib import closing
from textwrap import indent

import pytest
from support.conversations import build_chat_script, read_transcript_lines, start_conversation, wait_until
from support.fault_injection import (
    PROMPTS,
    REPLAY_SCRIPT,
    check_replies_replay,
    iterate_fresh_stores,
    list_temporary_files,
    run_until_killed,
)
from support.stress_sizes import choose_size

pytestmark = pytest.mark.slow


def test_kill_at_any_time_loses_no_completed_reply(preloaded_project, preload_project, fork_server):
    rng, completed_replies = random.Random(1), {}
    for iteration in range(choose_size(3, 200)):
        for file in preloaded_project.conversations.glob("*.yaml") if iteration % 3 == 2 else ():
            file.write_bytes(file.read_bytes() + b"# so that it is read in\n")
        with run_until_killed(
            preloaded_project, fork_server, str(iteration), rng.choice([0, 1, 1, 3]) if iteration else 3
        ) as new_replies:
            deadline, kill_during_write = time.monotonic() + rng.uniform(0, 0.15), rng.random() < 0.4
            initial_temporary_files = list_temporary_files(preloaded_project)
            while time.monotonic() < deadline and not (
                kill_during_write and list_temporary_files(preloaded_project) > initial_temporary_files
            ):
                time.sleep(0.0001)
        completed_replies |= new_replies
    assert (
        check_replies_replay(preloaded_project, completed_replies)
        == preload_project(preloaded_project.clone()).run(REPLAY_SCRIPT, "-q").stdout
    )
    assert len(list_temporary_files(preloaded_project)) <= 2  # one for each transcript


def test_next_write_removes_temporary_file_of_killed_write(preloaded_project):
    exit_on_replace = (
        "import os\n"
        "replace = os.replace\n"
        "os.replace = lambda old, new: os._exit(9) if new.endswith('.yaml') else replace(old, new)\n"
    )
    for _ in range(2):
        preloaded_project.run(exit_on_replace + build_chat_script("a"), status=9)
    assert len(list_temporary_files(preloaded_project)) == 1
    assert (
        preloaded_project.run(build_chat_script("a")).requests,
        list_temporary_files(preloaded_project),
    ) == (0, [])


FILE_SIZE_LIMIT_SCRIPT = """
    import resource
    from concurrent.futures import ThreadPoolExecutor
    from chatscript import ConfigError
    Conversation("first").assistant("ok")
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
    def request_reply(name):
        bot = Conversation(name)
        bot.user("hi")
        try:
            return bot.assistant()[:4]
        except ConfigError as error:
            return "shown" if "here it is:\\n\\npaid" in str(error) else "not asked"
    with ThreadPoolExecutor(3) as pool:
        print(*pool.map(request_reply, "abc"), request_reply("d"), sep=",")
"""


def test_unstorable_in_flight_replies_raise_with_their_text(preloaded_project, server):
    server.responder = lambda request: wait_until(lambda: len(server.requests) >= 3) or "paid" * 100_000
    run = preloaded_project.run(FILE_SIZE_LIMIT_SCRIPT, "-q")
    assert (run.requests, run.stdout) == (3, "shown,shown,shown,not asked\n")


def test_transcript_replays_when_cache_cannot_grow(preloaded_project, server):
    server.script("x" * 3_000_000)
    first_run = preloaded_project.run(build_chat_script("a"), "-q")
    shutil.rmtree(preloaded_project.conversations / ".cache")
    set_size_limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))\n"
    rerun = preloaded_project.run(
        set_size_limit + build_chat_script("a").replace("assistant()", "assistant().count('x')"), "-q"
    )
    assert (rerun.requests, rerun.stdout, rerun.stderr) == (0, f"{first_run.stdout.count('x')}\n", "")


def execute_sql(database, statement, *values):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def check_recovery(preloaded_project, first_run):
    """Assert that the replies replay, after at most one run that fails and reports the corruption."""
    for is_last_attempt in (False, True):
        run = preloaded_project.run(build_chat_script(*PROMPTS), "-q", status=None)
        assert (
            run.requests == 0 and first_run.stdout.startswith(run.stdout) and "Traceback" not in run.stderr
        ), run.stderr
        if run.status == 0:
            assert run.stdout == first_run.stdout
            return
        assert "damaged" in run.stderr and not is_last_attempt, run.stderr


def test_corrupt_cache_bytes_cause_no_requests(preloaded_project):
    rng = random.Random(1)
    for database, first_run in iterate_fresh_stores(preloaded_project, choose_size(2, 300)):
        data, size = database.read_bytes(), rng.choice([1, 1, 8, 200, 4096])
        # Much of the file is unused.
        offset = rng.choice([offset for offset, byte in enumerate(data) if byte])
        corrupt_bytes = rng.choice([rng.randbytes(size), bytes(size)])
        database.write_bytes(data[:offset] + corrupt_bytes + data[offset + size :] * (rng.random() < 0.9))
        check_recovery(preloaded_project, first_run)


def test_corrupt_cache_row_causes_no_requests(preloaded_project):
    rng = random.Random(1)
    commands = ["list", "show bot", "log bot", "takes bot:1", "cache info", "cache prune --yes"]
    for database, first_run in iterate_fresh_stores(preloaded_project, choose_size(2, 200)):
        key_pattern = rng.choice(["take%", "index%", "version%"])
        key, text = rng.choice(
            execute_sql(database, "SELECT key, value FROM Cache WHERE key LIKE ?", key_pattern)
        )
        row = bytearray(text.encode())
        # Most often in the structure, which is a small part of a row.
        offset = rng.choice(
            [offset + 1 for offset, byte in enumerate(row) if byte in b'":' or rng.random() < 0.05][:-1]
        )
        row[offset] ^= 1 << rng.randrange(8)
        corrupt_value = rng.choice([b"", b"[]", b"7", b"{}", b"null"]) if rng.random() < 0.1 else row
        execute_sql(database, "UPDATE Cache SET value = CAST(? AS TEXT) WHERE key = ?", corrupt_value, key)
        if rng.random() < 0.6:
            command_result = preloaded_project.chatscript(*rng.choice(commands).split(), status=None)
            assert command_result.status in (0, 2) and "Usage" not in command_result.stderr, (
                command_result.stderr
            )
        check_recovery(preloaded_project, first_run)


def test_reply_altered_in_cache_is_not_replayed(preloaded_project):
    for database, first_run in iterate_fresh_stores(preloaded_project, 1):
        execute_sql(database, "UPDATE Cache SET value = replace(value, 'reply 12', 'reply 13')")
        check_recovery(preloaded_project, first_run)


def test_corrupt_current_take_index_is_not_used(preloaded_project):
    preloaded_project.run(build_chat_script("a"))
    second_run = preloaded_project.run(build_chat_script("a"), "--overwrite")
    execute_sql(
        preloaded_project.conversations / ".cache/cache.db",
        """UPDATE Cache SET value = replace(value, '"current":1', '"current":0')""",
    )
    assert "damaged" in preloaded_project.run(build_chat_script("a"), status=2).stderr
    rerun = preloaded_project.run(build_chat_script("a"))
    assert (rerun.requests, rerun.stdout) == (0, second_run.stdout)


def test_index_entry_pointing_to_wrong_row_is_not_replayed(preloaded_project):
    for database, first_run in iterate_fresh_stores(preloaded_project, 1):
        *_, (other_rowid, _), (rowid, key) = execute_sql(
            database, "SELECT rowid, key FROM Cache WHERE key LIKE 'take%' ORDER BY 1"
        )
        data, entry = database.read_bytes(), key.encode() + bytes([rowid])  # as SQLite's index encodes it
        assert data.count(entry) == 1
        database.write_bytes(data.replace(entry, key.encode() + bytes([other_rowid])))
        check_recovery(preloaded_project, first_run)


def test_take_missing_from_cache_replays_from_transcript(preloaded_project):
    for (database, first_run), flags in zip(
        iterate_fresh_stores(preloaded_project, 2), [[], ["--offline"]], strict=True
    ):
        execute_sql(database, "DELETE FROM Cache WHERE key LIKE 'take%'")
        rerun = preloaded_project.run(build_chat_script(*PROMPTS), *flags)
        assert (rerun.requests, rerun.stdout) == (0, first_run.stdout)


def test_corrupt_transcript_is_reported_and_rebuilt_after_deletion(preloaded_project):
    rng = random.Random(1)
    for _, first_run in iterate_fresh_stores(preloaded_project, choose_size(1, 20)):
        data = preloaded_project.get_transcript_path("bot").read_bytes()
        offset = rng.randrange(len(data) - 100)
        preloaded_project.get_transcript_path("bot").write_bytes(
            data[:offset] + rng.choice([b"", rng.randbytes(99) + data[offset:]])
        )
        refused_run = preloaded_project.run(build_chat_script(*PROMPTS), status=2)
        assert refused_run.requests == 0 and "bot.yaml, line" in refused_run.stderr
        preloaded_project.get_transcript_path("bot").unlink()
        assert (
            preloaded_project.run(build_chat_script(*PROMPTS)).stdout,
            preloaded_project.get_transcript_path("bot").read_bytes(),
        ) == (first_run.stdout, data)


def test_caught_corruption_error_drops_no_transcript_line(preloaded_project):
    preloaded_project.run(build_chat_script("a") + build_chat_script("x", name="other"))
    execute_sql(
        preloaded_project.conversations / ".cache/cache.db",
        "UPDATE Cache SET value = '' WHERE value LIKE '%to x%'",
    )
    catching_script = (
        "try:\n"
        + indent(build_chat_script("x", name="other"), " ")
        + "except Exception as error:\n print(error)"
    )
    assert "damaged" in preloaded_project.run(build_chat_script("b") + catching_script, "-q").stdout
    assert read_transcript_lines(preloaded_project) == [["a"], ["b"]]


def test_process_switches_to_cache_recreated_by_another_process(preloaded_project, in_process_project):
    start_conversation("a").assistant()
    shutil.rmtree(in_process_project.conversations / ".cache")
    preloaded_project.run(build_chat_script("a"))
    reply = start_conversation("b").assistant()
    in_process_project.get_transcript_path("bot").unlink(missing_ok=True)
    assert preloaded_project.run(build_chat_script("b"), "--offline").stdout == f"{reply}\n"
