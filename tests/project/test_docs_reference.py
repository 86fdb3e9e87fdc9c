"""The documentation's links and commands exist, and docs/settings.md lists every setting."""

import re
from urllib.parse import urlsplit

import click
import pytest
from support import documentation
from support.project import REPOSITORY

from chatscript.cli import cli
from chatscript.conversation.options import Options
from chatscript.core.config import SETTING_VARIABLES, RunOptions

SETTINGS_PAGE = REPOSITORY / "docs/settings.md"
INTERNAL_VARIABLES = {
    "CHATSCRIPT_IN_SCRIPT",
    "CHATSCRIPT_PARENT",
    "CHATSCRIPT_BUDGET",
    "CHATSCRIPT_WATCHER",
    "CHATSCRIPT_CACHE_PATH",
}  # set by chatscript
every_page = pytest.mark.parametrize("page", documentation.PAGES, ids=lambda page: page.stem)


def collect_flags(command=cli, path="chatscript"):
    """Map the full name of `command` and of each subcommand to the spellings of its options."""
    flags_by_command = {path: [option.opts for option in command.params if isinstance(option, click.Option)]}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            flags_by_command |= collect_flags(command.get_command(context, name), f"{path} {name}")
    return flags_by_command


@pytest.mark.slow
@every_page
def test_relative_links_resolve(page):
    broken_links = []
    for link in documentation.get_links(page):
        url = urlsplit(link)
        target = page.parent / url.path if url.path else page
        if not url.scheme and (
            not target.exists() or (url.fragment and url.fragment not in documentation.get_anchors(target))
        ):
            broken_links.append(link)
    assert broken_links == []


def test_readme_links_to_every_page():
    readme, *pages = documentation.PAGES
    assert set(pages) <= {REPOSITORY / urlsplit(link).path for link in documentation.get_links(readme)}


@every_page
def test_documented_commands_and_make_targets_exist(page):
    commands, makefile = collect_flags(), (REPOSITORY / "Makefile").read_text(encoding="utf-8")
    for text in [*documentation.get_code_spans(page), *documentation.get_shell_lines(page)]:
        if target := re.match(r"make ([a-z-]+)", text):
            assert f"\n{target[1]}:" in makefile, text
        if re.match(r"chatscript [a-z]", text):
            command_line = text.partition(" #")[0].partition(" -- ")[0]
            command = max((name for name in commands if f"{command_line} ".startswith(f"{name} ")), key=len)
            valid_flags = {"--help", *(flag for spellings in commands[command] for flag in spellings)}
            assert command != "chatscript" and set(re.findall(r"--[a-z-]+", command_line)) <= valid_flags, (
                text
            )


def test_settings_page_lists_every_keyword_and_variable():
    source = "".join(file.read_text(encoding="utf-8") for file in REPOSITORY.glob("chatscript/**/*.py"))
    variables = set(re.findall(r'"((?:CHATSCRIPT|OPENAI|HF|XDG)_[A-Z_]*[A-Z])"', source)) - INTERNAL_VARIABLES
    names = {*Options.__annotations__, *RunOptions.__annotations__, *SETTING_VARIABLES, *variables}
    assert names - {span.partition("=")[0] for span in documentation.get_code_spans(SETTINGS_PAGE)} == set()


def test_settings_page_lists_every_flag_with_its_command():
    shared_section, _, commands_section = SETTINGS_PAGE.read_text(encoding="utf-8").partition(
        "\n## Commands\n"
    )
    for command, options in collect_flags().items():
        name = command.removeprefix("chatscript ")
        row = "".join(row for row in commands_section.splitlines() if f"`{name}`" in row.partition(" | ")[0])
        documented_flags = re.findall(r"`(-[\w-]+)", shared_section + row)
        assert {flag for spellings in options for flag in spellings} <= set(documented_flags), command
