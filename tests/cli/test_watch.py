"""`chatscript run --watch`."""

import os
import signal
import subprocess
from contextlib import contextmanager
from itertools import takewhile

import pytest
from support.fake import Answer
from support.project import CHATSCRIPT
from support.watcher import Watcher, save_atomically

SCRIPT_TEMPLATE = """
    bot = Conversation("bot")
    for prompt in {prompts!r}:
        bot.user(prompt)
        print(bot.assistant())
"""
BUDGET_FLAGS = ("--max-requests", "9")


def test_watch_reloads_imported_module_and_survives_script_errors(project):
    module = project.write("words.py", "WORD = 'one'")
    source = "import words, json\nprint('word', words.WORD, hasattr(json, 'mark'))\njson.mark = 1"
    project.run(source, env={"PYTHONDONTWRITEBYTECODE": None})
    assert list(project.path.glob("__pycache__/words.*"))
    original_stat = module.stat()
    module.write_text("WORD = 'two'")
    os.utime(module, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    with Watcher(project, source) as watcher:
        first_output = watcher.read_until()
        assert "word two False" in first_output and "Watching 3 files" in first_output
        project.write("script.py", "def (")
        failed_output = watcher.read_until()
        assert "SyntaxError" in failed_output and "Exit status 1. Watching 3 files" in failed_output
        module.write_text("WORD = 'six'")
        assert "words.py changed" in watcher.read_until()
        save_atomically(project.path / "script.py", source)
        assert "word six False" in watcher.read_until()


def test_watch_tracks_attachments_settings_and_transcripts_but_ignores_own_writes(project, server):
    source = """
        bot = Conversation("bot")
        bot.user("read", attach="notes.txt")
        print("said", bot.assistant())
        print("more", file=open("log.txt", "a"))
        bot.user("log", attach="log.txt")
        print("more", file=open("log.txt", "a"))
    """
    server.script("Alpha", "Beta")
    with Watcher(project, source, *BUDGET_FLAGS) as watcher:
        assert "Cannot read notes.txt" in watcher.read_until()
        project.write("notes.txt", "fog")
        run_output = watcher.read_until()
        assert "said Alpha" in run_output and run_output.count(" changed") == 1
        transcript = project.get_transcript_path("bot")
        save_atomically(transcript, transcript.read_text().replace("Alpha", "Gamma"))
        assert "said Gamma" in watcher.read_until()
        project.write("openai.json", '{"model": "other"}')
        assert "said Beta" in watcher.read_until()
    assert len(server.requests) == 2


def test_save_after_rmtree_of_a_file_with_the_same_name_reruns(project):
    source = """
        import os, shutil, words

        os.mkdir("build")
        shutil.copy("words.py", "build")
        shutil.rmtree("build")
        print("word", words.WORD)
        if words.WORD == "one":
            os.system("echo WORD = 2 > words.py")  # another process, like an editor
    """
    project.write("words.py", "WORD = 'one'")
    with Watcher(project, source) as watcher:
        assert "word one" in watcher.read_until("word 2")


def test_watch_confirms_requests_once_per_run_and_save_cancels_prompt(project, server):
    with Watcher(project, SCRIPT_TEMPLATE.format(prompts=["half"])) as watcher:
        assert "bot:1" in watcher.read_until("[y/N]")
        project.write("script.py", SCRIPT_TEMPLATE.format(prompts=["whole"]))
        assert "this run is dropped" in watcher.read_until("[y/N]")
        watcher.child.sendline("")
        assert "Exit status 3" in watcher.read_until()
        assert not server.requests
        project.write("script.py", SCRIPT_TEMPLATE.format(prompts=["a", "b"]))
        watcher.read_until("[y/N]")
        watcher.child.sendline("y")
        assert "[y/N]" not in watcher.read_until()
        project.write("script.py", SCRIPT_TEMPLATE.format(prompts=["a", "c"]))
        watcher.read_until("[y/N]")
        watcher.child.sendintr()
        assert "Traceback" not in watcher.finish(130)
    assert [request.prompt for request in server.requests] == ["a", "b"]


@pytest.mark.parametrize("refresh_flag", ["--overwrite", "--redo=bot:1"])
def test_rerun_waits_for_in_flight_request_and_overwrite_or_redo_applies_once(project, server, refresh_flag):
    project.run(SCRIPT_TEMPLATE.format(prompts=["a"]))

    def edit_script_and_respond(request):
        project.write("script.py", SCRIPT_TEMPLATE.format(prompts=["a"]) + "    print('edited')")
        return Answer("Second", delay=0.2)

    server.script(edit_script_and_respond)
    with Watcher(project, SCRIPT_TEMPLATE.format(prompts=["a"]), refresh_flag, *BUDGET_FLAGS) as watcher:
        rerun_output = watcher.read_until().partition("script.py changed")[2]
    assert (
        "Second" in rerun_output and "edited" in rerun_output and "1 turn replayed, 0 asked" in rerun_output
    )
    assert len(server.requests) == 2


def test_successful_watch_run_drops_unused_lines(project):
    project.run(SCRIPT_TEMPLATE.format(prompts=["old"]))
    with Watcher(project, SCRIPT_TEMPLATE.format(prompts=["new"]), *BUDGET_FLAGS) as watcher:
        watcher.read_until()
    assert "to old" not in project.get_transcript_path("bot").read_text()


def test_watch_without_terminal_blocks_requests_from_spawned_worker(project, server):
    source = """
        import multiprocessing
        def ask():
            bot = Conversation("bot")
            bot.user("a")
            bot.assistant()
        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=ask).start()
    """
    with start_piped_watcher(project, source) as watcher:
        stderr = "".join(takewhile(lambda text_line: "Watching" not in text_line, watcher.stderr))
    assert "--max-cost" in stderr and not server.requests


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_to_watcher_terminates_script_process(project, signal_number):
    with start_piped_watcher(
        project, "import os, time\nprint(os.getpid(), flush=True)\ntime.sleep(600)"
    ) as watcher:
        script_pid = int(watcher.stdout.readline())
        watcher.send_signal(signal_number)
        assert watcher.wait(60) == 128 + signal_number
    with pytest.raises(ProcessLookupError):
        os.kill(script_pid, 0)


@contextmanager
def start_piped_watcher(project, source):
    """Yield a `chatscript run --watch` process for `source`, with pipes instead of a terminal."""
    project.write("script.py", source)
    command = [CHATSCRIPT, "run", "script.py", "--watch"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        command, cwd=project.path, env=project.build_environment(), text=True, **pipes
    ) as watcher:
        try:
            yield watcher
        finally:
            watcher.terminate()


def test_run_without_watch_does_not_import_watch_module(project):
    assert project.run("import sys\nprint('chatscript.cli.watch' in sys.modules)").stdout == "False\n"
