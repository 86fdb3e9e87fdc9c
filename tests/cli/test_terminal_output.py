"""Terminal rendering while a script runs."""

import re
import signal

import pytest
from support.fake import Answer, Failure, Raw
from support.terminal import Terminal

PROMPT_LOOP_SCRIPT = """
    import sys
    bot = Conversation("bot")
    for prompt in sys.argv[1:] or ["hello"]:
        bot.user(prompt)
        bot.assistant()
"""
CONTROL_SEQUENCES = "\x1b]0;owned\x07\x1b[2J\x9b31m"
ESCAPED_SEQUENCES = r"\x1b]0;owned\x07\x1b[2J\x9b31m"


def start_script(project, source=PROMPT_LOOP_SCRIPT, *args, **terminal_options):
    """Start `source` with `chatscript run` on a pseudo-terminal, and return the terminal."""
    project.write("script.py", source)
    return Terminal(project, "run", "script.py", *args, **terminal_options)


def run_script(project, source=PROMPT_LOOP_SCRIPT, *args, status=0, **terminal_options):
    """Run `source` on a pseudo-terminal until it exits with `status`, and return the terminal."""
    with start_script(project, source, *args, **terminal_options) as terminal:
        terminal.finish(status)
    return terminal


def create_stalled_stream(text):
    """Return a streamed response that sends `text` and then stalls."""
    chunk = {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": None}]}
    return Raw(events=[chunk, b"[DONE]"], pause=600)


def test_warning_is_printed_on_its_own_row_above_spinner(project):
    project.write("notes/fog.md", "Fog is a cloud.")
    project.write("notes/LICENSE", "Free.")
    project.write("assistants.yaml", "reader: {memory: [knowledge: notes/]}")
    with Terminal(project, "chat", "--assistant", "reader") as terminal:
        terminal.wait_for("Ctrl-D leaves")
        terminal.child.send("What is fog?\r")
        terminal.wait_for("notes/LICENSE")
    assert "\nWarning: Knowledge left out" in terminal.text


def test_partial_reply_renders_as_markdown_and_ctrl_c_restores_cursor(project, server):
    server.script("First.", create_stalled_stream("A **strong** start"))
    with start_script(project, PROMPT_LOOP_SCRIPT, "one", "two") as terminal:
        terminal.wait_for("A strong start")
        assert terminal.get_style("strong").bold
        terminal.child.sendintr()
        text = terminal.finish(130)
    assert not terminal.screen.cursor.hidden
    assert "Interrupted" in text and "Traceback" not in text
    assert "0 turns replayed, 1 asked" in text
    assert "First." in project.get_transcript_path("bot").read_text()


def test_end_of_long_reply_is_visible_and_cursor_stays_visible_after_sigkill(project, server):
    server.script(create_stalled_stream("\n".join(f"row {i}." for i in range(60))))
    with start_script(project) as terminal:
        terminal.wait_for("row 59.")
        terminal.child.kill(signal.SIGKILL)
        terminal.finish(None)
    assert not terminal.screen.cursor.hidden


def test_reply_taller_than_screen_is_printed_once(project, server):
    rows = [f"row {i} " + "wide " * (i % 30) for i in range(40)]
    server.script(Answer("\n".join([*rows[:10], "```python", *rows[10:30], "```", *rows[30:]]), pause=0.12))
    text = run_script(project, rows=12).text
    assert re.findall(r"row (\d+)", text) == [str(i) for i in range(40)]


def test_terminal_shows_turn_sources_retries_and_summary_line(project, server):
    project.run(PROMPT_LOOP_SCRIPT, "one")
    server.script(Failure(429, "Slow down", headers={"retry-after-ms": "10"}))
    terminal = run_script(
        project, PROMPT_LOOP_SCRIPT + '    bot.user("three")\n    bot.assistant("mine")\n', "one", "two"
    )
    turn_labels = re.findall(r"^bot:(\d) (live|replayed|scripted)\b", terminal.text, re.MULTILINE)
    assert turn_labels == [("1", "replayed"), ("2", "live"), ("3", "scripted")]
    assert len({terminal.get_style(turn_source).fg for _, turn_source in turn_labels}) == 3
    assert "retry 1 of" in terminal.text
    summary_line = terminal.text[terminal.text.index("1 turn replayed") :].replace("\n", "")
    assert re.fullmatch(
        r"1 turn replayed, 1 asked, 1 scripted; .*transcripts in conversations/", summary_line
    )


def test_text_resembling_markup_is_printed_verbatim(project, server):
    rows = [
        "[/INST] and [bold]list[int][/bold]",
        "<answer>4</answer> &amp; :warning:",
        "2*x*y and a_b_c",
        "x**2 + y**2 in __init__",
        "f(x)*g(x) + h(x)*k(x)",
        r"\(a\) C:\dir\*.py and table[i](x)",
    ]
    other_replies = ["42.", "| a |\n|---|\n| b | surplus |"]
    server.script("\n".join([*rows, "Still *slanted*, **heavy:** and (**inner**)."]), *other_replies)
    live, replayed = (run_script(project, PROMPT_LOOP_SCRIPT, "a", "b", "c") for _ in range(2))
    for terminal in (live, replayed):
        assert {*rows, "42.", "| b | surplus |"} <= set(terminal.text.splitlines())
    assert "Still slanted, heavy: and (inner)." in live.text
    assert live.get_style("slanted").italics and live.get_style("heavy").bold
    assert "3 turns replayed" in replayed.text


@pytest.mark.parametrize("raise_statement", ["raise", "raise ValueError(reply)"])
def test_control_sequences_are_printed_escaped(project, server, raise_statement):
    server.script(f"reply {CONTROL_SEQUENCES}", Failure(400, f"error {CONTROL_SEQUENCES}"))
    source = f"""
        bot = Conversation({"name " + CONTROL_SEQUENCES!r})
        bot.user({"prompt " + CONTROL_SEQUENCES!r})
        reply = bot.assistant()
        bot.user("again")
        try:
            bot.assistant()
        except Exception:
            {raise_statement}
    """
    terminal = run_script(project, source, status=1, columns=200)
    for field_name in ("name", "prompt", "reply", "error"):
        assert f"{field_name} {ESCAPED_SEQUENCES}" in terminal.text
    assert not re.search(rb"\x1b\]|\x07|\x1b\[2J|\xc2\x9b", terminal.raw)


def test_ascii_terminal_prints_non_ascii_reply_escaped_once(project, server):
    reply = "“雾” 🌫 " * 12 + "end"
    server.script(Answer(reply, pause=0.12))
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for _ in ("live", "replayed"):
        terminal = run_script(project, env=env)
        assert terminal.raw.isascii()
        assert terminal.text.replace("\n", "").count(r"\u96fe") == 12
    assert reply in project.get_transcript_path("bot").read_text(encoding="utf-8")


def test_reply_streamed_by_script_is_not_printed_twice(project, server):
    server.script(Answer("only once here", pause=0.05))
    source = """
        bot = Conversation("bot")
        bot.user("hello")
        for chunk in bot.stream():
            print(chunk, end="", flush=True)
    """
    assert run_script(project, source).text.count("only once here") == 1


def test_progress_bar_shows_sizes_on_narrow_screen_and_is_removed_when_done(project):
    source = """
        import os, time
        from chatscript.core import events
        from chatscript.core.run import emit
        label = "Downloading HuggingFaceTB/SmolLM2-360M-Instruct/model.safetensors"
        emit(events.Progress(label, 250_000_000, 700_000_000, "bytes"))
        while not os.path.exists("seen"):
            time.sleep(0.02)
        emit(events.Progress(label, 700_000_000, 700_000_000, "bytes"))
    """
    with start_script(project, source, columns=80) as terminal:
        terminal.wait_for("250.0 MB of 700.0 MB")
        project.write("seen", "")
        assert "700.0 MB" not in terminal.finish()


def test_replay_imports_no_slow_modules(project):
    project.run(PROMPT_LOOP_SCRIPT)
    text = run_script(project, env={"PYTHONPROFILEIMPORTTIME": "1"}, columns=140).text
    imported_modules = set(re.findall(r"^import time:.*\| +(\w+)", text, re.MULTILINE))
    assert "1 turn replayed" in text and "diskcache" in imported_modules
    assert not imported_modules & {"rich", "openai", "yaml", "asyncio", "markdown_it", "multiprocessing"}
