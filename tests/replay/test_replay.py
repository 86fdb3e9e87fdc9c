"""Which turns are replayed, and which send a request."""

import json
import re

import pytest
from support.conversations import (
    build_chat_script,
    read_transcript_lines,
    replace_in_file,
    start_conversation,
)
from support.fake import Answer, Failure

from chatscript import ConfigError, Conversation, ModelError, NotRecorded, configure


def test_rerun_sends_no_request_and_does_not_rewrite_transcript(preloaded_project):
    first_run = preloaded_project.run(build_chat_script(*"abcde"))
    original_stat = preloaded_project.get_transcript_path("bot").stat()
    reruns = [
        preloaded_project.run(build_chat_script(*"abcde")),
        preloaded_project.python(build_chat_script(*"abcde")),
    ]
    assert first_run.requests == 5
    assert [(run.requests, run.stdout) for run in reruns] == [(0, first_run.stdout)] * 2
    assert reruns[1].stderr == ""
    current_stat = preloaded_project.get_transcript_path("bot").stat()
    assert (current_stat.st_mtime_ns, current_stat.st_ino) == (
        original_stat.st_mtime_ns,
        original_stat.st_ino,
    )


def test_prompt_edit_requests_later_turns_and_revert_requests_none(preloaded_project):
    first_run = preloaded_project.run(build_chat_script(*"abc"))
    assert [
        preloaded_project.run(build_chat_script(*prompts)).requests for prompts in ("aXc", "abc", "a", "abc")
    ] == [
        2,
        0,
        0,
        0,
    ]
    assert preloaded_project.clone().run(build_chat_script(*"abc")).stdout == first_run.stdout


def test_cache_keys_are_pinned(project):
    """A change to these cache keys would invalidate every user's recordings."""
    script = """
        plain = Conversation("poet")
        plain.user("Describe fog.")
        plain.assistant("Grey.")
        rich = Conversation("詩人", model="m", temperature=1.0, top_p=0.5, extra={"b": [1, None], "a": "é"})
        rich.system("Be brief.")
        for _ in range(2):
            rich.user("“🌫”\\r\\n")
            rich.assistant("霧", base_url="http://localhost:1/v1/")
    """
    project.python(script, env={"OPENAI_BASE_URL": None})
    transcript_bytes = b"".join(file.read_bytes() for file in sorted(project.conversations.glob("*.yaml")))
    assert re.findall("key: (.*)", transcript_bytes.decode()) == [
        "89561eff64ad69dfad0b16a4f3c37e4c/5756b5808d02",
        "73b2cf3ea886987f59822a1c0705ac57/b7dd4b4655c8",
        "561d8fa521fd6f0c781131d8e9eb2b02/b7dd4b4655c8",
    ]


def test_cache_key_covers_only_inputs_that_affect_reply(in_process_project, server):
    first_reply = start_conversation(model="x", temperature=1, seed=2).assistant()
    assert (
        start_conversation(seed=2, temperature=1.0, model="x", timeout=9, top_p=None).assistant()
        == first_reply
    )
    assert start_conversation(model="x").assistant(seed=2, temperature=1) == first_reply
    assert len(server.requests) == 1
    for change in ({"model": "y"}, {"seed": 3}, {"name": "other"}, {"prompt": "hi "}, {"max_tokens": 99}):
        assert (
            start_conversation(**{"model": "x", "temperature": 1, "seed": 2} | change).assistant()
            != first_reply
        )
    assert start_conversation(model="x", temperature=1, seed=2).assistant() == first_reply
    assert len(server.requests) == 6


def test_new_default_model_does_not_invalidate_recording(in_process_project, monkeypatch):
    first_reply = start_conversation().assistant()
    monkeypatch.setattr("chatscript.core.settings.DEFAULT_MODEL", "next-year")
    assert start_conversation().assistant() == first_reply


@pytest.mark.parametrize("options", [{"stop": object()}, {"temperature": float("nan")}, {"temprature": 1}])
def test_invalid_option_is_rejected_before_any_request(in_process_project, server, options):
    with pytest.raises(ConfigError, match=r"not JSON data|Did you mean 'temperature'"):
        start_conversation().assistant(**options)
    assert not server.requests


def test_replayed_turn_is_flagged_and_keeps_usage(in_process_project):
    first, second = start_conversation(), start_conversation()
    assert first.assistant() == second.assistant()
    assert (first.last.replayed, second.last.replayed, second.last.cost) == (False, True, 0)
    assert second.last.usage[:2] == first.last.usage[:2] == (10, 5)


def test_overwrite_always_requests_and_sets_current_take(in_process_project, server):
    server.script("one", "two", "three")
    replies = [
        start_conversation().assistant(overwrite=overwrite) for overwrite in (False, True, False, True, False)
    ]
    assert replies == ["one", "two", "two", "three", "three"]


def test_scripted_reply_replaces_model_take_only_with_overwrite(in_process_project, server):
    model_reply = start_conversation().assistant()
    assert start_conversation().assistant("mine") == "mine"
    assert start_conversation().assistant() == model_reply
    assert start_conversation().assistant("mine", overwrite=True) == "mine"
    assert start_conversation().assistant() == "mine"
    assert len(server.requests) == 1


def test_scripted_reply_is_recorded_and_sent_in_history(in_process_project, server):
    start_conversation().assistant("")
    bot = start_conversation()
    assert (bot.assistant(), bot.last.scripted) == ("", True)
    bot.user("more")
    bot.assistant()
    assert [request.messages for request in server.requests] == [
        [("user", "hi"), ("assistant", ""), ("user", "more")]
    ]


def test_overwrite_mode_requests_each_cache_key_once_per_run(preloaded_project):
    repeated_script = build_chat_script("a") * 2
    assert preloaded_project.run(repeated_script).requests == 1
    overwrite_run = preloaded_project.run(repeated_script, "--overwrite")
    assert (overwrite_run.requests, overwrite_run.stdout) == (1, "reply 2 to a\n" * 2)
    assert preloaded_project.run(repeated_script).stdout == overwrite_run.stdout
    assert read_transcript_lines(preloaded_project, "assistant") == [["reply 2 to a"]]


def test_live_mode_neither_replays_nor_records(in_process_project):
    configure(mode="live")
    assert start_conversation().assistant() != start_conversation().assistant()
    assert not in_process_project.conversations.exists()
    configure(mode=None)
    recorded = start_conversation().assistant()
    configure(mode="live")
    assert start_conversation().assistant() != recorded
    configure(mode=None)
    assert start_conversation().assistant() == recorded


def test_offline_mode_ignores_overwrite_and_raises_on_miss(in_process_project, server, monkeypatch):
    first_reply = start_conversation().assistant()
    monkeypatch.setenv("CHATSCRIPT_MODE", "offline")
    configure(mode="live")
    assert start_conversation().assistant(overwrite=True) == first_reply
    assert start_conversation().assistant("mine", overwrite=True) == "mine"
    assert start_conversation().assistant() == first_reply
    with pytest.raises(NotRecorded, match="bot:1"):
        start_conversation("new").assistant()
    assert len(server.requests) == 1


def test_offline_writes_no_transcript(preloaded_project):
    preloaded_project.run(build_chat_script("a"))
    preloaded_project.run(build_chat_script("b"))
    assert (
        preloaded_project.run(build_chat_script("a") + "bot.assistant('mine')", "--offline").stdout
        == "reply 1 to a\n"
    )
    assert read_transcript_lines(preloaded_project) == [["b"]]


def test_offline_mode_uses_recorded_model_and_server_only_when_unset(preloaded_project, server):
    preloaded_project.write(
        "openai.json", json.dumps({"model": "x", "base_url": server.url, "api_key": "sk-file"})
    )
    script = (
        build_chat_script("a")
        + "bot.user('b')\nprint(bot.assistant(model='y'))\nbot.user('c')\nprint(bot.assistant())"
    )
    first_run = preloaded_project.run(script)
    clone = preloaded_project.clone()
    assert clone.run(script).stdout == first_run.stdout
    assert "model x -> z" in clone.run(script, "--model", "z", status=3).stderr
    clone.run(script, env={"OPENAI_BASE_URL": server.url + "/other"}, status=3)


def test_failed_turn_records_nothing_and_keeps_history(in_process_project, server):
    server.script(Failure(400, "no good"))
    bot = start_conversation()
    with pytest.raises(ModelError, match="no good"):
        bot.assistant()
    assert [message.role for message in bot.messages] == ["user"]
    assert bot.assistant() == "reply 2 to hi"


@pytest.mark.parametrize("finish_reason", ["refusal", "content_filter", "length"])
def test_partial_reply_is_requested_once_and_raises_on_replay(in_process_project, server, finish_reason):
    server.script(Answer("half", finish=finish_reason))
    for bot in (start_conversation(), start_conversation()):
        with pytest.raises(ModelError) as caught:
            bot.assistant()
        assert (caught.value.text, len(bot.messages)) == ("half", 1)
    assert len(server.requests) == 1


def test_recorded_refusal_raises_in_clone_until_edited(preloaded_project, server):
    server.script(Answer("I will not", finish="refusal"))
    failed_run = preloaded_project.run(build_chat_script("a"), status=None)
    clone = preloaded_project.clone()
    assert "refused" in clone.run(build_chat_script("a"), status=failed_run.status).stderr
    replace_in_file(clone.get_transcript_path("bot"), "I will not", "Gladly")
    replace_in_file(clone.get_transcript_path("bot"), "    finish: refusal\n", "")
    assert clone.run(build_chat_script("a")).stdout == "Gladly\n"


def test_streamed_and_plain_replies_share_a_recording(in_process_project, server):
    assert "".join(start_conversation("a").stream()) == start_conversation("a").assistant()
    assert start_conversation("b").assistant() == "".join(start_conversation("b").stream())
    assert len(server.requests) == 2


def test_repeated_turns_replay_after_rewind(in_process_project, server):
    bot = Conversation("bot")
    bot.system("rules")
    for _ in range(2):  # as a notebook cell would
        bot.rewind(0)
        for prompt in "ab":
            bot.user(prompt)
            bot.assistant()
    bot.rewind(1)
    assert [message.content for message in bot.messages] == ["rules", "a", "reply 1 to a"]
    assert (bot.last.text, len(server.requests)) == ("reply 1 to a", 2)
    with pytest.raises(ConfigError, match="from 0 to 1"):
        bot.rewind(2)


def test_forks_and_rewound_lines_replay_in_clone(preloaded_project, server):
    script = build_chat_script("a") + (
        "fork = bot.fork('grim', seed=1)\n"
        "for each, prompt in [(bot, 'b'), (fork, 'b'), (bot, 'c')]:\n"
        "    each.rewind(1)\n"
        "    each.user(prompt)\n"
        "    print(each.assistant())\n"
    )
    first_run = preloaded_project.run(script)
    assert [request.body.get("seed") for request in server.requests] == [None, None, 1, None]
    assert (
        read_transcript_lines(preloaded_project),
        read_transcript_lines(preloaded_project, name="grim"),
    ) == (
        [["a", "b"], ["a", "c"]],
        [["a", "b"]],
    )
    assert preloaded_project.clone().run(script).stdout == first_run.stdout


def test_resume_appends_with_saved_settings_and_resumed_fork_replays(preloaded_project, server):
    preloaded_project.run(
        build_chat_script("other")
        + build_chat_script("a")
        + "bot.user('b')\nbot.assistant(model='x', seed=7)"
    )
    next_turn = "bot.user('more')\nbot.assistant()"
    resume_script = "bot = Conversation.resume('bot')\n" + next_turn
    assert [preloaded_project.run(resume_script).requests for _ in range(2)] == [1, 1]
    assert read_transcript_lines(preloaded_project) == [["other"], ["a", "b", "more", "more"]]
    assert (server.requests[-1].body["model"], server.requests[-1].body["seed"]) == ("x", 7)
    fork_script = "bot = Conversation.resume('bot').fork('aside')\n" + next_turn
    assert [preloaded_project.run(fork_script).requests for _ in range(2)] == [1, 0]
    assert "Did you mean 'bot'" in preloaded_project.run("Conversation.resume('bott')", status=2).stderr
