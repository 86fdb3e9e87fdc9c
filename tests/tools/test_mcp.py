"""`mcp(...)`, tested against a real server over stdio and HTTP."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fake import Answer
from support.mcp_server import INSTRUCTIONS, TOKEN
from support.project import MCP_SERVER_PATH

import chatscript
from chatscript import ConfigError, Conversation
from chatscript.tools import mcp
from chatscript.tools.mcp_client import connection
from chatscript.tools.mcp_client.source import sanitize_tool_names

SERVER_PATH = str(MCP_SERVER_PATH)
SERVER_COMMAND = [sys.executable, SERVER_PATH]
SCRIPT = """
    import os, sys
    from chatscript.tools import mcp

    for name in ("a", "b"):
        command = [sys.executable, os.path.abspath("mcp_server.py"), *sys.argv[1:]]
        chat = Conversation(name, tools=[mcp(command, env={"MY_TOKEN": os.environ.get("MY_TOKEN")})])
        chat.user("Go.")
        print(chat.assistant())
    print("mcp" in sys.modules)
"""


@pytest.fixture(autouse=True)
def mcp_environment(project):
    project.env["CHATSCRIPT_MODEL"] = "toolsmith"
    shutil.copy(SERVER_PATH, project.path)
    yield
    connection.close_all()


def collect_tool_results(project, source, *steps):
    """Run one turn that makes one tool call for each of `steps`, and return the tool results."""
    calls = [step if isinstance(step, tuple) else (step, {}) for step in steps]
    project.server.script(*(Answer(calls=[call]) for call in calls), "Done.")
    chat = Conversation(f"chat{len(project.server.requests)}", tools=[source])
    chat.user("Go.")
    assert chat.assistant() == "Done."
    return [message.content for message in chat.messages if message.role == "tool"]


def get_offered_tool_names(project):
    return [tool["function"]["name"] for tool in project.server.requests[-1].body["tools"]]


def read_server_pids(project):
    """Return the process ids of the MCP servers started in `project`."""
    file = project.path / "pids.txt"
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        os.kill(pid, 0)
        return not (stat.exists() and ") Z " in stat.read_text())  # an orphan may wait to be reaped
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
def test_stdio_server_results_and_tool_filters(in_process_project):
    source = mcp(SERVER_COMMAND, env={"MY_TOKEN": TOKEN})
    results = collect_tool_results(
        in_process_project,
        source,
        ("add", {"name": 2, "self": 3}),
        "files_read_2",
        "fail",
        "picture",
        "token",
    )
    assert results == [
        "5",
        "files.read ran",
        "Error: McpFailure: fail ran",
        "picture ran\n[Not shown: image, image/png]",
        "*** None",  # the server receives MY_TOKEN, but not the API key
    ]
    assert get_offered_tool_names(in_process_project) == [
        "add",
        "die",
        "fail",
        "files_read",
        "picture",
        "sleep",
        "token",
        "files_read_2",
    ]

    filtered_source = mcp(
        SERVER_COMMAND, env={"MY_TOKEN": TOKEN}, only=["add", "fail"], confirm=["fail"], prefix="my_"
    )
    chatscript.configure(approve=False)
    add_result, denied_result, hidden_result = collect_tool_results(
        in_process_project, filtered_source, ("my_add", {"a": 1}), "my_fail", "my_die"
    )
    assert (add_result, denied_result[:6]) == ("1", "Denied") and "there is no tool" in hidden_result
    assert get_offered_tool_names(in_process_project) == ["my_add", "my_fail"]
    with pytest.raises(ConfigError, match=r"no tool 'fial'\. Did you mean 'fail'"):
        mcp(SERVER_COMMAND, env={"MY_TOKEN": TOKEN}, confirm=["fial"]).tools(())
    assert len(read_server_pids(in_process_project)) == 1


@pytest.mark.slow
def test_slow_call_times_out_and_dead_server_is_restarted(in_process_project):
    assert (
        "no result within 0.2 seconds"
        in collect_tool_results(in_process_project, mcp(SERVER_COMMAND, timeout=0.2), "sleep")[0]
    )
    die_result, add_result = collect_tool_results(
        in_process_project, mcp(SERVER_COMMAND), "die", ("add", {"a": 7})
    )
    assert "went away" in die_result and add_result == "7"
    assert len(read_server_pids(in_process_project)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["Denied", "1"]),
        ({"confirm": False}, ["files_read ran", "1"]),
        ({"confirm": True}, ["Denied", "Denied"]),
        ({"confirm": ["add"]}, ["Denied", "Denied"]),
    ],
)
def test_tool_not_marked_read_only_needs_confirmation(in_process_project, options, expected):
    chatscript.configure(approve=False)
    texts = collect_tool_results(
        in_process_project, mcp(SERVER_COMMAND, **options), "files_read", ("add", {"a": 1})
    )
    assert [text.partition(":")[0] for text in texts] == expected


@pytest.mark.slow
def test_structured_content_is_sent_unless_text_contains_it(in_process_project):
    cases = [
        (["Found 2 films."], {"films": ["Alpha", "Beta"]}, 'Found 2 films.\n{"films":["Alpha","Beta"]}'),
        ([], {"a": 1}, '{"a":1}'),
        (["Found.", '{"a": 1}'], {"a": 1}, 'Found.\n{"a": 1}'),
        (["5"], {"result": 5}, "5"),
        (["5"], {"result": "5"}, "5"),
        (["a", "b"], {"result": ["a", "b"]}, "a\nb"),
    ]
    calls = [("add", {"blocks": blocks, "data": data}) for blocks, data, _ in cases]
    assert collect_tool_results(in_process_project, mcp(SERVER_COMMAND), *calls) == [
        expected for *_, expected in cases
    ]


@pytest.mark.slow
def test_server_instructions_are_sent_as_system_message(in_process_project):
    collect_tool_results(in_process_project, mcp(SERVER_COMMAND))
    assert in_process_project.server.requests[-1].messages[0] == ("system", INSTRUCTIONS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("replay", "expected_call_count"), [(False, 2), (["token"], 2), (["picture"], 1), (True, 1)]
)
def test_rerun_calls_server_unless_tool_replays(in_process_project, replay, expected_call_count):
    in_process_project.server.script(Answer(calls=[("picture", {"log_path": "calls.txt"})]), "Done.")
    for _ in range(2):
        chat = Conversation("chat", tools=[mcp(SERVER_COMMAND, replay=replay)])
        chat.user("Go.")
        assert chat.assistant() == "Done."
    call_count = len((in_process_project.path / "calls.txt").read_text().split())
    assert (call_count, len(in_process_project.server.requests)) == (expected_call_count, 2)


@pytest.mark.slow
def test_http_call_is_retried_only_if_it_cannot_have_run(in_process_project):
    environment = os.environ | {"CALL_STATUSES": "502 503 429"}
    with subprocess.Popen([*SERVER_COMMAND, "--http"], stdout=subprocess.PIPE, env=environment) as process:
        try:
            url = f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
            source = mcp(url, headers={"Authorization": f"Bearer {TOKEN}"})
            failure, total = collect_tool_results(
                in_process_project, source, ("add", {"a": 1}), ("add", {"a": 2})
            )
            assert failure.startswith("Error") and total == "2"
        finally:
            process.kill()


@pytest.mark.slow
def test_http_transport_authenticates_calls_tools_and_reports_disconnect(in_process_project):
    with subprocess.Popen([*SERVER_COMMAND, "--http"], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
            with pytest.raises(ConfigError, match="HTTP 401"):
                mcp(url).tools(())
            source = mcp(url, headers={"Authorization": f"Bearer {TOKEN}"})
            assert (
                collect_tool_results(in_process_project, source, ("add", {"a": 2, "b": 2}), "fail")[0] == "4"
            )
            assert len(get_offered_tool_names(in_process_project)) == 8
            with pytest.raises(ConfigError, match="could not be reached: the connection failed"):
                collect_tool_results(in_process_project, source, "die")
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    "command, expected_message",
    [
        ("no-such-program --x", "no-such-program: No such file or directory. Check that it is installed"),
        ([sys.executable, "-c", "import sys; exit(sys.argv[2] + '?')", "--token", TOKEN], r"said:\n\*\*\*\?"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], "no answer within 2 seconds"),
    ],
)
def test_server_start_failure_raises_before_any_request(
    in_process_project, monkeypatch, command, expected_message
):
    monkeypatch.setattr(connection, "MIN_START_TIMEOUT", 2 if "no answer" in expected_message else 60)
    with pytest.raises(ConfigError, match=expected_message):
        collect_tool_results(in_process_project, mcp(command, timeout=1))
    assert not in_process_project.server.requests


def test_server_is_shared_silent_stopped_at_exit_and_not_started_offline(project):
    project.server.script(Answer(calls=[("token", {})]), "One.", Answer(calls=[("add", {"a": 1})]), "Two.")
    first_run = project.run(SCRIPT, "--", "--linger", env={"MY_TOKEN": TOKEN})
    assert first_run.stdout == "One.\nTwo.\nTrue\n"
    assert "noise" not in first_run.stderr and "Traceback" not in first_run.stderr
    [pid] = read_server_pids(project)
    assert not is_running(pid)
    transcript = project.get_transcript_path("a").read_text()
    assert "mcp_server.py" in transcript
    assert not any(text in transcript for text in (TOKEN, str(project.path), sys.executable))
    for replay_project in (project, project.clone()):
        rerun = replay_project.run(SCRIPT, "--offline", "--", "--linger")
        assert (rerun.stdout, rerun.requests, read_server_pids(replay_project)) == (
            "One.\nTwo.\nFalse\n",
            0,
            [pid],
        )


@pytest.mark.parametrize("termination", ["exception", signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_server_exits_with_parent_process(project, termination):
    gate = threading.Event()
    project.server.script(
        Answer(calls=[("sleep", {})]) if termination == signal.SIGINT else Answer("", gate=gate)
    )
    project.write(
        "script.py", f"    from chatscript import Conversation{SCRIPT.replace('print(chat', '1 / len(chat')}"
    )
    command = [sys.executable, "script.py", *([] if termination == signal.SIGKILL else ["--linger"])]
    with subprocess.Popen(
        command, cwd=project.path, env=project.build_environment(), stderr=subprocess.DEVNULL
    ) as process:
        wait_until(lambda: project.server.requests)
        [pid] = read_server_pids(project)
        assert is_running(pid)
        gate.set() if termination == "exception" else process.send_signal(termination)
        assert process.wait(60) != 0
    wait_until(lambda: not is_running(pid))


def test_identity_excludes_credentials():
    def get_identities(secret):
        sources = [
            mcp(["srv", "--api-key", secret, f"--token={secret}", "-e", f"GH_PAT={secret}"]),
            mcp(["srv", f"postgres://me:{secret}@db/x", "--header", f"Authorization: Bearer {secret}"]),
            mcp("srv", env={"DB_PASSWORD": secret}),
            mcp(f"https://me:{secret}@a.test/mcp?apiKey={secret}&x=1", headers={"X-Api-Key": secret}),
            mcp(f"https://a.test/{secret}/mcp", name="mine"),
        ]
        return [source.identity() for source in sources]

    assert get_identities("hunter2") == get_identities("other") == get_identities("")
    unlabelled_secret_sources = [
        mcp(["srv", TOKEN]),
        mcp(["uvx", "--x", TOKEN]),
        mcp(f"https://a.test/{TOKEN}?{TOKEN}"),
    ]
    assert TOKEN not in repr([(source, source.identity()) for source in unlabelled_secret_sources])


def test_different_servers_have_different_identities():
    sources = [
        *(mcp(f"srv {flag} {x}") for flag in ("", "--keyspace", "--no-auth", "--token t") for x in "ab"),
        *(mcp(f"sh -c 'TOKEN=t srv {x}'") for x in "ab"),
        *(mcp("srv", env={"DB": x}) for x in "ab"),
        *(mcp(f"http://valkey:80/{x}") for x in ("a", "b", "a?key=k&db=1", "a?key=k&db=2")),
        *(mcp("http://a.test", headers={"X-Tenant": x}) for x in "ab"),
        *(mcp("srv", **options) for options in ({}, {"only": ["a"]}, {"only": []}, {"prefix": "a"})),
    ]
    assert len({str(source.identity()) for source in sources}) == len(sources)


def test_identity_is_pinned(project):
    source = mcp([sys.executable, project.path / "s.py", f"--root={Path.home()}/notes"], timeout=5)
    assert (
        source.identity()
        == mcp("python ./s.py --root=~/notes").identity()
        == {"mcp": "s.py", "id": "36f132320bf2"}
    )


@pytest.mark.parametrize(
    "target, options, expected_message",
    [
        ("", {}, "takes an http"),
        ("srv 'open", {}, "balanced quotes"),
        ("TOKEN=x srv", {}, "env="),
        ("srv", {"headers": {"a": "b"}}, "use env="),
        ("http://a.test", {"env": {"a": "b"}}, "use headers="),
        ("srv", {"only": "add"}, "takes a list"),
        ("srv", {"replay": "add"}, "takes a list"),
        ("srv", {"timeout": 0}, "more than 0"),
        ("srv", {"comfirm": True}, "Did you mean 'confirm'"),
    ],
)
def test_mcp_rejects_invalid_arguments(target, options, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        mcp(target, **options)


@pytest.mark.slow
@given(st.sets(st.text("a._2é", max_size=4) | st.text("a.", min_size=64, max_size=66)))
def test_sanitized_tool_names_are_valid_and_distinct(names):
    name_map = sanitize_tool_names(names)
    is_valid = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch
    assert name_map.keys() == names and len(set(name_map.values())) == len(names)
    assert all(is_valid(new) and (new == old or not is_valid(old)) for old, new in name_map.items())
