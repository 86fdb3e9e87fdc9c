"""`moderate`. The fake server flags the categories that a text names."""

import json
from base64 import b64encode

import pexpect
import pytest
from support.fake import Failure, Raw
from support.fake.images import create_png
from support.project import CHATSCRIPT

from chatscript import ConfigError, ModelError, moderate


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("kittens", ""),
        ("hate", "hate"),
        ("violence hate", "hate and violence"),
        ("hate self-harm/intent violence/graphic", "hate, self-harm intent, and graphic violence"),
    ],
)
def test_reason_lists_categories_in_readable_english(in_process_project, text, reason):
    verdict = moderate(text)
    assert (verdict.flagged, verdict.reason) == (bool(reason), reason)
    assert verdict.categories == (sorted(text.split()) if reason else []) and len(verdict.scores) == 13
    with pytest.raises(TypeError, match="flagged"):
        bool(verdict)


def test_cache_key_uses_image_bytes_and_image_is_not_stored(in_process_project):
    (file := in_process_project.path / "a.png").write_bytes(create_png())
    in_process_project.server.script("violence")
    assert moderate(file).flagged and moderate(create_png()).flagged and moderate(image="a.png").flagged
    moderate("A caption", image=file)
    image_part = {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{b64encode(create_png()).decode()}"},
    }
    sent_inputs = [request.body["input"] for request in in_process_project.server.requests]
    assert sent_inputs == [[image_part], [{"type": "text", "text": "A caption"}, image_part]]
    assert not (in_process_project.conversations / "media").exists()


def test_invalid_or_blank_input_is_not_sent(in_process_project):
    for invalid_input in (None, b"", b"text", 3, create_png() + bytes(20_000_000)):
        with pytest.raises(ConfigError):
            moderate(invalid_input)
    assert not moderate(" ").flagged and not in_process_project.server.requests


def test_response_without_verdict_raises(in_process_project):
    in_process_project.server.script(Raw({"results": []}), Raw({"results": [{}]}))
    for _ in range(2):
        with pytest.raises(ModelError, match="no verdict"):
            moderate("a")
    in_process_project.server.script(
        Raw({"results": [{"flagged": False}, {"categories": {"self_harm": True}}]})
    )
    assert moderate("a").reason == "self harm"


def test_moderate_command_echoes_clean_input_and_replaces_flagged_input(preloaded_project):
    def run_moderate(*args):
        return preloaded_project.chatscript("moderate", *args).stdout

    assert run_moderate("fine \x1b[2J words", "--max-cost", "0.01") == "fine \x1b[2J words\n"
    assert run_moderate("hate") == "That was flagged by moderation.\n"
    assert (
        run_moderate("hate", "--phrase", "No.") == "No.\n" and run_moderate("hate", "--explain") == "hate\n"
    )
    verdict = json.loads(preloaded_project.clone().chatscript("moderate", "--json", input="hate\n").stdout)
    assert (verdict["flagged"], verdict["categories"], verdict["reason"]) == (True, ["hate"], "hate")
    (preloaded_project.path / "a.png").write_bytes(create_png())
    assert run_moderate("--image", "a.png") == "a.png\n"
    preloaded_project.server.script(Failure(400, "No."))
    assert preloaded_project.chatscript("moderate", "unjudged", status=1).stdout == ""

    terminal_output = pexpect.run(
        f"{CHATSCRIPT} moderate 'fine \x1b[2J words'",
        cwd=preloaded_project.path,
        env=preloaded_project.build_environment(),
        use_poll=True,
    )
    assert terminal_output == b"fine \\x1b[2J words\r\n"
