"""Seeded properties of transcripts, names and replay."""

import random
import shutil
import unicodedata
from contextlib import suppress
from pathlib import PurePosixPath, PureWindowsPath

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.conversations import build_chat_script

from chatscript import ConfigError
from chatscript.core.messages import Call, Entry, Message, Take, Usage
from chatscript.replay.paths import RESERVED_DIRECTORIES, compute_stem
from chatscript.replay.transcript.lines import Line
from chatscript.replay.transcript.parsing import parse_transcript
from chatscript.replay.transcript.rendering import render_transcript

SPECIAL_STRINGS = [
    *" \t\n\r\0\x1b\x7f\x85\xa0\u2028\u3000\ufeff\uffff\ud800\"'\\#:-|>&*!%@`?,[]{}~=é霧🌫",
    *("\r\n", "\n\n", "  ", "no", "null", "1e3", "0x1", "12:30", "---", "...", "<<", "<<<<<<< ", "\\ud800"),
    *("end: true", "format: 2", "word"),
]
NAME_PARTS = [
    *"/\\.aA ~_:\0\nßſ霧\ud800",
    "..",
    "calls",
    "Media",
    ".cache",
    "con",
    ".yaml",
    "é",
    "e\u0301",
    "x" * 79,
]
texts = st.lists(st.sampled_from(SPECIAL_STRINGS), max_size=8).map("".join) | st.text()
names = st.lists(st.sampled_from(NAME_PARTS), min_size=1, max_size=6).map("".join) | st.text(min_size=1)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


def build_line(text, value):
    """Return a line with `text` and `value` in every field that can hold them."""
    keyed_settings = {"model": text, "extra": {text: value}}
    call = Call(text, text, text)
    model_take = Take(text, (call,), model=text, usage=Usage(3, 2, 1), cost=1e-05, native={"item": value})
    return Line(
        [
            Entry(Message("user", text)),
            Entry.from_take("assistant", "a" * 32, model_take.with_id(), keyed_settings),
            Entry.from_take("tool", "b" * 32, Take(text, source="code").with_id(), answers=call),
            Entry.from_take("assistant", "c" * 32, Take(text, source="scripted").with_id(), {}),
        ]
    )


@pytest.mark.slow
@settings(max_examples=400)
@given(texts, json_values)
def test_any_text_and_json_value_round_trip_through_transcript(text, value):
    rendered = render_transcript(text, [build_line(text, value)])
    trimmed = b"\r\n".join(text_line.rstrip() for text_line in rendered.split(b"\n"))
    for version in (rendered, trimmed):
        assert parse_transcript(version, "file") == (text, [build_line(text, value)], [])
    pyyaml_document = yaml.safe_load(rendered)
    assert pyyaml_document["name"] == pyyaml_document["lines"][0]["messages"][0]["user"] == text
    assert pyyaml_document["settings"]["extra"] == {text: value}


def test_any_text_and_name_replay_without_cache(project):
    rng = random.Random(1)
    cases = {
        "".join(rng.choices(NAME_PARTS, k=3)): "".join(rng.choices(SPECIAL_STRINGS, k=6)) for _ in range(200)
    }
    script = f"for name, text in {cases!a}.items():\n    bot = Conversation(name)\n    bot.user(text)\n    "
    project.python(script + "bot.assistant(text)")
    assert len(list(project.conversations.rglob("*.yaml"))) == len(cases)
    clone = project.clone()
    # The history has the exact text, and the return value has U+FFFD for an unpaired surrogate.
    check_source = (
        r"print(bot.assistant() == text.replace('\ud800', '\ufffd'), bot.messages[-1].content == text)"
    )
    assert clone.python(script + check_source).stdout == "True True\n" * len(cases)


def casefold_path(path):
    return unicodedata.normalize("NFD", path).casefold()


@pytest.mark.slow
@settings(max_examples=300)
@given(names, names)
@example(" calls/a", ".media/a")
def test_distinct_names_map_to_distinct_paths_inside_directory(first_name, second_name):
    similar_names = {
        first_name,
        second_name,
        first_name.upper(),
        first_name.lower(),
        first_name + ".",
        compute_stem(first_name),
        f"{first_name}.yaml/{second_name}",
    }
    files = [PurePosixPath(casefold_path(compute_stem(name)) + ".yaml") for name in similar_names]
    assert len(set(files)) == len(similar_names)
    assert not set(files) & {directory for file in files for directory in file.parents}
    for file in files:
        assert PureWindowsPath(file).parts == file.parts and not file.is_absolute()
        assert file.parts[0] not in RESERVED_DIRECTORIES
        assert not any(part.startswith(".") or len(part.encode()) > 255 for part in file.parts)


@pytest.mark.parametrize("seed", range(3))
def test_only_unrecorded_prompt_prefixes_are_requested(preloaded_project, server, seed):
    rng = random.Random(seed)
    prompts, recorded_replies = ["a", "b"], {}
    for _ in range(12):
        index = rng.randrange(len(prompts) + 1)
        prompts[index : index + rng.randrange(2)] = rng.choices("ab", k=rng.randrange(2))
        prompts = prompts or ["a"]
        if rng.random() < 0.2:
            preloaded_project.get_transcript_path("bot").unlink(missing_ok=True)
        request_count = len(server.requests)
        result = preloaded_project.run(
            build_chat_script(*prompts) + rng.choice(["", "", "1 / 0"]), status=None
        )
        prefixes = [tuple(prompts[: n + 1]) for n in range(len(prompts))]
        requested_prefixes = [
            tuple(text for role, text in r.messages if role == "user")
            for r in server.requests[request_count:]
        ]
        assert requested_prefixes == [prefix for prefix in prefixes if prefix not in recorded_replies]
        for prefix, reply in zip(prefixes, result.stdout.splitlines(), strict=True):
            assert recorded_replies.setdefault(prefix, reply) == reply
    shutil.rmtree(preloaded_project.conversations / ".cache")
    assert preloaded_project.run(build_chat_script(*prompts), "--offline").stdout == result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("text", ["two\nrows", "half a pair \ud800"])
def test_mutated_transcript_is_rejected_or_round_trips(text):
    rng = random.Random(2)
    original = render_transcript("bot", [build_line(text, [1.5, None])]).decode()
    insertions = [
        *SPECIAL_STRINGS,
        "",
        "true",
        "1e999",
        "[]",
        "{}",
        "\\U99999999",
        "%YAML 1." + "1" * 5000 + "\n",
    ]
    accepted_count = 0
    for _ in range(700):
        start = rng.choice([0, *(i + 1 for i, character in enumerate(original) if character in ' \n"')])
        mutated = original[:start] + rng.choice(insertions) + original[start + rng.choice([0, 0, 1, 7, 40]) :]
        document = None
        with suppress(ConfigError):
            document = parse_transcript(mutated.encode(errors="surrogatepass"), "file")
        if document:
            accepted_count += 1
            assert parse_transcript(render_transcript(document.name, document.lines), "file").edits == []
    assert 0 < accepted_count < 700


def test_transcript_truncated_at_any_offset_is_rejected():
    rendered = render_transcript("bot", [build_line("end: true\n", None)]).rstrip()
    for length in range(len(rendered)):
        with pytest.raises(ConfigError, match=r"Cannot read file, line \d+"):
            parse_transcript(rendered[:length], "file")
