"""Calls that need confirmation, and Ctrl-C while a tool runs."""

import asyncio
from functools import partial

import pytest
from support.api_requests import create_conversation
from support.fake import Answer
from support.notebook import start_kernel
from support.terminal import Terminal
from support.tool_calls import create_tool_responder, get_tool_results, run_tool_call

from chatscript import configure, tool

pytestmark = pytest.mark.usefixtures("any_model")

SETUP_SOURCE = """
from chatscript import Conversation, tool

@tool(confirm=True)
def erase(path: str):
    return "erased"

bot = Conversation("bot", tools=[erase])
bot.user("hi")
"""
BLOCKING_SCRIPT = SETUP_SOURCE + "print(bot.assistant())\n"
STREAMING_SCRIPT = SETUP_SOURCE + "print(''.join(bot.stream()))\n"


@pytest.fixture(autouse=True)
def erase_responder(server):
    server.responder = create_tool_responder("erase", path="old\x1b[2J\nnotes.txt")


def test_tool_call_is_denied_without_terminal_unless_yes_flag_is_set(preloaded_project):
    denied = preloaded_project.run(BLOCKING_SCRIPT)
    assert (
        denied.stdout.startswith("got Denied") and "--yes" in denied.stderr and "tool denied" in denied.stderr
    )
    assert preloaded_project.run(BLOCKING_SCRIPT, "--offline", "--yes").stdout == denied.stdout
    assert preloaded_project.run(BLOCKING_SCRIPT, "--yes").stdout == "got erased\n"
    assert preloaded_project.run(BLOCKING_SCRIPT, "--offline").stdout == "got erased\n"
    # Each run of the tool needs its own confirmation.
    assert preloaded_project.run(BLOCKING_SCRIPT).stdout == denied.stdout


def test_terminal_prompt_shows_arguments_and_repeats_after_denial(project):
    project.write("script.py", BLOCKING_SCRIPT)
    for answer, expected_output in (("", "got Denied"), ("y", "got erased")):
        with Terminal(project, "run", "script.py") as terminal:
            terminal.wait_for("Allow it? [y/N]")
            assert "| old\\x1b[2J\n    | notes.txt" in terminal.text
            terminal.child.sendline(answer)
            assert expected_output in terminal.finish()


@pytest.mark.parametrize("source", [BLOCKING_SCRIPT, STREAMING_SCRIPT], ids=["plain", "streamed"])
def test_ctrl_c_at_confirmation_prompt_does_not_run_tool(project, source):
    project.write("script.py", source)
    with Terminal(project, "run", "script.py") as terminal:
        terminal.wait_for("Allow it? [y/N]")
        terminal.send_interrupt()
        assert "erased" not in terminal.finish(130)


def test_next_message_is_accepted_after_ctrl_c_in_tool(project, server):
    source = """
        import time

        def wait():
            print("waiting", flush=True)
            time.sleep(60)

        bot = Conversation("bot", tools=[wait])
        bot.user("hi")
        try:
            bot.assistant()
        except KeyboardInterrupt:
            bot.user("never mind")
            print(bot.assistant())
    """
    project.write("script.py", source)
    server.script(Answer(calls=[("wait", {})] * 2), "very well")
    with Terminal(project, "run", "script.py") as terminal:
        terminal.wait_for("waiting")
        terminal.send_interrupt()
        assert "very well" in terminal.finish()
    assert server.requests[-1].messages == [("user", "hi"), ("user", "never mind")]


def test_notebook_prompts_for_confirmation(project):
    with start_kernel(project) as run_cell:
        assert "got Denied" in run_cell(BLOCKING_SCRIPT, answer=None)
        assert "got Denied" in run_cell(STREAMING_SCRIPT, answer="n")
        cell_output = run_cell(SETUP_SOURCE + "print(await bot.assistant_async())", answer="y")
        assert "notes.txt" in cell_output and "got erased" in cell_output


def test_approve_callback_receives_only_valid_calls_in_order(in_process_project, server):
    approval_requests = []

    def approve_call(name, arguments):
        approval_requests.append((name, arguments))
        return arguments["n"] == 2

    @tool(confirm=True)
    def erase(n: int):
        return "erased"

    configure(approve=approve_call)
    server.script(Answer(calls=[("erase", {"n": n}) for n in (1, 2, "x")]))
    bot = create_conversation(tools=[erase])
    bot.assistant()
    assert [result.split(":")[0] for result in get_tool_results(bot)] == ["Denied", "erased", "Error"]
    assert approval_requests == [("erase", {"n": 1}), ("erase", {"n": 2})]


@pytest.mark.parametrize(("decision", "expected"), [(True, "erased"), (False, "Denied")])
def test_approve_callback_may_be_async(in_process_project, decision, expected):
    async def approve_call(name, arguments):
        await asyncio.sleep(0)
        return decision

    configure(approve=approve_call)
    erase = tool(lambda path: "erased", name="erase", confirm=True)
    assert create_conversation("blocking", tools=[erase]).assistant().startswith(f"got {expected}")
    assert asyncio.run(create_conversation("async", tools=[erase]).assistant_async()).startswith(
        f"got {expected}"
    )


def test_bound_or_renamed_tool_still_requires_confirmation(in_process_project, server):
    erase = tool(lambda path="": "erased", name="erase", confirm=True)
    configure(approve=False)
    for variant in (tool(erase, name="remove"), tool(partial(erase, path="a"))):
        assert run_tool_call(server, variant).startswith("Denied")
