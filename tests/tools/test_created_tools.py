"""`create_tool`, `saved`, `ask_model`, and tool lookup by name."""

import shutil
import sys

import pytest
from support.fake import Answer
from support.terminal import Terminal

from chatscript import BudgetExceeded, ConfigError, Conversation, configure, tools
from chatscript.core.run import get_run, start_process_run
from chatscript.replay.store import get_store
from chatscript.tools import ask_model, catalog, create_tool, saved

TOOL_SOURCE = '''open("ran.txt", "a").close()

def double(n: int) -> int:
    """Twice n."""
    return 2 * n
'''
SCRIPT = """
    import sys
    from chatscript.tools import create_tool

    chat = Conversation("maker", tools=[create_tool])
    for question in ["Go.", *sys.argv[1:]]:
        chat.user(question)
        print(chat.assistant())
"""


@pytest.fixture(autouse=True)
def tool_environment(project, tmp_path):
    project.env["XDG_STATE_HOME"] = str(tmp_path / "state")
    project.env["CHATSCRIPT_MODEL"] = "toolsmith"


def build_tool_call(tool_name, /, **arguments):
    return Answer(calls=[(tool_name, arguments)])


def build_create_call(name="double", source=TOOL_SOURCE, **arguments):
    return build_tool_call("create_tool", name=name, source=source, **arguments)


def collect_tool_results(project, offered_tools, *replies, **options):
    """Run one turn in which the model sends `replies`, and return the tool results."""
    project.server.script(*replies, "Done.")
    chat = Conversation("chat", tools=offered_tools, **options)
    chat.system("Be brief.")
    chat.user("Go.")
    assert chat.assistant() == "Done."
    return [message.content for message in chat.messages if message.role == "tool"]


def consume_run_marker(project):
    """Return whether `TOOL_SOURCE` has run since the previous call, and delete its marker file."""
    marker_path = project.path / "ran.txt"
    existed = marker_path.exists()
    marker_path.unlink(missing_ok=True)
    return existed


def test_source_is_displayed_before_running_and_replay_neither_saves_nor_runs_it(project):
    file = project.path / "tools/double.py"
    project.server.script(
        build_create_call(), build_tool_call("double", n=21), lambda request: request.messages[-1][1]
    )
    project.write("script.py", SCRIPT)
    with Terminal(project, "run", "script.py") as terminal:
        terminal.wait_for("Allow it?")
        assert all(f"| {line}" in terminal.text for line in TOOL_SOURCE.splitlines() if line)
        assert not file.exists() and not consume_run_marker(project)
        terminal.child.sendline("y")
        terminal.finish()
    assert file.read_text() == TOOL_SOURCE and consume_run_marker(project)

    clone = project.clone()
    shutil.rmtree(clone.path / "tools")
    clone.env = project.env
    for replay_project in (project, clone):
        rerun = replay_project.run(SCRIPT, "--yes", "--offline")
        assert (rerun.stdout, rerun.requests, consume_run_marker(replay_project)) == ("42\n", 0, False)
    assert not (clone.path / "tools").exists()

    project.server.script(build_tool_call("double", n=4), lambda request: request.messages[-1][1])
    assert project.run(SCRIPT, "--", "More.").stdout == "42\n8\n"  # the approval is stored


@pytest.mark.parametrize("change", ["sent by a stranger", "edited", "deleted"])
def test_resume_does_not_run_unapproved_tool_file(in_process_project, monkeypatch, change):
    configure(approve=True)
    collect_tool_results(in_process_project, [create_tool], build_create_call())
    get_store().writer.finish()
    assert consume_run_marker(in_process_project)
    resumed_project = in_process_project
    if change == "edited":
        in_process_project.write("tools/double.py", TOOL_SOURCE.replace("2 *", "3 *"))
    elif change == "deleted":
        (in_process_project.path / "tools/double.py").unlink()
    else:
        # With the cache.
        shutil.copytree(in_process_project.path, in_process_project.path.with_name("theirs"))
        resumed_project = type(in_process_project)(
            in_process_project.path.with_name("theirs"), in_process_project.server
        )
        monkeypatch.chdir(resumed_project.path)
        get_store().disconnect()
        start_process_run(str(resumed_project.path))

    prompted_sources = []
    configure(approve=lambda name, arguments: prompted_sources.append(arguments["source"]))
    in_process_project.server.script(build_tool_call("double", n=1), lambda request: request.messages[-1][1])
    chat = Conversation.resume("chat", tools=[create_tool])
    chat.user("More.")
    assert "there is no tool 'double'" in chat.assistant()
    assert prompted_sources == [file.read_text() for file in resumed_project.path.glob("tools/*.py")]
    assert not consume_run_marker(resumed_project)


def test_approvals_are_stored_outside_the_project(in_process_project, tmp_path):
    configure(approve=True)
    collect_tool_results(in_process_project, [create_tool], build_create_call())
    assert len(list((tmp_path / "state/chatscript/approved").iterdir())) == 1
    assert (tmp_path / "state/chatscript").stat().st_mode & 0o777 == 0o700
    assert not list(in_process_project.path.rglob("approved"))


def test_unstorable_approval_applies_to_current_run(in_process_project, tmp_path):
    (tmp_path / "state").touch()
    configure(approve=True)
    assert (
        collect_tool_results(
            in_process_project, [create_tool], build_create_call(), build_tool_call("double", n=1)
        )[1]
        == "2"
    )


def test_denied_tool_is_neither_run_nor_saved(in_process_project):
    configure(approve=False)
    create_result, call_result = collect_tool_results(
        in_process_project, [create_tool], build_create_call(), build_tool_call("double", n=1)
    )
    assert create_result.startswith("Denied") and "there is no tool" in call_result
    assert not consume_run_marker(in_process_project) and not (in_process_project.path / "tools").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, source, expected_message",
    [
        ("../double", TOOL_SOURCE, "must be a Python name"),
        ("__init__", "def __init__(): ...", "must be a Python name"),
        ("ask_model", "def ask_model(): ...", "already a tool"),
        ("other", TOOL_SOURCE, "exactly one top-level function"),
        ("double", TOOL_SOURCE * 2, "exactly one top-level function"),
        ("double", "# coding: utf-7\n" + TOOL_SOURCE, "must not declare an encoding"),
        ("double", "def double(:", "not valid Python"),
        ("double", "import nowhere\ndef double(): ...", "No module named 'nowhere'"),
        ("double", "def double(): ...\nraise SystemExit", "SystemExit"),
        ("double", "class A: ...\ndef double(a: A): ...", "cannot be described"),
    ],
)
def test_invalid_tool_returns_error_to_model(in_process_project, name, source, expected_message):
    configure(approve=True)
    assert (
        expected_message
        in collect_tool_results(
            in_process_project, [create_tool, ask_model], build_create_call(name, source)
        )[0]
    )
    assert not consume_run_marker(in_process_project) and not list(in_process_project.path.rglob("*.py"))


def test_existing_tool_file_is_overwritten_only_with_approved_replace(in_process_project):
    file = in_process_project.write("tools/double.py", "# mine\n")
    contents_at_approval = []
    configure(approve=lambda name, arguments: contents_at_approval.append(file.read_text()) or True)
    create_triple_call = build_create_call(source=TOOL_SOURCE.replace("2 *", "3 *"), replace=True)
    replies = (
        build_create_call(),
        build_create_call(replace=True),
        build_tool_call("double", n=1),
        create_triple_call,
        build_tool_call("double", n=1),
    )
    refusal, _, double_result, _, triple_result = collect_tool_results(
        in_process_project, [create_tool], *replies
    )
    assert "holds other code" in refusal and (double_result, triple_result) == ("2", "3")
    assert contents_at_approval == ["# mine\n", "# mine\n", TOOL_SOURCE]


def test_create_tool_rejects_symlinked_tools_directory(in_process_project, tmp_path):
    (in_process_project.path / "tools").symlink_to(tmp_path)
    configure(approve=True)
    with pytest.raises(ConfigError, match="resolves outside"):
        collect_tool_results(in_process_project, [create_tool], build_create_call())
    assert not (tmp_path / "double.py").exists()


def test_saved_tool_runs_online_and_replays_offline(project):
    script = """
        from chatscript.tools import saved

        chat = Conversation("user", tools=[saved("double")])
        chat.user("Go.")
        print(chat.assistant())
    """
    project.write("tools/double.py", TOOL_SOURCE)
    project.server.script(build_tool_call("double", n=5), lambda request: request.messages[-1][1])
    assert project.python(script).stdout == "10\n" and consume_run_marker(project)
    rerun = project.python(script)
    assert (rerun.stdout, rerun.requests, consume_run_marker(project)) == ("10\n", 0, True)
    rerun = project.python(script, env={"CHATSCRIPT_MODE": "offline"})
    assert (rerun.stdout, rerun.requests, consume_run_marker(project)) == ("10\n", 0, False)
    original_identity = saved("double").identity()
    project.write("tools/double.py", TOOL_SOURCE.replace("2 *", "3 *"))
    assert saved("double").identity() != original_identity


def test_bom_and_crlf_do_not_change_saved_tool_identity(in_process_project):
    file = in_process_project.write("tools/double.py", TOOL_SOURCE)
    original_identity = saved("double").identity()
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert saved("double").identity() == original_identity
    assert collect_tool_results(in_process_project, [saved("double")], build_tool_call("double", n=1)) == [
        "2"
    ]


def test_saved_tool_can_require_confirmation(in_process_project):
    in_process_project.write("tools/double.py", TOOL_SOURCE)
    configure(approve=False)
    assert collect_tool_results(
        in_process_project, [saved("double", confirm=True)], build_tool_call("double", n=1)
    )[0].startswith("Denied")


def test_ask_model_sends_request_per_call_and_none_on_replay(in_process_project):
    server, ask_call = in_process_project.server, build_tool_call("ask_model", question="Why?")
    options = {"model": "mine", "base_url": server.url, "api_key": "sk-of-the-script", "tool_choice": "auto"}
    assert collect_tool_results(
        in_process_project, [ask_model], ask_call, "First.", ask_call, "Second.", **options
    ) == [
        "First.",
        "Second.",
    ]
    inner_request = server.requests[1]
    assert inner_request.messages == [("user", "Why?")] and inner_request.body["model"] == "mine"
    assert inner_request.headers["authorization"] == "Bearer sk-of-the-script"
    assert not inner_request.body.keys() & {"tools", "tool_choice"}
    assert collect_tool_results(in_process_project, [ask_model], **options) == ["First.", "Second."]
    assert len(server.requests) == 5


def test_ask_model_enforces_budget_and_records_refusal(in_process_project):
    ask_call = build_tool_call("ask_model", question="Why?")
    assert collect_tool_results(in_process_project, [ask_model], ask_call, Answer("No.", finish="refusal"))[
        0
    ].startswith("Error")
    configure(max_requests=get_run().budget.request_count + 1)
    with pytest.raises(BudgetExceeded):
        collect_tool_results(in_process_project, [ask_model], ask_call, model="another")
    assert len(in_process_project.server.requests) == 4


def test_tool_identities_are_pinned(project):
    project.write("tools/double.py", TOOL_SOURCE)
    assert saved("double").identity() == {"saved": "double", "id": "33d75919a20f"}
    assert ask_model.identity() == {
        "name": "ask_model",
        "takes": "question: str",
        "description": "Ask a language model one question. "
        "It has no tools and sees none of this conversation.",
    }
    assert create_tool.identity() == {
        "name": "create_tool",
        "takes": "name: str, source: str, replace: bool = false",
        "description": "Write a new tool in Python, which you can call from your next step on.\n\n"
        "`source` is a whole module. It defines one function called `name`, "
        "with type hints and a docstring,\n"
        "which returns its result. Set `replace` to overwrite a tool of that name.",
    }


def test_lookup_finds_tools_by_name_and_suggests_corrections(project):
    project.write("tools/double.py", TOOL_SOURCE)
    Conversation("all", tools=[catalog.get_tool(name) for name in (*tools.BUILT_IN, "double")])
    assert catalog.get_tool("create_tool") is create_tool
    for typo, name in (("ask_modle", "ask_model"), ("doubel", "double")):
        with pytest.raises(ConfigError, match=f"Did you mean '{name}'"):
            catalog.get_tool(typo)


def test_tools_command_lists_tools_without_running_them(project):
    project.write("tools/double.py", TOOL_SOURCE)
    project.write("tools/release.py", "print('no tool')")
    rows = [" ".join(row.split()) for row in project.chatscript("tools").stdout.splitlines()]
    assert "double saved no Twice n." in rows and not consume_run_marker(project)
    assert any(row.startswith("create_tool built in yes Write a new tool") for row in rows)
    assert {row.split()[0] for row in rows[1:]} == {*tools.BUILT_IN, "mcp(...)", "double"}

    script_without_mcp = (
        "import sys; sys.modules['mcp'] = None; from chatscript.cli import cli; cli(['tools'])"
    )
    result = project.run_command(sys.executable, "-c", script_without_mcp)
    assert "mcp(...) not installed" in " ".join(result.stdout.split()) and "[tools]" in result.stderr


def test_declaring_tools_imports_no_heavy_library(project):
    project.write("tools/double.py", TOOL_SOURCE)
    script = """
        import sys
        from chatscript.tools import ask_model, create_tool, mcp, saved

        Conversation("light", tools=[ask_model, create_tool, mcp("server"), saved("double")])
        print(sorted({"asyncio", "mcp", "openai", "pydantic"} & sys.modules.keys()))
    """
    assert project.python(script).stdout == "[]\n"
