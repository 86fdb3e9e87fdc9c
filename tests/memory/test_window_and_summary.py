"""`Window`, `Summary`, custom memories, and `show --sent`."""

import json
import re

import pytest
from support.conversations import read_transcript_lines, replace_in_file
from support.fake import Answer

from chatscript import ConfigError, Conversation, ModelError, Summary, Window

SUMMARY_SCRIPT = """
    from chatscript import Summary, Window
    bot = Conversation("bot", memory=[Summary(after_tokens=130, max_tokens=20)])
    bot.system("Be brief.")
    for i in range(8):
        bot.user(f"question {i} " + "x" * 60)
        print(bot.assistant())
"""
CUSTOM_MEMORY_SCRIPT = """
    from pathlib import Path
    class Weather:
        def prepare(self, context):
            context.keep_from(-3)
            sky = Path("sky.txt").read_text()
            context.note("weather", lambda: sky.strip(), version=sky)
    bot = Conversation("bot", memory=[Weather()])
    for prompt in "abc":
        bot.user(prompt)
        print(bot.assistant())
"""


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def is_summary(request):
    return request.prompt.startswith("Condense")


@pytest.fixture(autouse=True)
def numbered_replies(server):
    server.responder = lambda request: f"{'gist' if is_summary(request) else 'reply'} {request.number}"


def send_turns(bot, turns):
    for i in turns:
        bot.user(f"question {i} " + "x" * 60)
        bot.assistant()
    return bot


def create_summary_conversation(**options):
    return Conversation("bot", memory=[Summary(after_tokens=130, max_tokens=20)], **options)


def get_displayed_requests(project, reference):
    """Return the messages of each request that `show --sent` prints for `reference`."""
    requests = json.loads(project.chatscript("show", reference, "--sent", "--format", "json").stdout)
    return [[(message["role"], message["content"]) for message in r["messages"]] for r in requests]


@pytest.mark.slow
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_any_window_over_tool_calls_sends_valid_request_with_system_messages(in_process_project, server, api):
    bot = Conversation("bot", tools=[add], model="any", api=api)
    bot.system("first")
    for i in range(3):
        server.script(Answer(calls=[("add", {"a": i, "b": b}) for b in range(i + 1)]), "done")
        send_turns(bot, [i])
        bot.system(f"rule {i}")
    bot.user("last")
    turn_counts = set()
    for window in [*map(Window, range(1, 18)), *(Window(tokens=n) for n in range(1, 260, 20))]:
        bot.fork("bot").assistant(memory=[window])
        sent_messages = server.requests[-1].messages
        dialogue = [message for message in sent_messages if message[0] != "system"]
        assert [text for role, text in sent_messages if role == "system"] == [
            "first",
            "rule 0",
            "rule 1",
            "rule 2",
        ]
        assert dialogue[0][0] == "user" and dialogue[-1] == ("user", "last")
        assert len(dialogue) <= (window.messages or 99)
        turn_counts.add(sum(role == "user" for role, _ in dialogue))
    assert turn_counts == {1, 2, 3, 4} and not server.violations


@pytest.mark.parametrize("memory", [Window(messages=1), Summary(after_tokens=1)])
def test_turn_without_user_message_is_sent_with_previous_turn(in_process_project, server, memory):
    bot = send_turns(Conversation("bot", memory=[memory]), range(2))
    last_reply = bot.messages[-1].content
    bot.assistant()
    (_, question), reply = server.requests[-1].messages
    assert "question 1" in question and reply == ("assistant", last_reply)


def test_summaries_are_batched_incremental_and_cover_every_turn(in_process_project, server):
    bot = create_summary_conversation(max_tokens=7, temperature=0, model="other")
    bot.system("Be brief.")
    send_turns(bot, range(12))
    summaries = [*filter(is_summary, server.requests)]
    assert 2 <= len(summaries) <= 4
    assert f"gist {summaries[0].number}" in summaries[1].prompt
    assert all(request.body.keys() == {"messages", "model"} for request in summaries)
    last_request = server.requests[-1]
    assert last_request.messages[0] == ("system", "Be brief.")
    assert f"gist {summaries[-1].number}" in last_request.messages[1][1]
    sent_text = "".join(text for request in (*summaries, last_request) for _, text in request.messages)
    assert [sent_text.count(f"question {i} ") for i in range(12)] == [1] * 12
    assert len(bot.messages) == 25


def test_long_history_is_summarised_in_batches_within_token_budget(in_process_project, server):
    bot = create_summary_conversation()
    for i in range(60):
        bot.user(f"question {i} " + "x" * 60)
        bot.assistant("scripted")
    assert not server.requests
    server.responder = lambda request: "word " * 500
    send_turns(bot, [60])
    assert len(server.requests) > 3 and max(len(request.content) for request in server.requests) < 2500
    assert server.requests[-1].messages[0][1].count("word") == 16


def test_rewind_discards_later_summaries_and_fork_inherits_summaries(in_process_project, server):
    bot = send_turns(create_summary_conversation(), range(6))
    (summary,) = filter(is_summary, server.requests)
    send_turns(bot.fork("other"), ["forked"])
    assert f"gist {summary.number}" in server.requests[-1].messages[0][1]
    assert sum(map(is_summary, server.requests)) == 1
    bot.rewind(1)
    send_turns(bot, ["again"])
    assert [text[:10] for _, text in server.requests[-1].messages] == ["question 0", "reply 1", "question a"]


@pytest.mark.parametrize(
    "request_reply",
    [lambda bot: bot.samples(2), lambda bot: list(bot.stream()), lambda bot: bot.extract({"type": "object"})],
)
def test_samples_stream_and_extract_use_one_summary_and_do_not_return_it(
    in_process_project, server, request_reply
):
    bot = send_turns(create_summary_conversation(), range(3))
    bot.user("y" * 200)
    server.responder = lambda request: "gist" if is_summary(request) else "{}"
    assert "gist" not in str(request_reply(bot))
    assert [is_summary(request) for request in server.requests[3:]].count(True) == 1
    assert all("gist" in request.messages[0][1] for request in server.requests[4:])


@pytest.mark.parametrize(
    "summary_answer", [Answer(""), Answer("No.", finish="refusal"), Answer("cut", finish="length")]
)
def test_failed_summary_raises_before_turn_is_requested(in_process_project, server, summary_answer):
    bot = send_turns(create_summary_conversation(), range(4))
    server.script(summary_answer)
    with pytest.raises(ModelError, match="bot:5, summary of turns 1 to"):
        send_turns(bot, [4])
    assert len(server.requests) == 5


def test_scripted_overwrite_replaces_model_reply_with_memory(in_process_project):
    def get_reply(*content, **options):
        bot = Conversation("bot", memory=[Window(4)])
        bot.user("hi")
        return bot.assistant(*content, **options)

    assert [get_reply(), get_reply("mine", overwrite=True), get_reply()] == ["reply 1", "mine", "mine"]


def test_memories_combine_and_note_cannot_close_its_delimiter(in_process_project, server):
    class Notes:
        def __init__(self):
            self.exchanges = []

        def prepare(self, context):
            context.note("nothing", "")
            context.note("quote", 'say """ this')
            context.note("long", "word " * 50, summarize=10)

        def remember(self, context, reply):
            self.exchanges.append((context.question[:10], reply))

    notes = Notes()
    bot = send_turns(Conversation("bot", memory=[Window(1), Summary(130), notes]), range(5))
    ((_, prompt),) = server.requests[-1].messages
    assert prompt.startswith("Context (summary of turns 1 to") and prompt.count("Question: ") == 1
    assert '(quote):\n""""\nsay """ this\n""""' in prompt and "(long, condensed)" in prompt
    assert "nothing" not in prompt and "word" not in prompt
    assert notes.exchanges[4:] == [("question 4", bot.last.text)]


@pytest.mark.parametrize(
    "create_memory",
    [
        Window,
        lambda: Window(0),
        lambda: Window("3"),
        lambda: Summary(max_tokens=-1),
        lambda: Window,
        lambda: "x",
    ],
)
def test_invalid_memory_is_rejected(in_process_project, create_memory):
    with pytest.raises(ConfigError, match=r"Window|Summary"):
        Conversation("bot", memory=[create_memory()])


def test_summaries_are_recorded_and_replay_in_clone_and_after_resume(preloaded_project, server):
    first_run, rerun = preloaded_project.run(SUMMARY_SCRIPT), preloaded_project.run(SUMMARY_SCRIPT)
    assert (first_run.requests, rerun.requests, rerun.stdout) == (10, 0, first_run.stdout)
    assert read_transcript_lines(preloaded_project, "value") == [["gist 5", "gist 9"]]
    assert "8 turns replayed" in rerun.stderr
    clone = preloaded_project.clone()
    assert clone.run(SUMMARY_SCRIPT).stdout == first_run.stdout
    changed_run = clone.run(SUMMARY_SCRIPT.replace("=130", "=90"), status=3)
    assert "after_tokens=90" in changed_run.stderr and "base_url" not in changed_run.stderr
    resume_script = """
        from chatscript import Summary
        bot = Conversation.resume("bot", memory=[Summary(after_tokens=130, max_tokens=20)])
        bot.user("more")
        bot.assistant()
    """
    assert preloaded_project.run(resume_script).requests == 1
    assert "gist 9" in server.requests[-1].messages[1][1]


def test_transcript_edit_invalidates_dependent_summary_and_turns(preloaded_project, server):
    preloaded_project.run(SUMMARY_SCRIPT)
    replace_in_file(preloaded_project.get_transcript_path("bot"), "gist 9", "corrected")
    assert "was edited" in preloaded_project.chatscript("show", "bot:8", "--sent", status=2).stderr
    result = preloaded_project.run(SUMMARY_SCRIPT)
    assert result.requests == 1 and "corrected" in server.requests[-1].messages[1][1]
    replace_in_file(preloaded_project.get_transcript_path("bot"), "reply 1\n", "by hand\n")
    result = preloaded_project.run(SUMMARY_SCRIPT)
    assert "whose reply was edited in the transcript" in result.stderr
    assert "by hand" in next(filter(is_summary, server.requests[-result.requests :])).prompt


def test_new_note_version_causes_miss_only_if_text_changes(preloaded_project, server):
    preloaded_project.write("sky.txt", "fog")
    preloaded_project.run(CUSTOM_MEMORY_SCRIPT)
    assert [text[-1] for _, text in server.requests[-1].messages] == ["b", "2", "c"]
    preloaded_project.write("sky.txt", "fog\n")
    assert preloaded_project.run(CUSTOM_MEMORY_SCRIPT).requests == 0
    assert get_displayed_requests(preloaded_project, "bot:3") == [server.requests[-1].messages]
    preloaded_project.write("sky.txt", "sun")
    changed_run = preloaded_project.run(CUSTOM_MEMORY_SCRIPT)
    assert changed_run.requests == 3 and "weather changed" in changed_run.stderr
    preloaded_project.write("sky.txt", "fog")
    assert preloaded_project.run(CUSTOM_MEMORY_SCRIPT).requests == 0
    miss_error = (
        preloaded_project.clone().run(CUSTOM_MEMORY_SCRIPT.replace('"abc"', '"abd"'), status=3).stderr
    )
    assert "bot:3" in miss_error and "user message changed" in miss_error


@pytest.mark.parametrize("memory", ["[]", "[Summary(after_tokens=30)]", "[Window(2)]"])
def test_show_sent_matches_requests_received_by_server(preloaded_project, server, memory):
    source = f"""
        from chatscript import Summary, Window
        def add(a: int, b: int):
            return a + b
        bot = Conversation("bot", tools=[add], model="any", memory={memory})
        bot.system("Be brief.")
        for prompt in ("one " * 20, "two " * 20):
            bot.user(prompt)
            bot.assistant()
        bot.user("three")
        bot.samples(2)
        bot.assistant()
        bot.user("four")
        bot.assistant("scripted")
    """
    call = Answer("Adding.", calls=[("add", {"a": 1, "b": 2})] * 2)
    server.responder = lambda r: "3" if is_summary(r) or r.messages[-1][0] == "tool" else call
    preloaded_project.run(source)
    received_requests = [request.messages for request in server.requests if not is_summary(request)]
    displayed_requests = [
        request for turn in (1, 2, 3) for request in get_displayed_requests(preloaded_project, f"bot:{turn}")
    ]
    assert len(displayed_requests) == 10 and sorted(displayed_requests) == sorted(received_requests)
    output = preloaded_project.chatscript("show", "bot:2", "--sent").stdout
    assert "== bot:2, request 2 of 2 ==" in output and '[calls add with {"a": 1, "b": 2}]' in output
    assert "Nothing was sent" in preloaded_project.chatscript("show", "bot:4", "--sent").stdout
    assert "bot:4" in preloaded_project.chatscript("show", "bot", "--sent", status=2).stderr


def test_show_sent_marks_text_that_is_not_recorded(preloaded_project, server):
    source = """
        def add(a: int, b: int):
            return a + b
        bot = Conversation("bot")
        bot.user("one")
        bot.extract({"type": "object"})
        bot.user("two")
        bot.assistant(tools=[add], react=True)
    """
    server.script("no JSON", "{}", 'Action: add\nAction Input: {"a": 1, "b": 2}', "Final Answer: 3")
    preloaded_project.run(source)
    first_request, (*retry_prefix, (_, feedback)) = get_displayed_requests(preloaded_project, "bot:1")
    assert [first_request, retry_prefix] == [server.requests[0].messages, server.requests[1].messages[:-1]]
    assert feedback.startswith("[not recorded: ")
    assert preloaded_project.chatscript("show", "bot:2", "--sent").stdout.count("[react: ") == 2


@pytest.mark.parametrize("order", [1, -1])
def test_turns_dropped_by_window_are_summarised_first(in_process_project, server, order):
    server.script(*[lambda request: " ".join(re.findall(r"fact\d+", request.prompt))] * 40)
    bot = Conversation("bot", memory=[Window(messages=9), Summary(after_tokens=10_000)][::order])
    facts = [f"fact{number}" for number in range(12)]
    for count, fact in enumerate(facts, 1):
        bot.user(fact)
        bot.assistant()
        messages = server.requests[-1].messages
        assert len(messages) <= 9
        assert set(re.findall(r"fact\d+", str(messages))) == set(facts[:count])
    assert len(server.requests) == len(facts) + 3
