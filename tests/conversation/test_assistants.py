"""Assistants: swapping them in a conversation, and keeping them in assistants.yaml."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.conversations import start_conversation

from chatscript import Assistant, ConfigError, Conversation
from chatscript.tools.assistants import assistants_file

COMMENTED_YAML = """\
# Our assistants
poet:   # the first
    system: >   # folded
        Answer in
        rhyme. # not a comment
    model: small  # cheap
    tools:
    # for sums
    - calculator

# The second
critic: {temperature: 0.5}

terse:
# The end
"""


@pytest.fixture
def yaml_file(in_process_project):
    """The path of an assistants.yaml that contains `COMMENTED_YAML`."""
    return in_process_project.write("assistants.yaml", COMMENTED_YAML)


def get_sent_contents(request):
    return [message["content"] for message in request.body["messages"]]


def test_assistant_swap_keeps_history_and_drops_previous_assistant_settings(in_process_project, server):
    server.script("A", "B", "C")
    bot = start_conversation("a", top_p=0.5, model="big")
    bot.use(Assistant("poet", "Rhyme.", model="small", temperature=1))
    bot.assistant()
    fork = bot.fork("fork")
    bot.use(Assistant("critic", "Judge."))
    for conversation in (bot, fork):
        conversation.user("b")
        conversation.assistant()
    _, swapped_request, forked_request = server.requests
    assert get_sent_contents(swapped_request) == ["Judge.", "a", "A", "b"] and get_sent_contents(
        forked_request
    ) == ["Rhyme.", "a", "A", "b"]
    assert swapped_request.body["top_p"] == 0.5 and "temperature" not in swapped_request.body
    assert (swapped_request.body["model"], forked_request.body["model"]) == ("big", "small")


def test_resume_continues_with_last_assistant(in_process_project, server):
    bot = start_conversation(model="big")
    bot.use(Assistant("poet", "Rhyme.", temperature=1))
    bot.assistant()
    for new_assistant in (None, Assistant("plain")):
        resumed = Conversation.resume("bot")
        if new_assistant:
            resumed.use(new_assistant)
        resumed.user("more")
        resumed.assistant()
    _, resumed_request, swapped_request = server.requests
    assert get_sent_contents(resumed_request)[0] == "Rhyme." and resumed_request.body["temperature"] == 1
    assert get_sent_contents(swapped_request)[0] == "hi" and "temperature" not in swapped_request.body


def test_assistant_swaps_replay_and_every_format_names_the_assistant(project):
    source = """
        bot = Conversation("bot")
        for assistant in (Assistant.load("poet"), Assistant("critic")):
            bot.use(assistant)
            bot.user("hi")
            print(bot.assistant())
    """
    project.write("assistants.yaml", "poet: {system: Rhyme., memory: [window: 4]}")
    first, clone = project.python(source), project.clone()
    assert project.python(source) == clone.python(source) == first._replace(requests=0)
    for format_name in ("text", "md", "html", "py"):
        output = clone.chatscript("show", "bot", "--format", format_name).stdout
        assert output.index("poet") < output.index("critic")
    (line,) = json.loads(clone.chatscript("show", "bot", "--format", "json").stdout)["lines"]
    assert [message.get("assistant") for message in line["messages"]] == [None, "poet", None, "critic"]


def test_save_rewrites_only_changed_fields(yaml_file):
    poet = assistants_file.load_entries()["poet"]
    assistants_file.save_entry("poet", poet | {"model": "big", "tools": ["read_file"], "seed": 1})
    assistants_file.remove_entry("critic")
    assistants_file.save_entry("terse", {"system": "no"})
    expected = COMMENTED_YAML.replace("small", "big").replace("critic: {temperature: 0.5}\n", "")
    expected = expected.replace("\n    # for sums\n    - calculator", " [read_file]  # for sums\n    seed: 1")
    assert yaml_file.read_text() == expected.replace("terse:\n", 'terse:\n  system: "no"\n')


@pytest.mark.slow
@settings(max_examples=60)
@given(
    name=st.sampled_from(["poet", "critic", "terse", "no", "a: b", "#1", "42", "é *x"]),
    entry=st.fixed_dictionaries(
        {},
        optional={
            "system": st.text(st.sampled_from(" \n\r\t#:|-'\"\\a1é\x85\ud800"), min_size=1),
            "model": st.sampled_from(["1.5", "local:1.7B", "null"]),
            "temperature": st.sampled_from([0, 1e-07, 0.5]),
            "memory": st.just([{"window": {"messages": 4}}, "summary"]),
        },
    ),
    line_ending=st.sampled_from(["\n", "\r\n"]),
)
def test_saved_entry_round_trips_and_preserves_comments(yaml_file, name, entry, line_ending):
    yaml_file.write_bytes(COMMENTED_YAML.replace("\n", line_ending).encode())
    original_entries = assistants_file.load_entries()
    assistants_file.save_entry(name, entry)
    assert assistants_file.load_entries() == original_entries | {name: entry}
    for comment in ("Our assistants", "the first", "folded", "cheap", "for sums", "The second", "The end"):
        assert f"# {comment}{line_ending}".encode() in yaml_file.read_bytes()


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("temprature: 1", "line 3: .*'temperature'"),
        ("temperature: hot", "line 3: .*must be a number"),
        ("tools:\n  - read_file\n  - calculater", "line 5: .*'calculator'"),
        ("tools: calculator", "line 3: .*list of names"),
        ("memory:\n  - summary\n  - windw: 3", "line 5: .*'window'"),
        ("memory:\n  - summary\n  - window: {mesages: 3}", "line 5: .*'messages'"),
        ("memory: [recall]", "line 3: .*requires collection"),
        ("memory: [knowledge: ../notes]", "outside the working directory"),
        ("memory: [knowledge: [docs, ~/notes]]", "outside the working directory"),
        ("memory: [recall: {collection: a, store: 'http://a:s3cret@localhost'}]", "'store'"),
        ("api_key: s3cret", "line 3: .*openai.json"),
        ("base_url: http://localhost/v1?key=s3cret", "line 3: .*openai.json"),
        ("system: !!python/name:os.getcwd", "line 3: .*quotes"),
    ],
)
def test_invalid_entry_error_names_field_and_line_number(yaml_file, text, expected_error):
    yaml_file.write_text(f"bot:\n  model: m\n  {text}\n")
    with pytest.raises(ConfigError, match=expected_error) as exc_info:
        Assistant.load("bot")
    assert "s3cret" not in str(exc_info.value)


@pytest.mark.parametrize(
    "entry",
    [
        {"api_key": "sk-1"},
        {"base_url": "http://me:word@localhost"},
        {"memory": [{"recall": {"collection": "a", "store": "http://me:word@localhost"}}]},
    ],
)
def test_save_rejects_credentials(yaml_file, entry):
    with pytest.raises(ConfigError):
        assistants_file.save_entry("poet", entry)
    assert yaml_file.read_text() == COMMENTED_YAML


def test_remove_refuses_symlink_outside_working_directory(yaml_file, tmp_path):
    yaml_file.symlink_to(yaml_file.rename(tmp_path / "elsewhere.yaml"))
    with pytest.raises(ConfigError, match="link"):
        assistants_file.remove_entry("poet")
    assert yaml_file.read_text() == COMMENTED_YAML


def test_assistants_command_adds_lists_and_removes(project):
    def run_assistants_command(arguments, **options):
        return project.chatscript("assistants", *arguments.split(), **options)

    assert "no assistants" in run_assistants_command("list").stderr
    assert "'calculator'" in run_assistants_command("add sums --tools calculater", status=2).stderr
    run_assistants_command(
        "add sums --system Add. --tools calculator,read_file --memory window=8 --set temperature=0"
    )
    assert "--replace" in run_assistants_command("add sums", status=2).stderr
    assert (project.path / "assistants.yaml").read_text() == (
        "sums:\n  system: Add.\n  temperature: 0\n  tools: [calculator, read_file]\n"
        "  memory:\n    - window: 8\n"
    )
    assert " ".join(run_assistants_command("list").stdout.split()).endswith(
        "sums default calculator, read_file window Add."
    )
    assert "Did you mean 'sums'" in run_assistants_command("remove sum", status=2).stderr
    run_assistants_command("remove sums")
    assert not run_assistants_command("list").stdout


def test_the_tools_option_may_be_repeated(project):
    project.chatscript("assistants", "add", "a", "--tools", "calculator,read_file", "--tools", "image")
    assert "[calculator, read_file, image]" in (project.path / "assistants.yaml").read_text()


def test_use_after_fork_with_options_drops_the_previous_assistant(in_process_project, server):
    def delete_all():
        """Delete everything."""

    bot = Conversation("bot", model="own-model")
    bot.use(Assistant("admin", tools=[delete_all], model="admin-model", seed=5, top_p=0.5))
    bot.user("q")
    fork = bot.fork("f", seed=1).fork("g", temperature=0)
    fork.assistant()
    fork.use(Assistant("reader", temperature=1))
    fork.user("q")
    fork.assistant()
    admin, reader = (request.body for request in server.requests)
    assert (admin["model"], admin["seed"], len(admin["tools"])) == ("admin-model", 1, 1)
    assert (reader["seed"], reader["temperature"]) == (1, 1)
    assert reader["model"] == "own-model" and not {"tools", "top_p"} & reader.keys()


def test_fork_api_key_for_the_previous_assistants_server_is_dropped(in_process_project, server):
    bot = Conversation("bot")
    bot.use(Assistant("remote", base_url=f"{server.url}/other"))
    fork = bot.fork("f", api_key="sk-for-the-other-server")
    fork.use(Assistant("reader"))
    fork.user("q")
    fork.assistant()
    assert server.requests[0].headers["authorization"] == "Bearer sk-test-0123456789"
