"""`image`: the function, its output files, the tool and the command."""

import json
import shutil
from base64 import b64encode
from pathlib import Path

import pytest
from support.fake import Answer, Failure, Raw
from support.fake.forms import parse_form
from support.fake.images import create_png
from support.project import REPOSITORY

from chatscript import ConfigError, Conversation, ModelError, configure, image, tools

ONE_IMAGE_RESPONSE = Raw({"data": [{"b64_json": b64encode(create_png()).decode()}]})


def test_image_generates_edits_and_creates_variations(in_process_project):
    paths = image("A red fox", count=2, size="1536x864", quality="low")
    assert [path.read_bytes() for path in paths] == [create_png(seed=16), create_png(seed=17)]
    assert paths[0].parent == in_process_project.conversations / "outputs/images"
    assert paths[0].name.startswith("a-red-fox-")
    image("Add a hat", source=paths[0], mask=create_png(alpha=True))
    image(source=[str(paths[0]), create_png()], count=3)
    generation_request, edit_request, variation_request = in_process_project.server.requests
    expected_fields = {"prompt": "A red fox", "n": 2, "size": "1536x864", "quality": "low"}
    assert generation_request.body == expected_fields | {"model": "gpt-image-2.6-flare"}
    assert (parse_form(edit_request)["image"].data, parse_form(edit_request)["mask"].data) == (
        create_png(seed=16),
        create_png(alpha=True),
    )
    assert [source.data for source in parse_form(variation_request)["image"]] == [
        create_png(seed=16),
        create_png(),
    ]
    assert "variation" in variation_request.prompt and not in_process_project.server.violations


def test_template_prompt_shares_the_cache_key_of_its_text(in_process_project):
    animal = "fox"
    assert image(t"A red {animal}") == image("A red fox")
    assert [request.body["prompt"] for request in in_process_project.server.requests] == ["A red fox"]


def test_cache_key_uses_source_image_bytes(in_process_project):
    (file := in_process_project.path / "a.png").write_bytes(create_png())
    first_paths = image("x", source=file)
    assert image("x", source=create_png()) == image("x", source=file.rename("b.png"), count=1) == first_paths
    Path("b.png").write_bytes(create_png(seed=1))
    assert first_paths not in (
        image("x", source="b.png"),
        image("x", source=create_png(), mask=create_png(alpha=True)),
    )
    assert len(in_process_project.server.requests) == 3


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"prompt": None}, "Give a prompt"),
        ({"prompt": Path("a.png")}, "source="),
        ({"prompt": "x" * 32_001}, "32,000"),
        *(({"count": count}, "from 1 to 10") for count in (0, 11, True)),
        *(({"size": size}, "not possible") for size in ("512x512", "1000x1000", "3840x1024", "big")),
        ({"size": (1024, 1024)}, "must be text"),
        ({"source": "absent.png"}, "Cannot read"),
        ({"source": b"GIF89a"}, "not a PNG, JPEG or WebP"),
        ({"source": [create_png()] * 17}, "at most 16"),
        ({"mask": create_png(alpha=True)}, "needs a source"),
        ({"source": create_png(), "mask": create_png()}, "transparency"),
        ({"source": create_png(), "mask": create_png(3, 2, alpha=True)}, "3x2, and the source 2x2"),
        ({"source": create_png(), "mask": create_png(alpha=True) + bytes(4_000_000)}, "limit is 4 MB"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_request(in_process_project, arguments, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        image(**{"prompt": "x"} | arguments)
    assert not in_process_project.server.requests


def test_moving_or_editing_output_file_does_not_affect_replay(in_process_project):
    [path] = image("x")
    original_bytes = path.read_bytes()
    path.rename("moved.png")
    assert image("x")[0].read_bytes() == original_bytes
    path.write_bytes(b"retouched")
    assert image("x")[0].read_bytes() == original_bytes
    assert path.with_suffix(".edited.png").read_bytes() == b"retouched"
    assert len(in_process_project.server.requests) == 1


def test_damaged_media_file_is_restored_from_output_or_reported(in_process_project):
    [path] = image("x")
    [media_path] = (in_process_project.conversations / "media").iterdir()
    media_path.write_text("version https://git-lfs.github.com/spec/v1")
    assert image("x") == [path] and media_path.read_bytes() == path.read_bytes()
    media_path.unlink(), path.unlink()
    shutil.rmtree(in_process_project.conversations / ".cache/media")
    with pytest.raises(ConfigError, match=r"is missing.*--redo calls/image/x-"):
        image("x")
    assert len(in_process_project.server.requests) == 1 and image("x", overwrite=True)[0].exists()


def test_image_is_returned_when_outputs_directory_is_unwritable(in_process_project, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    in_process_project.write("conversations/outputs", "a file in the folder's way")
    assert image("x")[0].read_bytes() == image("x")[0].read_bytes() == create_png(seed=16)


def test_live_mode_writes_only_output_file(in_process_project):
    configure(mode="live")
    [path] = image("x")
    assert [file for file in in_process_project.conversations.rglob("*") if file.is_file()] == [path]


def test_image_adapts_to_third_party_servers_and_rejects_invalid_data(in_process_project):
    in_process_project.server.script(
        ONE_IMAGE_RESPONSE, Failure(400, "Unknown parameter: 'response_format'."), ONE_IMAGE_RESPONSE
    )
    with pytest.warns(UserWarning, match="got 1 of 2"):
        assert len(image("x", model="qwen-image", size="512x512", count=2)) == 1
    image("x", model="my-image-deployment")
    assert [r.body.get("response_format") for r in in_process_project.server.requests] == [
        "b64_json",
        "b64_json",
        None,
    ]
    in_process_project.server.script(
        Raw({"data": [{"url": "/made.png"}]}), Raw({"data": [{"b64_json": "aGk="}]})
    )
    for expected_message in ("not fetched: /made.png", "not a PNG"):
        with pytest.raises(ModelError, match=expected_message):
            image("y")


def test_image_tool_uses_conversation_server_and_reports_refusal(in_process_project, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", in_process_project.server.url + "/elsewhere")
    calls = [Answer(calls=[("image", {"prompt": prompt, "shape": "portrait"})]) for prompt in ("Gore", "Fox")]
    in_process_project.server.script(calls[0], Failure(400, "Blocked.", "moderation_blocked"), calls[1])

    def collect_tool_results():
        bot = Conversation(
            "bot", model="m", base_url=in_process_project.server.url, api_key="own", tools=[tools.image]
        )
        bot.user("Draw.")
        bot.assistant()
        return [message.content for message in bot.messages if message.role == "tool"]

    refused_result, saved_result = collect_tool_results()
    image_request = in_process_project.server.requests[3]
    assert (image_request.body["size"], image_request.headers["authorization"]) == ("1024x1536", "Bearer own")
    assert (
        "Blocked" in refused_result
        and (in_process_project.conversations / saved_result.removeprefix("Saved as ")).exists()
    )


def test_image_command_works_with_replay_redo_pick_prune_and_forget(preloaded_project):
    first_run = preloaded_project.chatscript("image", "A", "fox", "-n", "2", "--model", "gpt-image-2.5-flare")
    paths = first_run.stdout.splitlines()
    assert [Path(path).read_bytes() for path in paths] == [
        create_png(seed=16),
        create_png(seed=17),
    ] and not first_run.stderr
    [transcript] = (preloaded_project.conversations / "calls/image").iterdir()
    assert "usd: 0.03085" in transcript.read_text()  # image tokens cost more than text
    assert preloaded_project.chatscript("image", "--source", paths[0]).requests == 1

    preloaded_project.run("bot = Conversation('bot'); bot.user('a'); bot.assistant('b')")
    preloaded_project.chatscript("cache", "prune", "--yes")
    preloaded_project.chatscript("cache", "forget", "bot", "--yes")
    shutil.rmtree(preloaded_project.conversations / "outputs")
    rerun = preloaded_project.clone().chatscript(
        "image", "-n2", "--json", "--model", "gpt-image-2.5-flare", input="A fox\n"
    )
    assert [Path(path).read_bytes() for path in json.loads(rerun.stdout)["paths"]] == [
        create_png(seed=16),
        create_png(seed=17),
    ]

    name, script = f"calls/image/{transcript.stem}", "import chatscript as c; print(*c.image({}), sep='\\n')"
    script = script.format("'A fox', count=2, model='gpt-image-2.5-flare'")
    assert preloaded_project.run(script, "--redo", name).stdout != first_run.stdout
    preloaded_project.chatscript("pick", f"{name}:1", "1")
    assert preloaded_project.run(script)[1::2] == (first_run.stdout, 0)
    preloaded_project.chatscript("cache", "forget", name, "--yes")
    assert len([*(preloaded_project.conversations / "media").iterdir()]) == 1


def test_recording_cannot_reference_file_outside_media(preloaded_project):
    preloaded_project.chatscript("image", "x")
    [transcript] = (preloaded_project.conversations / "calls/image").iterdir()
    transcript.write_text(transcript.read_text().replace("media/", "media/../../"))
    assert "not in media/" in preloaded_project.chatscript("image", "x", status=2).stderr


def test_postcards_example_replays_without_requests(preloaded_project):
    first_run, rerun = (
        preloaded_project.chatscript("run", str(REPOSITORY / "scripts/postcards.py")) for _ in range(2)
    )
    assert (first_run.requests, rerun.requests, rerun.stdout) == (6, 0, first_run.stdout)
    assert len({Path(path).read_bytes() for path in first_run.stdout.splitlines()}) == 4
