"""The example scripts with their committed transcripts, and the command with a real local model."""

import re
import shutil

import pytest
from support.project import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

STDIN_TEXT = "What is the capital of Peru?\nAnd of Kenya?\n"  # for the example that reads standard input


def read_files(directory):
    files = [
        file
        for file in directory.rglob("*")
        if file.is_file() and ".cache" not in file.parts[len(directory.parts) :]
    ]
    return {file.relative_to(directory): file.read_bytes() for file in files}


def test_examples_replay_offline_and_reproduce_committed_outputs(project):
    committed_directory = REPOSITORY / "conversations"
    shutil.copytree(
        committed_directory, project.conversations, ignore=shutil.ignore_patterns(".cache", "outputs")
    )
    project.env = {}
    for script in sorted((REPOSITORY / "scripts").glob("*.py")):
        if script.name == "voice_assistant.py":  # it needs a microphone: see test_voice_chat.py
            continue
        if script.name == "research_agent.py":  # recording it takes the web: see test_web_tools.py
            continue
        if script.name == "postcards.py":  # recording it takes an image model: see test_image.py
            continue
        result = project.chatscript("run", script, "--offline", input=STDIN_TEXT)
        assert re.search(r"^[1-9]\d* turns? replayed, 0 asked", result.stderr, re.MULTILINE)
    assert read_files(project.conversations) == read_files(committed_directory)


def test_local_model_answers_and_is_not_loaded_on_replay(project):
    source = """
        import sys
        bot = Conversation("bot", temperature=0, max_tokens=20)
        bot.user("What is the capital of France?")
        print(bot.assistant())
        print("xllamacpp" in sys.modules, file=sys.stderr)
    """
    project.env = {}
    first_run, rerun = (project.run(source, "--model", "local:135M") for _ in range(2))
    assert "Paris" in first_run.stdout and rerun.stdout == first_run.stdout
    assert "\nTrue\n0 turns replayed, 1 asked" in first_run.stderr
    assert "\nFalse\n1 turn replayed, 0 asked" in rerun.stderr
