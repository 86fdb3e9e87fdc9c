"""Run the code blocks of docs/ci.md in order."""

import os
import re
import sys
from pathlib import Path

from support.conversations import replace_in_file
from support.project import REPOSITORY, Project, require_program


def test_ci_recipe_records_replays_and_explains_a_cache_miss(project, server):
    page = (REPOSITORY / "docs/ci.md").read_text(encoding="utf-8")
    test_source, record_commands, replay_commands, _, expected_failure = re.findall(
        r"```\w+\n(.*?)```", page, re.DOTALL
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    git, shell = require_program("git"), require_program("sh")

    project.write("test_capital.py", test_source)
    server.script("Paris")
    project.run_command(git, "init")
    assert project.run_command(shell, "-ec", record_commands, env=env).requests == 1
    assert project.run_command(git, "ls-files").stdout == "conversations/tests/capital.yaml\n"

    ci_project = Project(project.path.with_name("ci"), server)
    ci_project.env = env
    project.run_command(git, "add", "test_capital.py")
    project.run_command(git, "checkout-index", "--all", f"--prefix={ci_project.path}/")
    assert "1 passed" in ci_project.run_command(shell, "-ec", replay_commands).stdout
    replace_in_file(ci_project.path / "test_capital.py", "France", "Spain")
    assert expected_failure in ci_project.run_command(shell, "-ec", replay_commands, status=1).stdout
