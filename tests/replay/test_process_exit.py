"""Transcripts are complete after SIGTERM and SIGHUP, and when workers come from os.fork or subprocess."""

import signal

import pytest
from support.conversations import read_transcript_lines

PREAMBLE = """
import os, signal, subprocess, sys, time
from chatscript import Conversation, parallel
from chatscript.replay.transcript import writer
writer.MIN_DELAY = 600  # so that the background thread writes nothing

def talk(prompt):
    bot = Conversation("bot")
    bot.user(prompt)
    bot.assistant("ok")
"""


@pytest.mark.parametrize(("command", "signal_name"), [("run", "SIGTERM"), ("python", "SIGHUP")])
def test_signal_writes_transcripts_and_drops_no_line(project, command, signal_name):
    run_script = getattr(project, command)
    run_script(PREAMBLE + "talk('old')")
    source = f"parallel(talk, 'ab')\nos.kill(os.getpid(), signal.{signal_name})\ntime.sleep(30)"
    assert "Traceback" not in run_script(PREAMBLE + source, status=-getattr(signal, signal_name)).stderr
    assert read_transcript_lines(project) == [["old"], ["a"], ["b"]]


def test_signal_inside_transaction_writes_transcripts_and_stops_next_turn(project):
    source = """
from chatscript.replay.store import open_directory
talk("a")
with open_directory().cache.transaction():
    signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGTERM)
bot = Conversation("late")
bot.user("b")
bot.assistant()
"""
    assert project.python(PREAMBLE + source, status=-signal.SIGTERM).requests == 0
    assert read_transcript_lines(project) == [["a"]]


def test_program_that_chains_to_previous_signal_handler_continues(project):
    source = """
previous_handler = signal.signal(signal.SIGTERM, lambda *arguments: previous_handler(*arguments))
signal.raise_signal(signal.SIGTERM)
talk("a")
"""
    project.python(PREAMBLE + source)
    assert read_transcript_lines(project) == [["a"]]


FORK_SCRIPT = """
for worker in "ab":
    if not os.fork():
        talk(worker)
        os._exit(0)
    os.wait()
talk(sys.argv[1])
"""
SUBPROCESS_SCRIPT = """
if len(sys.argv[1]) > 1:
    for worker in "ab":
        subprocess.run([sys.executable, __file__, worker], check=True)
talk(sys.argv[1])
"""


@pytest.mark.parametrize(
    "source",
    [FORK_SCRIPT, "writer.FAST_WRITE_DURATION = 0" + FORK_SCRIPT, SUBPROCESS_SCRIPT],
    ids=["fork", "fork with deferred writes", "subprocess"],
)
def test_lines_of_workers_survive_recording_and_replay(preloaded_project, source):
    preloaded_project.run(PREAMBLE + source, "--", "first")
    assert read_transcript_lines(preloaded_project) == [["a"], ["b"], ["first"]]
    preloaded_project.run(PREAMBLE + source, "--", "second")
    assert read_transcript_lines(preloaded_project) == [["a"], ["b"], ["first"], ["second"]]
    preloaded_project.run(PREAMBLE + "subprocess.run([sys.executable, '-c', ''])\ntalk('alone')")
    assert read_transcript_lines(preloaded_project) == [["alone"]]
