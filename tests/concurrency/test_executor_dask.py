"""`parallel(executor=)` on a Dask cluster whose workers share nothing."""

import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack

import pytest
from support.conversations import wait_until
from support.executors import TWO_TURN_WORKER, build_executor_script, read_stored_files, start_script
from support.fake import Answer, FakeServer
from support.project import Project, get_clean_environment
from support.redis_server import RedisServer

pytestmark = pytest.mark.slow

SCHEDULER_SCRIPT = """
import asyncio, distributed
async def main():
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with distributed.Scheduler(port=0, **options) as node:
        print(node.address, flush=True)
        await node.finished()
asyncio.run(main())
"""
WORKER_SCRIPT = """
import asyncio, distributed, sys
from chatscript.replay import redis_store
redis_store.LEASE_DURATION = 3
async def main():
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with distributed.Worker(sys.argv[1], nthreads=2, local_directory="..", **options) as node:
        print(node.address, flush=True)
        await node.finished()
asyncio.run(main())
"""


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address and the worker processes, whose own settings must never be used."""
    with ExitStack() as stack:
        unused_server = stack.enter_context(FakeServer())
        worker_env = {
            "OPENAI_BASE_URL": unused_server.url,
            "OPENAI_API_KEY": "sk-worker",
            "CHATSCRIPT_MODE": "offline",
        }
        worker_env |= {"OPENAI_CUSTOM_HEADERS": "X-Worker: 1"}

        def start_process(name, source, *args):
            (directory := tmp_path / name).mkdir()
            popen_options = {
                "cwd": directory,
                "env": get_clean_environment() | worker_env,
                "stdout": subprocess.PIPE,
                "text": True,
            }
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-c", source, *args], **popen_options)
            )
            stack.callback(process.kill)
            return process

        address = start_process("scheduler", SCHEDULER_SCRIPT).stdout.readline().strip()
        workers = [start_process(f"worker{n}", WORKER_SCRIPT, address) for n in range(2)]
        assert all(worker.stdout.readline() for worker in workers)
        yield address, workers
        assert not unused_server.requests
        assert not [path for n in range(2) for path in (tmp_path / f"worker{n}").iterdir()]


def test_dask_cluster_isolates_settings_between_runs_and_survives_killed_worker(
    preloaded_project, server, cluster, tmp_path
):
    address, workers = cluster
    source = build_executor_script(TWO_TURN_WORKER, 12).replace(
        "from chatscript import *", "from chatscript import parallel"
    )
    server.responder = lambda request: f"to {request.prompt}"
    reference_project = Project(tmp_path / "plain", server)
    expected = reference_project.run(source)

    with FakeServer() as other_server:  # an earlier call, with other settings and no shared cache
        earlier_project = Project(tmp_path / "earlier", other_server)
        earlier_project.env = {
            "EXECUTOR": address,
            "OPENAI_BASE_URL": other_server.url,
            "OPENAI_CUSTOM_HEADERS": "X-Team: a",
        }
        earlier_project.write("openai.json", '{"api_key": "sk-earlier", "model": "small"}')
        assert earlier_project.run(source).requests == 24
        sent_settings = {
            (request.headers["authorization"], request.headers["x-team"], request.body["model"])
            for request in other_server.requests
        }
        assert sent_settings == {("Bearer sk-earlier", "a", "small")}
        assert earlier_project.run(source, env={"EXECUTOR": "fork"}).requests == 0

    gate = threading.Event()
    server.requests.clear()
    server.responder = lambda request: Answer(
        f"to {request.prompt}", gate=gate if request.number > 6 and "b" in request.prompt else None
    )
    with RedisServer(tmp_path / "redis") as redis_server:
        with start_script(
            preloaded_project, source, {"EXECUTOR": address, "CHATSCRIPT_CACHE": redis_server.url}
        ) as process:
            wait_until(
                lambda: sum(request.number > 6 and "b" in request.prompt for request in server.requests) == 4
            )
            in_flight = {request.prompt for request in server.requests[6:] if "b" in request.prompt}
            workers[0].kill()
            workers[0].wait()
            gate.set()
            out, err = process.communicate()
        assert (process.returncode, out) == (0, expected.stdout), err
    repeated_prompts = {
        prompt
        for prompt, count in Counter(request.prompt for request in server.requests).items()
        if count > 1
    }
    assert len(repeated_prompts) == 2 and repeated_prompts < in_flight
    assert {request.headers["authorization"] for request in server.requests} == {"Bearer sk-test-0123456789"}
    assert not any({"x-team", "x-worker"} & request.headers.keys() for request in server.requests)
    assert read_stored_files(preloaded_project) == read_stored_files(reference_project)
    assert preloaded_project.run(source).requests == preloaded_project.clone().run(source).requests == 0


def test_task_repeated_after_worker_death_keeps_its_spending(preloaded_project, server, cluster):
    address, workers = cluster
    body = """
def work(i):
    return ask("item", *(f"{os.getpid()} {turn}" for turn in range(9)))
"""

    def kill_worker(request):
        next(worker for worker in workers if str(worker.pid) == request.prompt.split()[0]).kill()
        return "lost"

    server.script("ok", kill_worker)
    source = build_executor_script(body, 1)
    assert (
        preloaded_project.run(source, "--max-requests=6", env={"EXECUTOR": address}, status=3).requests == 6
    )
