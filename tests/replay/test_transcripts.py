"""Reading externally modified transcripts, and which lines a run retains."""

import shutil
import sys

import pytest
import yaml
from support.conversations import (
    build_chat_script,
    read_transcript_lines,
    replace_in_file,
    start_conversation,
    wait_until,
)


def build_script(*prompts):
    """Return a script that records one line with a scripted reply for each of `prompts`."""
    return (
        f"for prompt in {prompts!r}:\n"
        "    bot = Conversation('bot')\n"
        "    bot.user(prompt)\n"
        "    bot.assistant('ok')\n"
    )


def test_edited_reply_is_replayed_and_later_turns_miss(preloaded_project, server):
    preloaded_project.run(build_chat_script(*"abc"))
    original = preloaded_project.get_transcript_path("bot").read_bytes()
    replace_in_file(preloaded_project.get_transcript_path("bot"), "reply 2 to b", "corrected")
    result = preloaded_project.run(build_chat_script(*"abc"))
    assert (result.requests, result.stdout) == (1, "reply 1 to a\ncorrected\nreply 4 to c\n")
    assert ("assistant", "corrected") in server.requests[-1].messages
    assert preloaded_project.clone().run(build_chat_script(*"abc")).stdout == result.stdout
    preloaded_project.get_transcript_path("bot").write_bytes(original)
    assert (
        preloaded_project.run(build_chat_script(*"abc")).stdout
        == "reply 1 to a\nreply 2 to b\nreply 3 to c\n"
    )


def test_editing_one_copy_of_shared_reply_applies_to_all_lines(preloaded_project):
    script = build_chat_script("a", "b") + build_chat_script("a", "c")
    preloaded_project.run(script)
    replace_in_file(preloaded_project.get_transcript_path("bot"), "|-\n      reply 1 to a", "42")
    assert preloaded_project.run(script).stdout == "42\nreply 4 to b\n42\nreply 5 to c\n"


def test_prompt_edited_in_transcript_does_not_replay_original_reply(preloaded_project):
    preloaded_project.run(build_chat_script("first"))
    replace_in_file(preloaded_project.get_transcript_path("bot"), "      first\n", "      second\n")
    assert preloaded_project.run(build_chat_script("second")).stdout == "reply 2 to second\n"


def test_each_checked_out_version_replays_its_own_replies(preloaded_project):
    versions = []
    for flags in ([], ["--overwrite"]):
        versions.append(
            (
                preloaded_project.run(build_chat_script(*"ab"), *flags).stdout,
                preloaded_project.get_transcript_path("bot").read_bytes(),
            )
        )
    for expected_output, data in versions * 2:
        preloaded_project.get_transcript_path("bot").write_bytes(data)
        result = preloaded_project.run(build_chat_script(*"ab"))
        assert (
            result.requests,
            result.stdout,
            preloaded_project.get_transcript_path("bot").read_bytes(),
        ) == (
            0,
            expected_output,
            data,
        )


def test_transcript_with_bom_and_crlf_replays_exactly(preloaded_project, server):
    server.script("two\nrows\n", "trailing \r\n space")
    first_run = preloaded_project.run(build_chat_script(*"ab"))
    file = preloaded_project.get_transcript_path("bot")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert preloaded_project.clone().run(build_chat_script(*"ab")).stdout == first_run.stdout


def test_deleted_transcript_is_restored_without_requests(preloaded_project):
    preloaded_project.run(build_chat_script(*"ab"))
    original = preloaded_project.get_transcript_path("bot").read_bytes()
    preloaded_project.get_transcript_path("bot").unlink()
    assert preloaded_project.run(build_chat_script(*"ab")).requests == 0
    assert preloaded_project.get_transcript_path("bot").read_bytes() == original


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        (b"end: true\n", b"", "line 13: it is cut short"),
        (b"lines:\n", b"lines:\n<<<<<<< HEAD\n", "line 6: this merge conflict has no closing marker"),
        (b"      reply", b"\treply", "line 10: "),
        (b"reply", b"r\xe9ply", "line 10: it is not UTF-8"),
        (b"- user:", b"- usr:", "line 7: 'usr' is not a field here (did you mean 'user'?)"),
        (b"key: ", b"key: x", "line 9: this message's key is damaged"),
        (b"input: 10", b"input: true", "line 12: 'input' has the wrong kind of value"),
        (b"name: bot", b"name: !!python/name:os.getcwd ''", "line 2: "),
        (b"format: 1", b"format: 2", "has format 2, from a newer chatscript"),
    ],
)
def test_invalid_transcript_fails_without_overwrite_or_request(preloaded_project, old, new, expected_message):
    preloaded_project.run(build_chat_script("a"))
    file = preloaded_project.get_transcript_path("bot")
    shutil.rmtree(preloaded_project.conversations / ".cache")
    file.write_bytes(damaged_data := file.read_bytes().replace(old, new))
    result = preloaded_project.run(build_chat_script("a"), status=2)
    assert expected_message in result.stderr and "bot.yaml" in result.stderr
    assert (result.requests, file.read_bytes()) == (0, damaged_data)


@pytest.mark.parametrize(
    ("launcher", "last_statement", "keeps_unused_line"),
    [
        *((launcher, "", False) for launcher in ("run", "python")),
        *(
            (launcher, statement, True)
            for launcher in ("run", "python")
            for statement in ("1 / 0", "raise SystemExit(1)")
        ),
        ("run", "raise SystemExit(0)", False),
        ("python", "raise SystemExit(0)", True),
        ("run", "raise KeyboardInterrupt", True),
    ],
)
def test_only_clean_exit_drops_unused_lines(project, launcher, last_statement, keeps_unused_line):
    run_script = getattr(project, launcher)
    run_script(build_script("old", "both"))
    run_script(build_script("both", "new") + last_statement, status=None)
    assert read_transcript_lines(project) == [["old"]] * keeps_unused_line + [["both"], ["new"]]
    run_script(build_script("both", "new"))
    assert read_transcript_lines(project) == [["both"], ["new"]]


def test_run_without_new_lines_drops_no_line(project):
    project.python(build_script("a", "b"))
    project.python(build_script("b"))
    assert read_transcript_lines(project) == [["a"], ["b"]]


def test_caught_error_keeps_unused_lines(project):
    project.python(build_script("old"))
    project.python(build_script("new") + "try:\n    bot.assistant(5)\nexcept ConfigError:\n    pass")
    assert read_transcript_lines(project) == [["old"], ["new"]]


@pytest.mark.parametrize(
    "command",
    [
        ["-m", "pytest", "-p", "no:hypothesispytest", "test_it.py"],
        ["-c", "import test_it"],
        ["-i", "test_it.py"],
        ["console.py"],
    ],
)
def test_pytest_and_interactive_sessions_keep_unused_lines(project, command):
    project.python(build_script("old"))
    project.write("test_it.py", "from chatscript import *\n" + build_script("new") + "def test_it(): pass")
    project.write("console.py", "import code\ncode.interact()")
    project.run_command(sys.executable, *command, input="import test_it\n")
    assert read_transcript_lines(project) == [["old"], ["new"]]


RUN_INDEPENDENT_SCRIPT = """
import os, subprocess, sys
del os.environ["CHATSCRIPT_IN_SCRIPT"]  # so that other.py is not a worker of this script
subprocess.run([sys.executable, "other.py"])
"""


def test_writer_keeps_lines_added_by_another_process(project):
    project.write("other.py", "from chatscript import *\n" + build_script("theirs"))
    project.python(build_script("mine") + RUN_INDEPENDENT_SCRIPT)
    assert read_transcript_lines(project) == [["theirs"], ["mine"]]


def test_lines_dropped_by_concurrent_script_are_rewritten(project):
    project.write("other.py", "from chatscript import *\n" + build_script("theirs"))
    wait_for_transcript = (
        "import os, time\nwhile not os.path.exists('conversations/bot.yaml'): time.sleep(0.05)\n"
    )
    project.python(build_script("mine") + wait_for_transcript + RUN_INDEPENDENT_SCRIPT)
    assert read_transcript_lines(project) == [["theirs"], ["mine"]]


def test_clean_exit_of_forked_child_keeps_parent_lines(project):
    project.python(build_script("parent"))
    fork_source = "import os\nif os.fork():\n    os.wait()\n    os._exit(0)\n"
    project.python(build_script("parent") + fork_source + build_script("child"))
    assert read_transcript_lines(project) == [["parent"], ["child"]]


@pytest.mark.slow
def test_transcript_is_written_and_reloaded_during_run(in_process_project):
    start_conversation().assistant()
    wait_until(in_process_project.get_transcript_path("bot").exists)
    replace_in_file(in_process_project.get_transcript_path("bot"), "reply 1 to hi", "corrected")
    assert start_conversation().assistant() == "corrected"


THREADS_SCRIPT = """
    import sys, threading
    def talk(prompt):
        bot = Conversation("bot")
        for text in [prompt, *sys.argv[2:]]:
            bot.user(text)
            bot.assistant("ok")
    for prompt in sys.argv[1]:
        thread = threading.Thread(target=talk, args=[prompt])
        thread.start()
        thread.join()
"""


def test_lines_from_threads_keep_order_when_extended(project):
    project.python(THREADS_SCRIPT, "abcdef")
    original_lines = read_transcript_lines(project)
    project.python(THREADS_SCRIPT, "fedcba", "more")
    assert read_transcript_lines(project) == [[*line, "more"] for line in original_lines]


def test_lines_from_async_tasks_are_in_request_order(preloaded_project, server):
    script = """
        import asyncio, pathlib
        async def talk(prompt):
            bot = Conversation("bot")
            bot.user(prompt)
            await bot.assistant_async()
            pathlib.Path(prompt).touch()
        async def main():
            await asyncio.gather(talk("slow"), talk("quick"))
        asyncio.run(main())
    """

    def answer_quick_prompt_first(request):
        wait_until(lambda: request.prompt == "quick" or (preloaded_project.path / "quick").exists())
        return "ok"

    server.responder = answer_quick_prompt_first
    preloaded_project.run(script)
    assert read_transcript_lines(preloaded_project) == [["slow"], ["quick"]]


def test_transcript_reformatted_by_pyyaml_replays(preloaded_project):
    first_run = preloaded_project.run(build_chat_script(*"ab"))
    file = preloaded_project.get_transcript_path("bot")
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_bytes())).replace("end: true", "end: True"))
    assert preloaded_project.clone().run(build_chat_script(*"ab")).stdout == first_run.stdout
