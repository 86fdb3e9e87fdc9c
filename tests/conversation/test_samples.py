"""`samples()`: several independent replies to one history."""

import threading

import pytest
from support.api_requests import both_apis
from support.conversations import start_conversation
from support.fake import Failure

from chatscript import ConfigError, ModelError


@both_apis
def test_samples_are_requested_concurrently_and_larger_count_requests_only_extra(
    in_process_project, server, api
):
    barrier = threading.Barrier(5, timeout=60)
    server.script(*[lambda request: f"sample {barrier.wait()}"] * 5)
    five_samples = start_conversation(api=api).samples(5)
    seven_samples = (bot := start_conversation(api=api)).samples(7)
    assert seven_samples[:5] == five_samples and len(set(seven_samples)) == len(server.requests) == 7
    assert len(bot.messages) == 1 and bot.last.saved == pytest.approx(bot.last.cost * 5 / 2)
    assert bot.assistant() not in seven_samples


def test_failed_sample_does_not_discard_other_samples(in_process_project, server):
    barrier = threading.Barrier(3, timeout=60)
    server.script(*[lambda _: "fine" if barrier.wait() else Failure(400, "no")] * 3)
    with pytest.raises(ModelError):
        start_conversation().samples(3)
    assert start_conversation().samples(3).count("fine") == 2 and len(server.requests) == 4


def test_overwrite_requests_all_samples_again(in_process_project):
    first, second = start_conversation().samples(2), start_conversation().samples(2, overwrite=True)
    assert not set(first) & set(second) and start_conversation().samples(2) == second


def test_clone_replays_samples_in_order(preloaded_project):
    source = "bot = Conversation('bot'); bot.user('hi'); print(bot.samples(20), bot.assistant())"
    assert preloaded_project.run(source).stdout == preloaded_project.clone().run(source).stdout


@pytest.mark.parametrize("count", [0, -1, 2.5, "3"])
def test_invalid_sample_count_is_rejected(in_process_project, count):
    with pytest.raises(ConfigError, match="whole number"):
        start_conversation().samples(count)
