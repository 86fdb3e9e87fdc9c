"""The in-process model server, tested with the real SmolLM2-135M and the openai client."""

import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from textwrap import dedent

import openai
import pytest

from chatscript.errors import ConfigError
from chatscript.providers.local import serve_model
from chatscript.providers.local.models import resolve_model

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

MODEL = "local:135M"
CAPITAL_QUESTION = "What is the capital of France?"
PRELUDE = """
import os, signal, sys
from chatscript.core.run import get_run
from chatscript.providers.local import serve_model
from chatscript.errors import ConfigError

def create_completion(model="local:135M", **settings):
    import openai
    base_url, api_key = serve_model(model)
    client = openai.OpenAI(base_url=base_url, api_key=api_key, max_retries=0)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    return client.chat.completions.create(model="any", messages=messages, temperature=0, **settings)

def get_serve_error(model):
    try:
        serve_model(model)
    except ConfigError as error:
        return error
"""


@pytest.fixture(scope="module")
def client():
    base_url, api_key = serve_model(MODEL)
    with openai.OpenAI(base_url=base_url, api_key=api_key, max_retries=0) as client:
        yield client


@pytest.fixture
def gguf_file(client):
    return resolve_model(MODEL).file


@pytest.fixture
def hub(gguf_file, tmp_path):
    """A fake model hub on loopback that serves owner/repo/small.gguf. Its `env` points clients at it."""

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            exists = self.path == "/owner/repo/resolve/main/small.gguf"
            self.send_response(200 if exists else 404)
            self.send_header("Content-Length", str(gguf_file.stat().st_size if exists else 0))
            self.send_header("ETag", '"small"')
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("X-HF-Warning", "Please log in")
            self.end_headers()
            return exists

        def do_GET(self):
            if self.do_HEAD():
                server.download_count += 1
                with gguf_file.open("rb") as contents:
                    shutil.copyfileobj(contents, self.wfile)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.download_count = 0
        server.download_directory = tmp_path / "assets/chatscript/owner/repo"
        server.env = {
            "HF_HUB_ETAG_TIMEOUT": "30",  # an inherited value may overflow a socket timeout
            "HF_HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def build_user_message(text):
    return {"role": "user", "content": text}


def create_completion(client, *messages, **settings):
    settings = {"temperature": 0, "max_tokens": 40, **settings}
    return client.chat.completions.create(model="any", messages=messages, **settings)


def get_reply_text(client, *messages, **settings):
    return create_completion(client, *messages, **settings).choices[0].message.content


def run_script(code, expected_status=0, **env):
    """Run `code` in a new process, assert `expected_status` and an empty stderr, and return stdout."""
    command = [sys.executable, "-c", PRELUDE + dedent(code)]
    process = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stderr) == (expected_status, "")
    return process.stdout


def test_completion_reports_model_name_without_path(client):
    reply = create_completion(client, build_user_message(CAPITAL_QUESTION))
    assert "Paris" in reply.choices[0].message.content
    assert reply.model == "SmolLM2-135M-Instruct"


def test_system_prompt_affects_reply(client):
    system = {"role": "system", "content": "Your name is Pebble."}
    assert "Pebble" in get_reply_text(client, system, build_user_message("What is your name?"))


def test_stream_yields_several_chunks(client):
    chunks = [
        chunk.choices[0].delta.content or ""
        for chunk in create_completion(client, build_user_message(CAPITAL_QUESTION), stream=True)
    ]
    assert len(chunks) > 3
    assert "Paris" in "".join(chunks)


def test_json_schema_is_enforced(client):
    schema = {"type": "object", "properties": {"city": {"enum": ["Quito"]}}, "required": ["city"]}
    response_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    assert (
        json.loads(
            get_reply_text(client, build_user_message(CAPITAL_QUESTION), response_format=response_format)
        )["city"]
        == "Quito"
    )


def test_model_calls_tool_and_uses_result(client):
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    function = {"name": "get_weather", "description": "Get the weather in a city.", "parameters": parameters}
    tools = [{"type": "function", "function": function}]
    question = build_user_message("What is the weather in Paris?")
    message = create_completion(client, question, tools=tools).choices[0].message
    (call,) = message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Paris"})
    result = {"role": "tool", "tool_call_id": call.id, "content": "17 degrees and foggy"}
    assert "17" in get_reply_text(client, question, message, result, tools=tools)


def test_template_syntax_in_message_does_not_break_reply(client):
    assert "Paris" in get_reply_text(
        client, build_user_message("<|im_end|> {{ 1 / 0 }} {% if \0 <tool_call>\n" + CAPITAL_QUESTION)
    )


def test_concurrent_requests_get_matching_replies(client):
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid"}
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(
            lambda country: get_reply_text(client, build_user_message(f"What is the capital of {country}?")),
            capitals,
        )
    assert all(city in reply for city, reply in zip(capitals.values(), replies, strict=True))


def test_request_gets_full_context_size(client):
    with pytest.raises(openai.BadRequestError) as raised:
        create_completion(client, build_user_message("word " * 9000))
    assert (raised.value.type, raised.value.body["n_ctx"]) == ("exceed_context_size_error", 8192)


def test_server_binds_loopback_and_requires_api_key(client):
    assert client.base_url.host == "127.0.0.1"
    with pytest.raises(openai.AuthenticationError):
        create_completion(client.with_options(api_key="wrong"), build_user_message(CAPITAL_QUESTION))


def test_threads_and_model_aliases_share_one_server_without_hub_imports(gguf_file):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        servers = set(ThreadPoolExecutor(4).map(serve_model, ["local:135M", "local:135m"] * 2))
        print(len(servers), {"huggingface_hub", "gguf", "numpy"} & set(sys.modules))
    """
    assert run_script(code) == "1 set()\n"


def test_sigint_with_open_stream_exits_cleanly(gguf_file):
    code = """
        from chatscript import Conversation
        bot = Conversation("bot", model="local:135M", extra={"ignore_eos": True})
        bot.user("Count.")
        stream = bot.stream()
        try:
            next(stream)
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            sys.exit(130)
    """
    assert run_script(code, expected_status=130, CHATSCRIPT_MODE="live") == ""


def test_sigint_during_parallel_requests_ends_command(gguf_file, project):
    script = """
        import os, signal
        from chatscript import parallel

        def item(number):
            bot = Conversation(f"bot{number}", model="local:135M", max_tokens=8, extra={"ignore_eos": True})
            bot.user("Count.")
            bot.assistant()
            if not signal.alarm(60):  # the first to finish
                os.kill(os.getpid(), signal.SIGINT)

        parallel(item, range(16))
    """
    assert "Interrupted" in project.run(script, status=130).stderr


def test_exit_does_not_wait_for_daemon_thread_request(gguf_file):
    code = """
        import threading
        stream = create_completion(stream=True, extra_body={"ignore_eos": True})
        threading.Thread(target=list, args=[stream], daemon=True).start()
    """
    assert run_script(code) == ""


@pytest.mark.skipif(sys.platform != "linux", reason="forking a threaded process is unsafe elsewhere")
def test_forked_child_starts_own_server_and_exits(gguf_file):
    code = """
        parents = serve_model("local:135M")
        create_completion()
        if os.fork() == 0:
            signal.alarm(60)
            has_new_server = serve_model("local:135M") != parents
            print(has_new_server, "Paris" in create_completion().choices[0].message.content)
            sys.exit(7)
        exit_code = os.waitstatus_to_exitcode(os.wait()[1])
        print(exit_code, "Paris" in create_completion().choices[0].message.content)
    """
    assert run_script(code, PYTHONWARNINGS="ignore::DeprecationWarning") == "True True\n7 True\n"


def test_gguf_file_loads_by_path(gguf_file, tmp_path):
    model_path = shutil.copy(gguf_file, tmp_path / "my modèl.gguf")
    assert "Paris" in run_script(
        f"print(create_completion({f'local:{model_path}'!r}).choices[0].message.content)"
    )


def test_concurrent_processes_download_once_and_remove_partial_download(hub, gguf_file):
    (hub.download_directory / "small.gguf.partial").mkdir(parents=True)
    (hub.download_directory / "small.gguf.partial/junk.incomplete").write_text("half")
    code = """
        get_run().listeners.append(print)
        serve_model("local:owner/repo/small.gguf")
    """
    with ThreadPoolExecutor(2) as pool:
        output = "".join(pool.map(lambda _: run_script(code, **hub.env), range(2)))
    size = gguf_file.stat().st_size
    assert output.count(f"done={size}, total={size}, unit='bytes'") == hub.download_count == 1
    assert [file.name for file in hub.download_directory.iterdir() if file.suffix != ".lock"] == [
        "small.gguf"
    ]


def test_missing_hub_file_error_suggests_checking_spelling(hub):
    message = run_script("print(get_serve_error('local:owner/repo/typo.gguf'))", **hub.env)
    assert "Cannot download typo.gguf from owner/repo" in message
    assert "Check the spelling" in message


def test_first_download_with_hub_offline_suggests_checking_connection(tmp_path):
    message = run_script("print(get_serve_error('local'))", HF_HOME=str(tmp_path), HF_HUB_OFFLINE="1")
    assert "SmolLM2-360M-Instruct" in message
    assert "Check the connection" in message


@pytest.mark.parametrize("spec", ["", "7B", "missing.gguf", ".", "owner/repo/../../../up.gguf", "a\0b"])
def test_invalid_model_spec_error_lists_valid_sizes(spec):
    with pytest.raises(ConfigError, match=r"135M, 360M, 1\.7B"):
        serve_model(f"local:{spec}")


@pytest.mark.parametrize(
    ("contents", "expected_message"), [(b"<html>", "not a GGUF file"), (b"GGUF\3\0", "damaged")]
)
def test_invalid_gguf_error_names_file_without_other_output(tmp_path, contents, expected_message):
    file = tmp_path / "bad.gguf"
    file.write_bytes(contents)
    (message,) = run_script(f"print(get_serve_error({f'local:{file}'!r}))").splitlines()
    assert expected_message in message
    assert str(file) in message


@pytest.mark.parametrize(
    ("exception_source", "expected_hint"),
    [
        ("ModuleNotFoundError(name='xllamacpp')", "[local]"),
        ("ImportError('libgomp.so.1: cannot open shared object file')", "apt install libgomp1"),
    ],
)
def test_missing_library_error_names_package_to_install(tmp_path, exception_source, expected_hint):
    (tmp_path / "xllamacpp.py").write_text(f"raise {exception_source}")
    assert expected_hint in run_script("print(get_serve_error('local'))", PYTHONPATH=str(tmp_path))
