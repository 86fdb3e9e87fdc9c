"""Every command and every kind of replay handles a damaged transcript, or raises `ChatscriptError`."""

import json
import random
import shutil
from contextlib import contextmanager, suppress
from datetime import date
from importlib import import_module

import pytest
import yaml
from click.testing import CliRunner
from support.mutations import (
    INVALID_JSON_VALUES,
    build_nested_arrays,
    count_trace_events,
    mutate_json,
    mutate_text,
)
from support.project import FORMAT1_DIRECTORY
from support.stress_sizes import choose_size

import chatscript
from chatscript import ChatscriptError, ConfigError, Conversation
from chatscript.cli.chat.saved_chat import SavedChat
from chatscript.conversation.options import Options
from chatscript.replay.store import get_store
from chatscript.replay.transcript.parsing import parse_transcript
from chatscript.replay.transcript.rendering import render_transcript

FORMAT1_CONVERSATIONS = FORMAT1_DIRECTORY / "conversations"
TRANSCRIPT_NAMES = sorted(
    path.relative_to(FORMAT1_CONVERSATIONS).as_posix()[:-5] for path in FORMAT1_CONVERSATIONS.rglob("*.yaml")
)
FIELD_NAMES = [
    *("attachments", "aside", "from", "replaced", "settings", "calls", "finish", "source", "context"),
    *("native", "since", "notes", "typed", "usd", "schema", "assistant", "instructions"),
    *sorted(Options.__annotations__),
]
REPLY = {"assistant": "x", "key": "a" * 32 + "/" + "b" * 12}
ENDPOINT_CALLS = {
    "once": lambda: chatscript.once("value", date.today),
    "embed": lambda: chatscript.embed(["fog", "mist"]),
    "complete": lambda: chatscript.complete("The fog", max_tokens=20),
    "image": lambda: chatscript.image("A harbour."),
    "speak": lambda: chatscript.speak("Hello.", to="hello.wav", model="fixture-tts"),
    "moderate": lambda: chatscript.moderate("Some violence here.").reason,
    "transcribe": lambda: chatscript.transcribe(b"RIFF\0\0\0\0WAVE fixture"),
}


def read_format1_transcript(name):
    return (FORMAT1_CONVERSATIONS / f"{name}.yaml").read_text(encoding="utf-8")


def build_transcript(*messages, **top_level_fields):
    return json.dumps(
        {"format": 1, **top_level_fields, "lines": [{"messages": messages}], "end": True}
    ).encode()


def generate_parsable_mutation(rng, name, replacement_values=INVALID_JSON_VALUES):
    """Return a mutation of the format 1 transcript `name` that `parse` accepts."""
    original = yaml.safe_load(read_format1_transcript(name))
    while True:
        data = json.dumps(mutate_json(rng, original, replacement_values, FIELD_NAMES)).encode()
        with suppress(ConfigError):
            parse_transcript(data, name)
            return data


@contextmanager
def copy_format1_directories(project, *subdirectories):
    """Copy `subdirectories` of the format 1 fixture into `project`, and delete them on exit."""
    root = project.conversations
    for subdirectory in subdirectories:
        shutil.copytree(FORMAT1_CONVERSATIONS / subdirectory, root / subdirectory)
    yield root
    if open_directory := get_store().directories.pop(str(root), None):
        open_directory.cache.close()
    shutil.rmtree(root)


def invoke_command(name, *args):
    """Run the command `name` in process, and assert that its output has no terminal control codes."""
    module = import_module(f"chatscript.cli.commands.{name}")
    result = CliRunner().invoke(module.command, args, catch_exceptions=False)
    assert not set(result.output) & set("\x1b\x07\x9b\0")
    return result


def run_all_operations(name):
    """Run every command and resume on transcript `name`, and return the labels of those that failed."""
    failed_operations = []

    @contextmanager
    def record_failure(label):
        try:
            yield
        except ChatscriptError:
            failed_operations.append(label)

    for args in (
        *(["show", name, "--format", format] for format in ("text", "md", "json", "html", "py")),
        *(["show", f"{name}#1:{turn}", "--sent"] for turn in (1, 2)),
        *(["list"], ["log", name], ["diff", name], ["takes", f"{name}#1:1"], ["pick", f"{name}#1:1", "1"]),
        ["cache", "info"],
    ):
        with record_failure(label := " ".join(args)):
            if invoke_command(*args).exit_code:
                failed_operations.append(label)
    with record_failure("resume"):
        bot = Conversation.resume(name)
        bot.user("more")
        bot.assistant()
        bot.rewind(0)
    with record_failure("chat"):
        thread = SavedChat.open(name)
        thread.user("more")
        thread.generate_reply()
        thread.undo_turn()
    return failed_operations


@pytest.fixture
def fixture_provider_project(in_process_project, monkeypatch):
    """An in-process project that uses the format 1 fixture's provider and records no transcript entries."""
    monkeypatch.setenv("CHATSCRIPT_PROVIDER", "test-fixture")
    monkeypatch.setattr(get_store(), "record_entries", lambda *_: None)
    return in_process_project


@pytest.mark.slow
def test_garbled_transcript_raises_with_line_number_or_round_trips():
    rng, accepted_count = random.Random(1), 0
    for _ in range(iteration_count := choose_size(600, 60_000)):
        try:
            parsed = parse_transcript(
                mutate_text(rng, read_format1_transcript(rng.choice(TRANSCRIPT_NAMES))).encode(), "file"
            )
        except ConfigError as error:
            assert str(error).startswith(("Cannot read file, line ", "file has format "))
            continue
        accepted_count += 1
        reparsed = parse_transcript(render_transcript(parsed.name, parsed.lines), "file")
        messages = [
            [[entry.message[:4] for entry in line.entries] for line in version.lines]
            for version in (parsed, reparsed)
        ]
        assert messages[0] == messages[1]
    assert iteration_count / 20 < accepted_count < iteration_count / 2


@pytest.mark.slow
@pytest.mark.allow_violations("")  # a mutated history may make any request invalid
def test_mutated_transcript_crashes_no_command(fixture_provider_project, server):
    rng, iteration_count = random.Random(2), choose_size(10, 1200)
    for _ in range(iteration_count):
        name = rng.choice([name for name in TRANSCRIPT_NAMES if "~" not in name])
        with copy_format1_directories(fixture_provider_project, "media") as root:
            (file := root / f"{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
            file.write_text(read_format1_transcript(name), encoding="utf-8")
            invoke_command("list")  # so that there is a version to compare with
            file.write_bytes(generate_parsable_mutation(rng, name))
            run_all_operations(name)
    assert len(server.requests) > iteration_count / 2


SUMMARY = {"value": "", "aside": "summary of turns 1 to 1", "key": REPLY["key"]}


@pytest.mark.parametrize(
    "data",
    [
        build_transcript(),
        build_transcript(SUMMARY, REPLY | {"context": {"notes": ["c9421179"]}}, settings={"memory": []}),
        build_transcript({"user": "hi"}, REPLY, settings={"schema": {"type": "object", "$ref": "#"}}),
        build_transcript(REPLY, settings={"model": None}),
    ],
    ids=["no message", "a summary of nothing", "a circular schema", "no model"],
)
def test_fuzzing_regressions_fail_only_expected_operations(fixture_provider_project, data):
    fixture_provider_project.write("conversations/bot.yaml", data.decode())
    # There is no earlier version to compare with, and no recorded request matches the invented cache key.
    expected_failures = {"diff bot", "show bot#1:1 --sent", "show bot#1:2 --sent"}
    if data == build_transcript():  # it has no turn
        expected_failures |= {"takes bot#1:1", "pick bot#1:1 1"}
    assert set(run_all_operations("bot")) == expected_failures
    assert invoke_command("show", "bot").exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("endpoint", ENDPOINT_CALLS)
def test_mutated_recording_replays_or_raises_chatscript_error(fixture_provider_project, endpoint):
    chatscript.configure(mode="offline")
    rng, names = (
        random.Random(3),
        [name for name in TRANSCRIPT_NAMES if name.startswith(f"calls/{endpoint}/")],
    )
    with copy_format1_directories(fixture_provider_project, "media", f"calls/{endpoint}") as root:
        for _ in range(choose_size(8, 200)):
            name = rng.choice(names)
            (message,) = (
                line["messages"][-1] for line in yaml.safe_load(read_format1_transcript(name))["lines"]
            )
            values = [
                mutate_text(rng, message["value"]),
                build_nested_arrays(5000),
                f"media/../../{'0' * 32}.png",
            ]
            if endpoint in ("once", "moderate"):
                tags = ["$tuple", "$dict", "$uuid.UUID", "$decimal.Decimal", "$os.system"]
                values += [json.dumps(mutate_json(rng, json.loads(message["value"]), names=tags))] * 3
            edited = read_format1_transcript(name).replace(
                f"|-\n      {message['value']}", json.dumps(rng.choice(values))
            )
            for data in (edited.encode(), generate_parsable_mutation(rng, name)):
                (root / f"{name}.yaml").write_bytes(data)
                with suppress(ChatscriptError):
                    ENDPOINT_CALLS[endpoint]()
                get_store().directories.pop(str(root)).cache.close()
            (root / f"{name}.yaml").write_text(read_format1_transcript(name), encoding="utf-8")
        assert ENDPOINT_CALLS[endpoint]()


def test_once_value_with_wrong_type_tag_is_rejected(fixture_provider_project):
    edited = read_format1_transcript("calls/once/value").replace('"$tuple"', '"$uuid.UUID"')
    fixture_provider_project.write("conversations/calls/once/value.yaml", edited)
    with pytest.raises(ConfigError, match="cannot be read"):
        ENDPOINT_CALLS["once"]()


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (ALIAS_BOMB.encode(), "line 1: text that starts with & or !"),
        (b"a: *a", "aliases"),
        (build_nested_arrays(100_000).encode(), "line 1: .*nest"),  # a recent libyaml has a limit of its own
        (b"- " * 100_000, "nested more than 100 deep"),
        (build_transcript(REPLY, settings={"model": "m" * 1001}), "at most 1,000 characters"),
        (build_transcript(REPLY | {"model": "m" * 1001}), "at most 1,000 characters"),
        (build_transcript(REPLY | {"usage": {"usd": 1e308}}), "no reply costs"),
        (build_transcript(REPLY | {"context": {"since": []}}), "context is damaged"),
        (build_transcript(REPLY | {"context": {"notes": [[]]}}), "context is damaged"),
    ],
    ids=range(9),
)
def test_transcript_over_parser_limit_is_rejected_in_bounded_steps(data, expected_message):
    def assert_parse_fails():
        with pytest.raises(ConfigError, match=expected_message):
            parse_transcript(data, "file")

    assert count_trace_events(assert_parse_fails) < 100_000


def test_transcript_over_size_limit_is_rejected(in_process_project):
    with in_process_project.write("conversations/bot.yaml", "").open("ab") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ConfigError, match="at most 1 GiB"):
        Conversation.resume("bot")


def test_parse_cost_is_linear_in_message_count():
    def count_parse_steps(message_count):
        results = [{"tool": "", "key": REPLY["key"]}] * message_count
        data = build_transcript(
            *[{"user": "hi"}] * message_count, REPLY | {"calls": [{}] * message_count}, *results
        )
        return count_trace_events(lambda: parse_transcript(data, "file"))

    assert count_parse_steps(choose_size(400, 20_000)) < 4.2 * count_parse_steps(choose_size(100, 5000))
