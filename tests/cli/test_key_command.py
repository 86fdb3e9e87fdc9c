"""`chatscript key set`, `show` and `delete`."""

import json
import stat

import pexpect
import pytest
from support.project import CHATSCRIPT, require_program

API_KEY = "sk-proj-secretsecretsecret-wxyz"


def read_settings(project):
    """Return the parsed contents of the project's openai.json."""
    return json.loads((project.path / "openai.json").read_text())


def test_key_set_preserves_other_settings_and_restricts_file_mode(project):
    url = project.server.url
    settings_file = project.write(
        "openai.json", f"{{'base_url': '{url}', 'organization_id': '<<org>>', 'model': 'é'}}"
    )
    gitignore = project.write(".gitignore", "*.pyc")
    for _ in range(2):
        result = project.chatscript("key", "set", input=f"{API_KEY}\n")
    assert result.stdout == f"sk-...wxyz from openai.json goes to {url}\n"
    assert read_settings(project) == {
        "base_url": url,
        "organization_id": "<<org>>",
        "model": "é",
        "api_key": API_KEY,
    }
    assert stat.S_IMODE(settings_file.stat().st_mode) == 0o600
    assert gitignore.read_text() == "*.pyc\nopenai.json\n" and len([*project.path.iterdir()]) == 2
    assert "from OPENAI_API_KEY" in project.chatscript("key", "delete").stdout
    assert read_settings(project) == {"base_url": url, "organization_id": "<<org>>", "model": "é"}
    assert "no key in" in project.chatscript("key", "delete", status=2).stderr


def test_key_prompt_does_not_echo_api_key(project):
    child = pexpect.spawn(
        CHATSCRIPT, ["key", "set"], cwd=project.path, env=project.build_environment(), use_poll=True
    )
    child.expect("API key for http.*: ")
    child.sendline(API_KEY)
    terminal_output = child.read()
    child.close()
    assert (
        b"secret" not in terminal_output
        and child.exitstatus == 0
        and read_settings(project) == {"api_key": API_KEY}
    )
    project.chatscript("key", "delete")
    assert not (project.path / "openai.json").exists()


def test_key_set_adds_file_to_gitignore_and_warns_if_tracked(project):
    git = require_program("git")
    project.run_command(git, "init")
    project.write("openai.json", "{}")
    project.run_command(git, "add", "openai.json")
    project.write(".gitignore", "openai.json\n!*.json\n")
    assert "git rm --cached openai.json" in project.chatscript("key", "set", input=API_KEY).stderr
    project.run_command(git, "rm", "--cached", "--force", "openai.json")
    assert "openai.json" not in project.run_command(git, "status", "--short").stdout
    assert project.chatscript("key", "set", input=API_KEY).stderr == ""


@pytest.mark.parametrize(
    ("args", "stdin_text", "original_text"),
    [
        ([], "", "{}"),
        ([], f"{API_KEY}\n{API_KEY}", "{}"),
        ([API_KEY], "", "{}"),
        ([], API_KEY, '{"model": "cut'),
    ],
)
def test_invalid_key_set_leaves_file_unchanged_and_hides_api_key(project, args, stdin_text, original_text):
    settings_file = project.write("openai.json", original_text)
    result = project.chatscript("key", "set", *args, input=stdin_text, status=2)
    assert "secret" not in result.stdout + result.stderr and settings_file.read_text() == original_text


def test_key_show_reports_masked_api_key_source_and_server(project):
    key_info = json.loads(project.chatscript("key", "show", "--json", env={"OPENAI_API_KEY": "short"}).stdout)
    assert key_info == {"key": "***", "source": "OPENAI_API_KEY", "server": project.server.url}
    project.write("openai.json", json.dumps({"base_url": f"{project.server.url}/other?key=secret"}))
    stderr = project.chatscript("key", "show", status=2).stderr
    assert f"No key goes to {project.server.url}/other (OPENAI_API_KEY is for another server)" in stderr
