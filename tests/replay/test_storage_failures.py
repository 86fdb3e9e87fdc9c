"""Interrupted runs, and read-only, damaged or unusual conversation directories and caches."""

import os
import shutil
import signal
import subprocess
import threading

import diskcache
import pytest
from support.conversations import build_chat_script, read_transcript_lines, start_conversation, wait_until
from support.fake import Answer
from support.project import CHATSCRIPT, require_program

from chatscript import ConfigError, configure, output


@pytest.mark.parametrize(("signal_number", "expected_status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_run_killed_during_third_turn_keeps_first_two(
    preloaded_project, server, signal_number, expected_status
):
    server.script("one", "two", Answer("lost", gate=threading.Event()))
    preloaded_project.write("script.py", build_chat_script(*"abcde"))
    with subprocess.Popen(
        [CHATSCRIPT, "run", "script.py"],
        cwd=preloaded_project.path,
        env=preloaded_project.build_environment(),
    ) as process:
        wait_until(lambda: len(server.requests) == 3)
        process.send_signal(signal_number)
    assert process.returncode == expected_status
    if signal_number == signal.SIGINT:
        assert read_transcript_lines(preloaded_project) == [["a", "b"]]
    rerun = preloaded_project.run(build_chat_script(*"abcde"))
    assert (rerun.requests, rerun.stdout.split()[:2]) == (3, ["one", "two"])


def test_sigint_while_cache_is_locked_keeps_computed_value(preloaded_project):
    source = """
        import faulthandler, signal, sqlite3, sys, threading, time
        faulthandler.dump_traceback_later(30, exit=True)
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def interrupt(other):
            while "database" not in sys._current_frames()[threading.main_thread().ident].f_code.co_filename:
                time.sleep(0.01)
            signal.raise_signal(signal.SIGINT)
            other.close()

        def costly():
            other = sqlite3.connect("conversations/.cache/cache.db", check_same_thread=False)
            other.execute("BEGIN IMMEDIATE")
            threading.Thread(target=interrupt, args=[other]).start()
            return "first"

        try:
            once("value", costly)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert preloaded_project.python(source).stdout == "stopped\n"
    assert (
        preloaded_project.python("print(once('value', str))", env={"CHATSCRIPT_MODE": "offline"}).stdout
        == "first\n"
    )


@pytest.mark.parametrize("cache_state", ["kept", "deleted"])
def test_read_only_directory_replays_and_fails_on_miss_before_any_request(preloaded_project, cache_state):
    first_run = preloaded_project.run(build_chat_script("a"))
    if cache_state == "deleted":
        shutil.rmtree(preloaded_project.conversations / ".cache")
    for path in [preloaded_project.conversations, *preloaded_project.conversations.rglob("*")]:
        path.chmod(0o555)
    # Root bypasses permission checks unless its capabilities are dropped.
    unprivileged_prefix = (
        [require_program("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    )
    replay_run = preloaded_project.run_command(*unprivileged_prefix, CHATSCRIPT, "run", "-q", "script.py")
    assert (replay_run.stdout, replay_run.stderr) == (first_run.stdout, "")
    preloaded_project.write("script.py", build_chat_script("a", "b"))
    miss_run = preloaded_project.run_command(*unprivileged_prefix, CHATSCRIPT, "run", "script.py", status=2)
    assert miss_run.requests == 0 and "so no request was made" in miss_run.stderr


@pytest.mark.parametrize(
    "corrupt_data", [lambda data: b"junk" * 999, lambda data: data[:5000], lambda data: b""]
)
def test_damaged_cache_is_rebuilt_from_transcripts(preloaded_project, corrupt_data):
    first_run = preloaded_project.run(build_chat_script(*"ab"))
    cache_directory = preloaded_project.conversations / ".cache"
    diskcache.Cache(cache_directory, eviction_policy="none").close()  # checkpoints the write-ahead log
    (cache_directory / "cache.db").write_bytes(
        damaged_data := corrupt_data((cache_directory / "cache.db").read_bytes())
    )
    rerun = preloaded_project.run(build_chat_script(*"ab"))
    assert (rerun.requests, rerun.stdout) == (0, first_run.stdout)
    assert ("damaged" in rerun.stderr) == bool(damaged_data) == any(cache_directory.glob("damaged-*.db"))


class PicklePayload:
    """An object that creates the directory `path` when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("row_key_prefix", ["format", "index", "take"])
def test_pickled_cache_row_is_never_unpickled(preloaded_project, row_key_prefix):
    first_run = preloaded_project.run(build_chat_script("a"))
    with diskcache.Cache(preloaded_project.conversations / ".cache") as cache:
        [row_key] = [row_key for row_key in cache if row_key.startswith(row_key_prefix)]
        cache[row_key] = PicklePayload(preloaded_project.path / "sprung")
    assert "damaged" in preloaded_project.run(build_chat_script("a"), status=None).stderr
    rerun = preloaded_project.run(build_chat_script("a"))
    assert (rerun.requests, rerun.stdout) == (0, first_run.stdout)
    assert not (preloaded_project.path / "sprung").exists()


def test_newer_cache_format_error_names_directory(in_process_project, server):
    with diskcache.Cache(in_process_project.conversations / ".cache") as cache:
        cache["format"] = "2"
    with pytest.raises(ConfigError, match=r"\.cache has format 2"):
        start_conversation().assistant()
    assert not server.requests


def test_cache_has_no_eviction_no_extra_files_and_a_gitignore(in_process_project, server):
    server.script(long_reply := "row\r\n" * 50_000)
    assert start_conversation().assistant() == start_conversation().assistant() == long_reply
    cache_directory = in_process_project.conversations / ".cache"
    file_names = {path.name for path in cache_directory.iterdir() if "cache.db" not in path.name}
    assert file_names == {".gitignore", "leases"}
    assert (cache_directory / ".gitignore").read_text() == "*\n"
    with diskcache.Cache(cache_directory) as cache:
        assert cache.eviction_policy == "none"


def test_environment_variable_in_directory_name_is_not_expanded(in_process_project, monkeypatch):
    monkeypatch.setenv("WHERE", "elsewhere")
    configure(dir=in_process_project.path / "$WHERE")
    assert start_conversation().assistant() == start_conversation().assistant()
    assert [path.name for path in in_process_project.path.iterdir()] == ["$WHERE"]
    assert (in_process_project.path / "$WHERE/.cache/cache.db").exists()


def test_chdir_does_not_change_conversations_directory(project):
    project.python("import os\nos.mkdir('sub')\nos.chdir('sub')\nConversation('bot').assistant('ok')")
    assert read_transcript_lines(project, "assistant") == [["ok"]]


def test_output_rejects_path_that_escapes_directory(in_process_project, tmp_path):
    with pytest.raises(ConfigError, match="outside"):
        output("../escaped.md")
    in_process_project.conversations.mkdir()
    (in_process_project.conversations / "outputs").symlink_to(tmp_path)
    with pytest.raises(ConfigError, match="through a symbolic link"):
        output("escaped.md")


def test_legacy_locale_changes_neither_cache_key_nor_text(preloaded_project, server):
    text = "“霧” 🌫 café"
    server.script(text)
    script = f"bot = Conversation({text!a})\nbot.user({text!a})\nprint(ascii(bot.assistant()))"
    legacy_env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    first_run = preloaded_project.python(script, env=legacy_env)
    assert (first_run.stdout, first_run.stderr) == (f"{text!a}\n", "")
    [file] = preloaded_project.conversations.glob(f"{text}~*.yaml")
    assert file.read_text(encoding="utf-8").count(text) == 3
    for env in ({}, legacy_env, legacy_env | {"PYTHONIOENCODING": "cp1252"}):
        assert preloaded_project.clone().run(script, env=env).stdout == first_run.stdout
    assert preloaded_project.run(script).requests == 0
