"""Tests that only `make stress` runs: many concurrent processes, and small mounted file systems."""

import os
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from support.conversations import build_chat_script, replace_in_file
from support.fault_injection import (
    PROMPTS,
    check_replies_replay,
    iterate_fresh_stores,
    list_temporary_files,
    run_until_killed,
)
from support.processes import run_concurrently


def test_kill_during_store_creation_leaves_a_valid_store(preloaded_project, fork_server):
    rng = random.Random(1)
    for iteration in range(50):
        shutil.rmtree(preloaded_project.conversations, ignore_errors=True)
        with run_until_killed(preloaded_project, fork_server, str(iteration), 0) as completed_replies:
            time.sleep(rng.uniform(0, 0.01))
        check_replies_replay(preloaded_project, completed_replies)
        assert preloaded_project.run(build_chat_script("a"), "-q").stderr == ""


THREADED_SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
def run_conversation(n):
    bot = Conversation(NAME)
    for prompt in (f"{PROMPT} one", f"{PROMPT} two"):
        bot.user(prompt)
        assert bot.assistant().endswith(prompt)
    return bot.last.text
with ThreadPoolExecutor(32) as pool:
    for process_name in sys.argv[1]:
        print(*pool.map(run_conversation, range(32)), sep="\\n")
"""


@pytest.mark.parametrize(
    ("name", "prompt"),
    [("'bot'", "n"), ("'bot'", "process_name, n"), ("f'{n}'", "n"), ("f'{process_name}/{n}'", "n")],
)
def test_16_processes_of_32_threads_record_into_an_empty_store(project, name, prompt):
    script, process_names = (
        THREADED_SCRIPT.replace("NAME", name).replace("PROMPT", prompt),
        "abcdefghijklmnop",
    )
    expected_output = "".join(run_concurrently(project, script, *process_names))
    clone = project.clone()
    for checkout in (project, clone):
        replay = checkout.python(script, process_names)
        assert (replay.requests, replay.stdout) == (0, expected_output)
    assert not list_temporary_files(project)


def test_16_processes_keep_new_replies_after_cache_corruption(preloaded_project):
    preloaded_project.write(
        "worker.py",
        "import sys\nfrom chatscript import *\n" + build_chat_script("a").replace("'bot'", "sys.argv[1]"),
    )
    options = {
        "cwd": preloaded_project.path,
        "env": preloaded_project.build_environment(),
        "capture_output": True,
        "text": True,
    }
    names = "abcdefghijklmnop"
    for database, _ in iterate_fresh_stores(preloaded_project, 3):
        database.write_bytes(b"junk" * 999)
        with ThreadPoolExecutor(16) as pool:
            results = list(
                pool.map(lambda name: subprocess.run([sys.executable, "worker.py", name], **options), names)
            )
        assert [result.stderr for result in results if result.returncode] == []
        for file in preloaded_project.conversations.glob("?.yaml"):
            file.unlink()
        replay = preloaded_project.run("".join(build_chat_script("a", name=name) for name in names), "-q")
        assert (replay.requests, replay.stdout) == (0, "".join(result.stdout for result in results))


@pytest.fixture
def small_disk(preloaded_project):
    """Mount a 2 MB tmpfs on `conversations/`, and yield a function that fills it."""
    preloaded_project.conversations.mkdir()
    mount_command = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", preloaded_project.conversations]
    if subprocess.run(mount_command, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not permitted")

    def fill_disk(free_bytes=0):
        with suppress(OSError), open(preloaded_project.conversations / "filler", "ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        os.truncate(file.name, max(0, os.path.getsize(file.name) - free_bytes))

    yield fill_disk
    subprocess.run(["umount", preloaded_project.conversations], check=True)


@pytest.mark.parametrize("free_bytes", [0, 4096, 20_000, 40_000, 70_000, 120_000, 200_000])
@pytest.mark.parametrize("fill_time", ["empty directory", "clone", "before the run", "during a request"])
def test_full_disk_never_loses_a_paid_reply(preloaded_project, server, small_disk, fill_time, free_bytes):
    def respond(request):
        if fill_time == "during a request" and request.prompt == "b":
            small_disk(free_bytes)
        return f"paid-{request.number}-" + "x" * 20_000

    server.responder = respond
    first_output = (
        preloaded_project.run(build_chat_script("a")).stdout if fill_time != "empty directory" else ""
    )
    if fill_time == "clone":
        shutil.rmtree(preloaded_project.conversations / ".cache")
    if fill_time != "during a request":
        small_disk(free_bytes)
    full_disk_run = preloaded_project.run(build_chat_script(*"abc"), "-q", status=None)
    assert (
        full_disk_run.status in (0, 2)
        and "Traceback" not in full_disk_run.stderr
        and full_disk_run.stdout.startswith(first_output)
    )
    assert all(
        f"paid-{request.number}-" in full_disk_run.stdout + full_disk_run.stderr
        for request in server.requests
    )
    (preloaded_project.conversations / "filler").unlink()
    fill_time = "never"
    assert preloaded_project.run(build_chat_script(*"abc")).stdout.startswith(full_disk_run.stdout)
    assert not list_temporary_files(preloaded_project) and not list(
        preloaded_project.conversations.glob(".cache/damaged-*")
    )


@pytest.mark.parametrize("state", ["intact", "clone", "damaged", "edited", "killed"])
def test_read_only_disk_replays_and_refuses_requests(preloaded_project, small_disk, state):
    first_output = preloaded_project.run(build_chat_script(*PROMPTS)).stdout
    if state == "clone":
        shutil.rmtree(preloaded_project.conversations / ".cache")
    elif state == "damaged":
        for file in preloaded_project.conversations.glob(".cache/cache.db*"):
            file.write_bytes(b"junk" * 999)
    elif state == "edited":
        replace_in_file(preloaded_project.get_transcript_path("bot"), "reply 12", "my words")
        first_output = first_output.replace("reply 12", "my words")
    elif state == "killed":
        preloaded_project.run(build_chat_script("a", name="other") + "import os\nos._exit(9)", status=9)
    subprocess.run(["mount", "-o", "remount,ro", preloaded_project.conversations], check=True)
    for flags in ([], ["--offline"]):
        assert preloaded_project.run(build_chat_script(*PROMPTS), "-q", *flags)[1:] == (first_output, "", 0)
    for flags in ([], ["--overwrite"], ["--redo", "bot:1"]):
        cache_miss_run = preloaded_project.run(build_chat_script(*PROMPTS, "more"), *flags, status=2)
        assert cache_miss_run.requests == 0 and "no request was made" in cache_miss_run.stderr
    for command in ("list", "show bot", "log bot", "takes bot:1", "cache info"):
        assert preloaded_project.chatscript(*command.split()).stdout
    for command in ("pick bot:1 1", "cache forget bot --yes"):
        assert "Make it writable" in preloaded_project.chatscript(*command.split(), status=2).stderr
