"""`chatscript run FILE` runs it as `python FILE` would."""

import os
import re
import sys

import pytest
from support.fake import Failure
from support.project import CHATSCRIPT, REPOSITORY

from chatscript import ConfigError, output

ONE_TURN_SCRIPT = """
bot = Conversation("bot")
bot.user("hello")
print(bot.assistant())
"""


def run_and_compare_with_python(project, path, *args):
    """Assert that `chatscript run` and `python` give the same result for `path`, and return it."""
    result = project.chatscript("run", "--quiet", path, "--", *args, status=None, input="typed")
    assert result == project.run_command(sys.executable, path, *args, status=None, input="typed")
    return result


def test_script_sees_same_globals_argv_and_path_as_under_python(project):
    project.write("sub/sibling.py", "NAME = 'sibling'")
    source = """
        import gc, os, pickle, sys, sibling
        class Thing: pass
        print(__name__, __file__, __spec__, __package__, sys.argv, sys.path, os.getcwd(), gc.isenabled())
        print(sibling.NAME, input(), type(pickle.loads(pickle.dumps(Thing()))))
    """
    project.write("sub/main.py", source)
    result = run_and_compare_with_python(project, "sub/main.py", "--offline", "two words", "--", "-h")
    assert "sibling typed <class '__main__.Thing'>" in result.stdout


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("def f():\n    1 / 0\ntry:\n    f()\nexcept Exception as e:\n    raise KeyError(1) from e", 1),
        ("print('never')\nif True print()\n", 1),
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('a message')", 1),
        ("import sys\nsys.excepthook = lambda *_: print('hooked')\n1 / 0", 1),
        ("import atexit, threading\natexit.register(print, 2)\nthreading.Timer(0.05, print, [1]).start()", 0),
    ],
)
def test_script_exits_with_same_status_and_output_as_under_python(project, source, status):
    project.write("script.py", source)
    assert run_and_compare_with_python(project, "script.py").status == status


@pytest.mark.parametrize(
    ("name", "command"), [("openai", [CHATSCRIPT, "run"]), ("email", [sys.executable])], ids=["run", "python"]
)
def test_script_name_may_shadow_module_needed_for_requests(project, name, command):
    project.write("sibling.py", "")
    project.write(f"{name}.py", f"from chatscript import Conversation\n{ONE_TURN_SCRIPT}import sibling")
    assert project.run_command(*command, f"{name}.py").stdout == "reply 1 to hello\n"


def test_run_from_other_directory_warns_about_existing_recordings(preloaded_project):
    preloaded_project.write("trip/conversations/outputs/notes.txt", "")
    for script in ("trip/plan.py", "trip/scripts/plan.py"):
        preloaded_project.write(script, "")
        assert (
            f"the one in {preloaded_project.path / 'trip'}, run from"
            in preloaded_project.chatscript("run", script).stderr
        )
    assert "Warning" not in preloaded_project.chatscript("run", script, "--dir", "elsewhere").stderr
    preloaded_project.conversations.mkdir()
    assert "Warning" not in preloaded_project.chatscript("run", script).stderr


def test_option_before_subcommand_is_rejected_with_hint(preloaded_project):
    assert (
        "options go after its name"
        in preloaded_project.chatscript("--model", "local", "run", "x.py", status=2).stderr
    )


def test_stdout_contains_only_script_output(project):
    first_run = project.run(ONE_TURN_SCRIPT, "--dir", "elsewhere")
    assert first_run.stdout == "reply 1 to hello\n"
    assert "bot:1 live" in first_run.stderr and "\x1b" not in first_run.stderr
    assert first_run.stderr.endswith("transcripts in elsewhere/\n")
    assert (project.path / "elsewhere/bot.yaml").exists() and not project.conversations.exists()
    assert project.run(ONE_TURN_SCRIPT, "--dir", "elsewhere", "--quiet") == (0, first_run.stdout, "", 0)


def test_server_error_prints_no_traceback_and_keeps_finished_turns(project, server):
    server.script("kept", Failure(400, "Not like that"))
    result = project.run(ONE_TURN_SCRIPT + "bot.user('more')\nbot.assistant()", status=1)
    assert (
        "script.py:5" in result.stderr
        and "Not like that" in result.stderr
        and "Traceback" not in result.stderr
    )
    assert "kept" in project.get_transcript_path("bot").read_text()


def test_traceback_omits_library_frames(project):
    result = project.run("try:\n    Conversation('')\nexcept Exception:\n    raise KeyError(1)", status=1)
    frame_lines = [text_line for text_line in result.stderr.splitlines() if text_line.startswith("  File")]
    assert len(frame_lines) == 2 and all("script.py" in text_line for text_line in frame_lines)


@pytest.mark.parametrize(
    ("args", "expected_error"),
    [
        (["run", "missing.py"], "does not exist"),
        (["script.py"], "chatscript run script.py"),
        (["lsit"], "Did you mean 'list'"),
        (["run", "script.py", "--mine"], "go after `--`"),
        (["run", "script.py", "--live", "-f"], "cannot go together"),
        (["run", "script.py", "--max-requests", "-1"], "0 or more"),
        (["run", "script.py"], "script.py:1: Conversation() has no keyword 'modle'"),
    ],
)
def test_usage_error_exits_with_2(project, args, expected_error):
    project.write("script.py", "Conversation('bot', modle='x')")
    result = project.chatscript(*args, status=2)
    assert expected_error in result.stderr and "Traceback" not in result.stderr and not result.stdout


def test_misspelled_mode_is_rejected_before_script_runs(project):
    result = project.run("print('ran')", env={"CHATSCRIPT_MODE": "ofline"}, status=2)
    assert (
        "Did you mean 'offline'" in result.stderr and "Traceback" not in result.stderr and not result.stdout
    )


def test_help_lists_every_command_with_run_first(project):
    listed_commands = re.findall(r"^  ([a-z]+)  ", project.chatscript("--help").stdout, re.MULTILINE)
    command_modules = {path.stem for path in (REPOSITORY / "chatscript/cli/commands").glob("[a-z]*.py")}
    assert listed_commands[0] == "run" and sorted(listed_commands) == sorted(command_modules)


@pytest.mark.parametrize(
    "script_suffix",
    [
        "ask()",
        "try:\n    ask()\nexcept Exception:\n    pass",
        "try:\n    ask()\nfinally:\n    raise SystemExit(0)",
        "import threading\nthreading.Timer(0.05, ask).start()",
    ],
)
def test_offline_cache_miss_exits_with_3_even_if_caught(project, script_suffix):
    source = "bot = Conversation('bot')\nbot.user('hello')\nask = bot.assistant\n" + script_suffix
    result = project.run(source, "--offline", status=3)
    assert result.stderr.count("Stopped") == 1 and "bot:1 is not recorded" in result.stderr
    assert result.requests == 0


def test_ctrl_c_exits_with_130(project):
    result = project.run("import signal\nsignal.raise_signal(signal.SIGINT)", status=130)
    assert "Interrupted" in result.stderr and "Traceback" not in result.stderr


def test_model_flag_warns_once_when_conversation_sets_its_own_model(project, server):
    source = """
        for bot in Conversation("a"), Conversation("b", model="own"), Conversation("c", model="own"):
            bot.user("hello")
            bot.assistant()
    """
    assert project.run(source, "--model", "flag").stderr.count("--model flag does not apply") == 1
    assert [request.body["model"] for request in server.requests] == ["flag", "own", "own"]


def test_script_without_imports_runs_with_python_literal_settings_file(project, server):
    project.env = {}
    settings = {"api_key": "sk-pasted-0123456789", "organization_id": "org-1", "base_url": server.url}
    project.write("openai.json", repr(settings))
    assert project.run(ONE_TURN_SCRIPT).stdout == "reply 1 to hello\n"
    headers = server.requests[0].headers
    assert headers["authorization"].endswith("sk-pasted-0123456789")
    assert headers["openai-organization"] == "org-1"


@pytest.mark.parametrize("start_method", ["spawn", "forkserver", "fork"])
def test_worker_processes_inherit_conversation_builtin_and_flags(project, start_method):
    source = f"""
        import multiprocessing
        bot = Conversation("bot")

        def ask(prompt):
            bot.user(prompt)
            return bot.assistant()

        if __name__ == "__main__":
            with multiprocessing.get_context({start_method!r}).Pool(1) as pool:
                print(pool.apply_async(ask, ["hello"]).get(30))
    """
    assert project.run(source, "--dir", "elsewhere").stdout == "reply 1 to hello\n"
    assert "reply 1 to hello" in (project.path / "elsewhere/bot.yaml").read_text()


def test_plain_python_prints_no_progress_and_shares_recordings_with_run(project):
    assert project.python(ONE_TURN_SCRIPT) == (0, "reply 1 to hello\n", "", 1)
    assert project.run(ONE_TURN_SCRIPT).requests == 0


def test_importing_only_marks_the_environment_for_subprocesses(project):
    source = """
        import gc, os, signal, sys, threading, warnings
        def state():
            hooks = sys.excepthook, warnings.formatwarning, signal.getsignal(signal.SIGINT)
            return hooks, dict(os.environ), threading.active_count(), gc.isenabled(), gc.get_threshold()
        before = state()
        from chatscript import *
        del os.environ["CHATSCRIPT_IN_SCRIPT"]
        assert state() == before
        assert not {"openai", "rich", "click", "yaml", "asyncio"} & sys.modules.keys()
    """
    project.write("script.py", source)
    assert project.run_command(sys.executable, "script.py") == (0, "", "", 0)
    assert os.listdir(project.path) == ["script.py"]


def test_output_creates_parent_directories_and_ignores_chdir(project):
    source = "import os, chatscript\nos.chdir('..')\nchatscript.output('a/b.md').write_text('text')"
    project.run(source)
    assert (project.conversations / "outputs/a/b.md").read_text() == "text"


@pytest.mark.parametrize("name", ["../bot.yaml", "a/../../../x", "/x", "link/x"])
def test_output_rejects_path_outside_output_directory(in_process_project, name):
    output("link").symlink_to(in_process_project.path)
    with pytest.raises(ConfigError, match="outside"):
        output(name)
