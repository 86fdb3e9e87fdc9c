"""Generated media after edits, a change of branch, and git's line end conversion."""

import shutil
from base64 import b64encode

import pytest
from support.fake import Raw

from chatscript import image, speak

IMAGE_SCRIPT = "from chatscript import image; print(image('x')[0].read_bytes())"


def remove_tracked_files(project):
    """Leave only `.cache/`, as checking out a branch without the recordings does."""
    for path in project.conversations.iterdir():
        if path.name != ".cache":
            shutil.rmtree(path)


def test_every_edit_of_output_file_is_kept(in_process_project):
    [path] = image("x")
    for content in (b"first", b"second", b"third"):
        path.write_bytes(content)
        image("x")
    backups = [path.with_suffix(f".edited{suffix}.png") for suffix in ("", "-2", "-3")]
    assert [backup.read_bytes() for backup in backups] == [b"first", b"second", b"third"]


@pytest.mark.parametrize("is_cloned", [False, True])
def test_image_from_other_branch_replays_and_clones(preloaded_project, is_cloned):
    expected_output = preloaded_project.run(IMAGE_SCRIPT).stdout
    if is_cloned:
        shutil.rmtree(preloaded_project.conversations / ".cache")
        preloaded_project.run(IMAGE_SCRIPT)
    remove_tracked_files(preloaded_project)
    rerun = preloaded_project.run(IMAGE_SCRIPT)
    assert (rerun.stdout, rerun.requests) == (expected_output, 0)
    shutil.rmtree(preloaded_project.conversations / "outputs")
    assert preloaded_project.clone().run(IMAGE_SCRIPT).stdout == expected_output


def test_speech_from_other_branch_replays(in_process_project, server):
    expected_audio = speak("Hi", "first.wav", model="tts-1").read_bytes()
    shutil.rmtree(in_process_project.conversations / "media")
    assert (speak("Hi", "second.wav", model="tts-1").read_bytes(), len(server.requests)) == (
        expected_audio,
        1,
    )


def test_forget_removes_media_from_cache(preloaded_project):
    preloaded_project.run(IMAGE_SCRIPT)
    [transcript] = (preloaded_project.conversations / "calls/image").iterdir()
    [backup] = (preloaded_project.conversations / ".cache/media").iterdir()
    preloaded_project.chatscript("cache", "forget", f"calls/image/{transcript.stem}", "--yes")
    assert not backup.exists()


@pytest.mark.parametrize("svg", [b"<svg>\n<g/>\n</svg>", b"<svg>\r\n<g/>\n</svg>"])
def test_svg_replays_after_line_end_conversion(in_process_project, server, svg):
    server.script(Raw({"data": [{"b64_json": b64encode(svg).decode()}]}))
    options = {"model": "vector-image", "extra": {"output_format": "svg"}}
    [path] = image("x", **options)
    for file in in_process_project.conversations.rglob("*.svg"):
        file.write_bytes(b"<svg>\r\n<g/>\r\n</svg>")
    assert image("x", **options) == [path] == [*path.parent.iterdir()]
    assert len(server.requests) == 1
