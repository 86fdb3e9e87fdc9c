"""Files with a BOM, CRLF or another encoding load like plain UTF-8, or raise an error with the cause."""

import json
import os
import shutil

import pytest
from support.api_requests import create_conversation
from support.project import FORMAT1_DIRECTORY, Project, require_program

from chatscript import ConfigError, Knowledge
from chatscript.errors import ChatscriptWarning
from chatscript.tools.assistants import assistants_file

ENCODERS = {
    "clean": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "both": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
}
each_encoding = pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
ASSISTANTS_YAML = "café:\n  system: |\n    Thé\tvert.\n    Be brief.\n  seed: 1  # fixed\n"


@pytest.fixture
def assistants_path(in_process_project):
    return in_process_project.path / "assistants.yaml"


@pytest.mark.parametrize("encode", [*ENCODERS.values(), lambda text: text.encode("utf-16")])
@pytest.mark.parametrize("quote", "\"'")
def test_openai_json_loads_in_any_encoding_and_quote_style(in_process_project, server, encode, quote):
    (in_process_project.path / "openai.json").write_bytes(
        encode('\n{\n\t"model":\t"modèle"\n}\n'.replace('"', quote))
    )
    create_conversation().assistant()
    assert server.requests[0].body["model"] == "modèle"


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        ('{"model": "modèle"}'.encode("cp1252"), "Save it as UTF-8"),
        ('\n\n{\n"model": “a”}'.encode(), "line 4.*straight quotes"),
        (b"{}" + b" " * 100_000, "more than 100,000 bytes"),
        (b"[" * 99_000, "It should look like"),
    ],
    ids=range(4),
)
def test_invalid_openai_json_error_names_cause(in_process_project, data, expected_message):
    (in_process_project.path / "openai.json").write_bytes(data)
    with pytest.raises(ConfigError, match=expected_message):
        create_conversation().assistant()


@each_encoding
def test_assistants_yaml_loads_and_saves_in_any_encoding(assistants_path, encode):
    assistants_path.write_bytes(encode(ASSISTANTS_YAML))
    entry = {"system": "Thé\tvert.\nBe brief.\n", "seed": 1}
    assert assistants_file.load_entries() == {"café": entry}
    assistants_file.save_entry("café", entry | {"seed": 2})
    assert assistants_path.read_bytes() == encode(ASSISTANTS_YAML.replace("1", "2")).removeprefix(
        b"\xef\xbb\xbf"
    )


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (ASSISTANTS_YAML.encode("cp1252"), "Save it as UTF-8"),
        (ASSISTANTS_YAML.replace("  seed", "\tseed").encode(), "line 5.*not tabs"),
        (ASSISTANTS_YAML.replace("seed: ", "seed:\xa0").encode(), "no-break space"),
        (f"```yaml\n{ASSISTANTS_YAML}```\n".encode(), "line 1.*code fence"),
        (b"#" * 1_000_001, "1,000,000 bytes at most"),
    ],
    ids=range(5),
)
def test_invalid_assistants_yaml_error_names_cause(assistants_path, data, expected_message):
    assistants_path.write_bytes(data)
    with pytest.raises(ConfigError, match=expected_message):
        assistants_file.load_entries()


def test_script_and_saved_tool_encoding_does_not_change_cache_key(preloaded_project):
    script = """from chatscript.tools import saved
def twice(n: int):
\t'''Doublé.
\tOr so.'''
\treturn 2 * n
bot = Conversation("café", model="any", tools=[twice, saved("half")])
bot.user('''thé
\tvert''')
print(bot.assistant())
"""
    tool_path = preloaded_project.write(
        "tools/half.py", tool_source := "def half(n: int):\n\t'Moitié.'\n\treturn n / 2\n"
    )
    for encode in ENCODERS.values():
        (preloaded_project.path / "script.py").write_bytes(encode(script))
        tool_path.write_bytes(encode(tool_source))
        assert preloaded_project.chatscript("run", "script.py").stdout == "reply 1 to thé\n\tvert\n"


def test_document_encoding_does_not_change_passages(in_process_project, server):
    text, sent_prompts = "# Café\n\nThe bins\tgo out\non Tuesday.\n", set()
    for index, encode in enumerate([*ENCODERS.values(), lambda text: text.encode("utf-16")]):
        (directory := in_process_project.path / str(index)).mkdir()
        (directory / "été.md").write_bytes(encode(text))
        create_conversation(str(index), memory=[Knowledge(directory)]).assistant()
        sent_prompts.add(server.requests[-1].prompt)
    (prompt,) = sent_prompts
    assert f"[été.md]\n{text}" in prompt
    (directory / "old.md").write_bytes(text.encode("cp1252"))
    with pytest.warns(ChatscriptWarning, match="old.md is not UTF-8"):
        create_conversation(memory=[Knowledge(directory)]).assistant()


def test_clone_with_crlf_line_endings_replays_and_resumes(
    preloaded_project, preload_project, server, tmp_path
):
    ignore_filter = shutil.ignore_patterns(".gitattributes", "cache.db")
    shutil.copytree(FORMAT1_DIRECTORY, preloaded_project.path, ignore=ignore_filter, dirs_exist_ok=True)
    isolated_git_env = {name: None for name in os.environ if name.startswith("GIT_")} | {
        "GIT_CONFIG_GLOBAL": os.devnull
    }
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "Record"],
        ["clone", "-c", "core.autocrlf=true", ".", tmp_path / "windows"],
    ):
        preloaded_project.run_command(require_program("git"), *command, env=isolated_git_env)
    clone = preload_project(Project(tmp_path / "windows", server))
    assert all(
        b"\r\n" in path.read_bytes()
        for extension in ("yaml", "txt", "md")
        for path in clone.path.rglob(f"*.{extension}")
    )
    original_contents = {file: file.read_bytes() for file in clone.path.rglob("*.yaml")}

    model_env = {"CHATSCRIPT_PROVIDER": "test-fixture", "CHATSCRIPT_MODEL": "fixture-model"}
    resume_script = "bot = Conversation.resume('attachments').fork('on'); bot.user('more'); bot.assistant()"
    clone.chatscript("run", clone.write("more.py", resume_script).name, env=model_env)
    assert "# Bins\n\nThe bins" in server.requests[-1].messages[0][1]

    for env in (dict.fromkeys(clone.env) | {"CHATSCRIPT_MODE": "offline"}, model_env):
        result = clone.chatscript("run", "script.py", "--replay-tools", env=env)
        assert (json.loads(result.stdout), result.requests) == (
            json.loads((FORMAT1_DIRECTORY / "printed.json").read_bytes()),
            0,
        )
    assert {file: file.read_bytes() for file in original_contents} == original_contents and not (
        clone.path / "ran"
    ).exists()
