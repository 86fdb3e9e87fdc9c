"""Run the documentation's examples: each page's Python as one script, then its `chatscript` commands."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml
from support import documentation
from support.fake.images import create_png
from support.mcp_server import TOKEN
from support.project import CHATSCRIPT, MCP_SERVER_PATH, REPOSITORY, require_program

MCP_SERVER = str(MCP_SERVER_PATH)
COMMAND = re.compile(r"(^|\| )(\w+=\S+ )*chatscript ")

# Setup code for the state that each page assumes.
POET_SCRIPT = "poet = Conversation('poet'); poet.user('Describe fog.'); poet.assistant()"
PAGE_SETUP = {
    "chat": "open('assistants.yaml', 'w').write('guide: {system: Be brief.}')",
    "cluster": "rows = [{'id': 1, 'text': 'Too slow.'}]",
    "endpoints": "comment = caption = 'Fog.'",
    "memory": "bot = Conversation('help')\nfor _ in range(3): bot.user('And then?'); bot.assistant()",
    "scale": "countries = ['Chile']",
    "sharing": f"{POET_SCRIPT}; trip = poet.fork('trip'); trip.user('Where to?'); trip.assistant()",
    "workbench": POET_SCRIPT,
}
# The only changes made to an example, besides pointing every URL at the fake server.
SUBSTITUTIONS = {
    # Real models are slow, and have tests of their own.
    "--model local": "--model small",
    "--max-tokens 2": "--max-tokens 16",  # the minimum of the Responses API
    'language="fr", model="local"': 'language="fr", model="whisper-1"',
    'model="kokoro"': 'model="kokoro-tts"',  # the fake server requires "tts" in the name
    "chat.run()": "chat.run(audio='memo.m4a')",  # there is no microphone
    "chatscript voice": "chatscript voice --audio memo.m4a",
    " --watch": "",  # it never exits
    'Client("tcp://scheduler.internal:8786")': "Client(processes=False, dashboard_address=None)",
    '"https://tickets.example/mcp"': "os.environ['TICKETS_URL']",
    '"notes_server.py"], only=["search", "delete"], replay=["search"]': (
        f'{MCP_SERVER!r}], only=["add", "die"], replay=["add"]'
    ),
}
ANSWERS = {"Danube": json.dumps({"value": [{"name": "Vienna", "country": "Austria"}]})}


def parametrize_pages(has_examples):
    return pytest.mark.parametrize(
        "page", [*filter(has_examples, documentation.PAGES)], ids=lambda page: page.stem
    )


def get_commands(page):
    return [line for line in documentation.get_shell_lines(page) if COMMAND.search(line)]


def adapt_example(example, server):
    """Apply `SUBSTITUTIONS` to `example`, and point its URLs at `server`."""
    for original, replacement in SUBSTITUTIONS.items():
        example = example.replace(original, replacement)
    return re.sub(r"\w+://[^/\s\"')]+", server.url.removesuffix("/v1"), example)


@pytest.fixture
def docs_project(preloaded_project, server, tmp_path):
    """A project with the files that the examples use, its own HOME, and a stub for espeak-ng."""
    server.responder = lambda request: next(
        (answer for word, answer in ANSWERS.items() if word in (request.prompt or "")),
        f"Reply {request.number}.",
    )
    shutil.copytree(REPOSITORY / "scripts", preloaded_project.path / "scripts")
    for name in ("notes.txt", "docs/fog.md"):
        preloaded_project.write(name, "Fog is a cloud.")
    for name in ("fog.jpg", "photo.jpg"):
        (preloaded_project.path / name).write_bytes(create_png())
    (preloaded_project.path / "memo.m4a").write_bytes(b"\0\0\0\x18ftypM4A " + bytes(64))
    espeak_stub = preloaded_project.write(
        "bin/espeak-ng", '#!/bin/sh\ncat >/dev/null\n[ "$4" != -w ] || echo RIFF >"$5"\n'
    )
    espeak_stub.chmod(0o755)
    path = os.pathsep.join([str(espeak_stub.parent), os.path.dirname(CHATSCRIPT), os.environ["PATH"]])
    preloaded_project.env |= {
        "PATH": path,
        "HOME": str(tmp_path),
        "XDG_STATE_HOME": None,
        "HF_HUB_OFFLINE": "1",
    }
    preloaded_project.env["CHATSCRIPT_API"] = "responses"  # as at OpenAI
    return preloaded_project


@pytest.fixture
def tickets_server(docs_project):
    with subprocess.Popen([sys.executable, MCP_SERVER, "--http"], stdout=subprocess.PIPE) as process:
        port = int(process.stdout.readline())
        docs_project.env |= {"TICKETS_URL": f"http://127.0.0.1:{port}/mcp", "TICKETS_TOKEN": TOKEN}
        yield
        process.kill()


@parametrize_pages(lambda page: documentation.get_code_blocks(page, "python") or get_commands(page))
def test_page_examples_run(request, docs_project, server, page):
    if page.stem == "mcp":
        request.getfixturevalue("tickets_server")
    script = POET_SCRIPT
    if setup := PAGE_SETUP.get(page.stem):
        setup = f"exec({setup!r})"  # on the first line, so that a traceback's numbers are the page's
    if documentation.get_code_blocks(page, "python") or setup:
        source = adapt_example(documentation.build_python_script(page), server)
        script = f"{setup or ''}{source}"
        if "Conversation(" in source:
            assert re.search(r"from chatscript import .*Conversation", source), "Conversation is not imported"
        docs_project.run(script)

    for line in get_commands(page):
        line = adapt_example(line, server)
        arguments = shlex.split(line, comments=True)
        if arguments[:2] == ["chatscript", "run"] and not (docs_project.path / arguments[2]).exists():
            docs_project.write(arguments[2], script)  # a script that the page assumes
        if arguments[0] == "chatscript" and not {"|", ">", "<", "&&"} & set(arguments):
            docs_project.chatscript(*arguments[1:])
        else:
            docs_project.run_command(require_program("sh"), "-c", line)
    assert not server.violations


@parametrize_pages(lambda page: documentation.get_code_blocks(page, "json"))
def test_json_examples_are_valid_settings(docs_project, server, page):
    for number, block in enumerate(documentation.get_code_blocks(page, "json")):
        docs_project.write("openai.json", adapt_example(block.text, server))
        docs_project.run(f"bot = Conversation('bot{number}'); bot.user('hi'); bot.assistant()")
        assert server.requests[-1].body["model"] == json.loads(block.text)["model"]


@parametrize_pages(lambda page: documentation.get_code_blocks(page, "yaml"))
def test_yaml_examples_are_valid_transcripts_or_assistants(docs_project, page):
    for block in documentation.get_code_blocks(page, "yaml"):
        data = yaml.safe_load(block.text)
        if "format" in data:
            docs_project.write(docs_project.get_transcript_path(data["name"]), block.text)
            output = docs_project.chatscript("show", data["name"]).stdout
            assert all(next(iter(message.values())) in output for message in data["lines"][0]["messages"])
        else:
            docs_project.write("assistants.yaml", block.text)
            docs_project.run(
                f"from chatscript import Assistant\nfor name in {list(data)}: Assistant.load(name)"
            )


def test_every_code_block_has_a_tested_language():
    for page in documentation.PAGES:
        for block in documentation.get_code_blocks(page):
            location = f"{page.name}:{block.line_number}"
            assert block.language in ("python", "sh", "json", "yaml", "text", ""), location
            assert block.language == "sh" or not any(map(COMMAND.match, block.text.splitlines())), location


def test_every_substitution_matches_an_example():
    text = "".join(
        block.text for page in documentation.PAGES for block in documentation.get_code_blocks(page)
    )
    assert [example for example in SUBSTITUTIONS if example not in text] == []
