"""The Redis take store: the contract that it shares with the local cache, and use by several machines."""

import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from support.conversations import build_chat_script, read_transcript_lines, wait_until
from support.fake import Answer
from support.project import Project
from support.redis_server import RedisServer

from chatscript import ConfigError
from chatscript.core.messages import Take
from chatscript.replay import redis_store
from chatscript.replay.cache import Cache
from chatscript.replay.shared_takes import SharedTakes
from chatscript.replay.takes import Takes


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis") as redis_server:
        yield redis_server
    redis_store.get_redis_store.cache_clear()


@pytest.fixture(params=["diskcache", "redis"])
def create_client(request, tmp_path):
    """A factory for clients of one take store: over one local cache, or over separate caches and Redis."""
    if request.param == "diskcache":
        return lambda label="bot": Takes(Cache(str(tmp_path)), label)
    url = request.getfixturevalue("redis_server").url
    return lambda label="bot": SharedTakes(Cache(tempfile.mkdtemp(dir=tmp_path)), label, url)


def create_take(text, **fields):
    return Take(text, **fields).with_id()


def get_take_texts(takes):
    """Return the texts of the takes under cache key "k", and the index of the current take."""
    all_takes, current_index = takes.list_takes("k")
    return [take.text for take in all_takes], current_index


def test_take_round_trips_and_is_scoped_to_its_transcript(create_client):
    unusual_take = create_take("\r\n\0 \ud800 é", cost=0.1, native={"a": [1]})
    assert create_client().get_current_take("k") is None
    assert (
        create_client().add_take("k", unusual_take, False)
        == create_client().get_current_take("k")
        == unusual_take
    )
    assert create_client("other").get_current_take("k") is None


def test_first_take_stays_current_until_overwritten(create_client):
    first, second = create_client(), create_client()
    first.add_take("k", create_take("a"), False)
    assert second.add_take("k", create_take("b"), False).text == "a"
    assert get_take_texts(first) == (["a", "b"], 0)
    second.add_take("k", create_take("a"), True)
    assert get_take_texts(first) == get_take_texts(create_client()) == (["a", "b", "a"], 2)


def test_chosen_take_is_current_for_other_clients(create_client):
    first, second = create_client(), create_client()
    first.add_take("k", create_take("a"), False)
    first.add_take("k", create_take("b"), True)
    assert second.get_current_take("k").text == "b"
    first.set_current_take("k", first.list_takes("k")[0], 0)
    assert second.get_current_take("k").text == "a"
    assert second.get_takes_by_id("k")[create_take("b").id].text == "b"


def test_scripted_take_does_not_replace_model_take(create_client):
    first, second = create_client(), create_client()
    first.add_take("k", create_take("a"), False)
    second.import_take("k", create_take("mine", source="scripted"))
    assert get_take_texts(second) == (["a", "mine"], 0)


def test_concurrent_adds_lose_no_take(create_client):
    clients = [create_client() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        returned_takes = set(
            pool.map(lambda n: clients[n % 8].add_take("k", create_take(str(n)), False), range(40))
        )
    assert sorted(map(int, get_take_texts(create_client())[0])) == list(range(40))
    assert returned_takes == {create_client().get_current_take("k")}


@pytest.mark.slow
def test_lease_is_renewed_while_holder_is_alive(redis_server, monkeypatch):
    monkeypatch.setattr(redis_store, "LEASE_DURATION", 2)
    acquisition_order = []

    def acquire_second_lease():
        with redis_store.RedisStore(redis_server.url).acquire_lease("k"):
            acquisition_order.append("second")

    with redis_store.RedisStore(redis_server.url).acquire_lease("k"):
        (waiter := threading.Thread(target=acquire_second_lease)).start()
        time.sleep(3)
        acquisition_order.append("first")
    waiter.join()
    assert acquisition_order == ["first", "second"]


@pytest.mark.parametrize(
    "url",
    ["http://:sesame@127.0.0.1", "redis://:1/sesame@127.0.0.1", "redis://:sesame@127.0.0.1?no=1", "sesame"],
)
def test_invalid_url_error_omits_password(url):
    with pytest.raises(ConfigError, match="must be a URL") as caught:
        redis_store.RedisStore(url)
    assert "sesame" not in str(caught.value)


def test_store_connects_over_unix_socket(tmp_path):
    with (
        tempfile.TemporaryDirectory() as socket_directory,
        RedisServer(tmp_path / "r", "--unixsocket", f"{socket_directory}/s") as socket_server,
    ):
        url = f"unix://{socket_directory}/s?password={socket_server.url.split(':')[2].split('@')[0]}"
        store = redis_store.RedisStore(url)
        wait_until(lambda: socket_server.keys("*") == [])
        store.update_row("k", lambda row: {"a": 1})
        assert (store.get_row("k"), store.address) == ({"a": 1}, f"unix://{socket_directory}/s")


@pytest.fixture
def create_machine(tmp_path, server, preload_project, redis_server):
    """A factory for projects that use the shared cache. It takes a directory name or a `Project`."""

    def create_machine(name):
        project = Project(tmp_path / name, server) if isinstance(name, str) else name
        project.env = Project(project.path, server).env | {"CHATSCRIPT_CACHE": redis_server.url}
        return preload_project(project)

    return create_machine


def test_machines_share_takes_and_picks_but_old_clone_replays_its_transcript(create_machine):
    machine_a, machine_b, script = create_machine("one"), create_machine("two"), build_chat_script("a", "b")
    first_output = machine_a.run(script).stdout
    assert (machine_b.run(script).stdout, len(machine_a.server.requests)) == (first_output, 2)
    assert (
        machine_a.get_transcript_path("bot").read_bytes() == machine_b.get_transcript_path("bot").read_bytes()
    )
    old_clone = create_machine(machine_a.clone())

    second_output = machine_a.run(script, "--redo", "bot:1").stdout
    assert "has 2 takes" in machine_b.chatscript("takes", "bot:1").stdout
    assert (
        machine_b.run(script).stdout,
        old_clone.run(script).stdout,
        create_machine("new").run(script).stdout,
    ) == (
        second_output,
        first_output,
        second_output,
    )
    machine_b.chatscript("pick", "bot:1", "1")
    assert (machine_a.run(script).stdout, len(machine_a.server.requests)) == (first_output, 4)


def test_local_recording_takes_precedence_and_fills_empty_store(create_machine, redis_server):
    project, local_only_env = create_machine("one"), {"CHATSCRIPT_CACHE": None}
    first_output = project.run(build_chat_script("a"), env=local_only_env).stdout
    assert (
        project.run(build_chat_script("a")).stdout
        == create_machine("two").run(build_chat_script("a")).stdout
        == first_output
    )
    redis_server.stop()
    with redis_server:
        other_output = create_machine("three").run(build_chat_script("a")).stdout
        assert (
            project.run(build_chat_script("a")).stdout
            == project.run(build_chat_script("a"), env=local_only_env).stdout
            == first_output
            != other_output
        )
    assert project.run(build_chat_script("a"), "--offline", "-q")[1:] == (first_output, "", 0)
    assert len(project.server.requests) == 2


def test_machines_share_one_request_and_killed_holders_lease_expires(create_machine, server, redis_server):
    def start_script(name):
        project = create_machine(name)
        prelude = "from chatscript import *\nfrom chatscript.replay import redis_store\n"
        prelude += "redis_store.LEASE_DURATION = 3\n"
        project.write("script.py", prelude + build_chat_script("a"))
        popen_options = {
            "cwd": project.path,
            "env": project.build_environment(),
            "stdout": subprocess.PIPE,
            "text": True,
        }
        return subprocess.Popen([sys.executable, "script.py"], **popen_options)

    server.script(Answer("lost", gate=threading.Event()), Answer("shared", delay=0.5))
    with start_script("doomed") as lease_holder:
        wait_until(lambda: server.requests)
        waiters = [start_script("one"), start_script("two")]
        lease_holder.kill()
    assert [waiter.communicate()[0] for waiter in waiters] == ["shared\n"] * 2
    assert (len(server.requests), redis_server.keys("*lease*")) == (2, [])


def test_redis_outage_stops_run_and_keeps_received_reply(create_machine, server, redis_server):
    project = create_machine("one")
    server.script(lambda request: redis_server.stop() or "in hand")
    failed_run = project.run(build_chat_script("a", "b"), status=2)
    assert (failed_run.stdout, failed_run.requests) == ("in hand\n", 1)
    assert f"Cannot use the shared cache at redis://127.0.0.1:{redis_server.port}/0" in failed_run.stderr
    assert (
        project.run("c = Conversation('c'); c.user('a'); c.assistant(overwrite=True)", status=2).requests == 0
    )
    with redis_server:
        assert project.run(build_chat_script("a", "b")).requests == 1
        assert create_machine("two").run(build_chat_script("a", "b"))[1::2] == ("in hand\nreply 2 to b\n", 0)
    file_contents = b"".join(file.read_bytes() for file in project.path.rglob("*") if file.is_file())
    assert b"sesame" not in file_contents + failed_run.stderr.encode()


@pytest.mark.parametrize(
    ("options", "password", "expected_message"),
    [
        (["--maxmemory-policy", "allkeys-lru"], "sesame", "Set that to noeviction"),
        (["--maxmemory", "1"], "sesame", "maxmemory"),
        ([], "sesame-not", "Check the user and password"),
    ],
)
def test_misconfigured_redis_is_rejected_before_any_request(
    preloaded_project, tmp_path, options, password, expected_message
):
    with RedisServer(tmp_path / "redis", *options) as misconfigured_server:
        result = preloaded_project.run(
            build_chat_script("a"),
            env={"CHATSCRIPT_CACHE": misconfigured_server.url.replace("sesame", password)},
            status=2,
        )
    assert expected_message in result.stderr and "sesame" not in result.stderr
    assert result.requests == 0


def test_prune_keeps_shared_takes_and_forget_removes_them(create_machine, redis_server):
    machine_a, machine_b = create_machine("one"), create_machine("two")
    machine_a.run(build_chat_script("a") + build_chat_script("secret", name="o*"))
    machine_a.run(build_chat_script("b") + build_chat_script("kept", name="other"))
    machine_a.chatscript("cache", "prune", "--yes")
    info = machine_a.chatscript("cache", "info").stdout
    assert "Stored       3 takes" in info and "Shared       4 takes" in info and "sesame" not in info
    assert machine_b.run(build_chat_script("a")).requests == 0
    assert read_transcript_lines(machine_b) == [["a"]]

    assert "1 take of o_" in machine_b.chatscript("cache", "forget", "o*", "--yes").stdout
    assert len(redis_server.keys("*take*")) == 3


def test_damaged_shared_row_is_rejected_and_not_cached_locally(redis_server, tmp_path):
    writer, reader = (SharedTakes(Cache(str(tmp_path / name)), "bot", redis_server.url) for name in "ab")
    writer.add_take("k", create_take("yes"), False)
    store = redis_store.get_redis_store(redis_server.url)
    store.update_row("take\nbot\nk", lambda row: row | {"takes": [row["takes"][0] | {"text": "no"}]})
    with pytest.raises(ConfigError, match="holds a damaged row"):
        reader.get_current_take("k")
    assert reader.get_local_current_take("k") is None


@pytest.mark.parametrize("create_client", ["redis"], indirect=True)
@pytest.mark.parametrize("is_chosen_again", [False, True])
def test_latest_choice_survives_restart_from_snapshot(create_client, redis_server, is_chosen_again):
    author, follower, clone = create_client(), create_client(), create_client()
    author.add_take("k", create_take("rejected"), False)
    assert follower.get_current_take("k").text == "rejected"
    with redis.Redis.from_url(redis_server.url) as client:
        client.save()
    author.add_take("k", create_take("second"), True)
    author.add_take("k", create_take("third"), True)
    clone.import_take("k", create_take("edited"))
    assert clone.get_current_take("k").text == "edited"
    redis_server.stop()
    with redis_server:
        if is_chosen_again:
            follower.add_take("k", create_take("fourth"), True)
        texts = [takes.get_current_take("k").text for takes in (clone, author, follower, clone)]
    assert texts == (["fourth"] * 4 if is_chosen_again else ["edited", "third", "third", "edited"])
