"""The built wheel, installed outside the checkout with no extras."""

import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import Distribution, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support.project import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SCRIPT = "bot = Conversation('bot')\nbot.user('hello')\nprint(bot.assistant())"


def iterate_dependencies(requirements, extras=("",)):
    """Yield the installed distributions that `requirements` depend on, transitively."""
    for requirement in map(Requirement, requirements or ()):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
            yield (dependency := distribution(requirement.name))
            yield from iterate_dependencies(dependency.requires, ("", *requirement.extras))


def test_wheel_is_complete_and_runs_a_script_without_extras(project, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline_flags = ["--no-deps", "--no-index"]
    project.run_command(
        *pip, "wheel", *offline_flags, "--no-build-isolation", "--wheel-dir", tmp_path, REPOSITORY
    )
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {"chatscript/py.typed", "chatscript/providers/local/smollm2.jinja"} <= names
    assert all(name.startswith("chatscript") for name in names)

    venv_directory = tmp_path / "venv"
    venv.create(venv_directory, symlinks=True)
    project.run_command(
        *pip, "--python", venv_directory / "bin/python", "install", *offline_flags, "--no-compile", wheel
    )
    # Linking only what the wheel declares needs no network, and an undeclared import still fails.
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": venv_directory}))
    declared = Distribution.at(next(site_packages.glob("chatscript-*.dist-info"))).requires
    for dependency in {dependency.name: dependency for dependency in iterate_dependencies(declared)}.values():
        for top_level_name in {file.parts[0] for file in dependency.files} - {"..", "__pycache__"}:
            (site_packages / top_level_name).symlink_to(dependency.locate_file(top_level_name))

    project.write("script.py", SCRIPT)
    command = [venv_directory / "bin/chatscript", "run", "script.py"]
    assert project.run_command(*command).stdout == "reply 1 to hello\n"
    missing_extra_run = project.run_command(
        *command, "--model", "local", status=2, env={"HF_HOME": str(tmp_path / "hub")}
    )
    assert "pip install" in missing_extra_run.stderr and "[local]" in missing_extra_run.stderr
