"""Helpers for tests of `parallel(executor=)`."""

import subprocess

from support.project import CHATSCRIPT

SCRIPT_PREAMBLE = """
import multiprocessing, os, sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from chatscript import *

def executor(kind=os.environ.get("EXECUTOR")):
    if kind in ("fork", "spawn"):
        return ProcessPoolExecutor(2, multiprocessing.get_context(kind))
    if kind and kind.startswith("tcp:"):
        from distributed import Client
        global client
        return (client := Client(kind)).get_executor()
    return ThreadPoolExecutor(2) if kind else nullcontext()

def ask(name, *prompts, **options):
    bot = Conversation(name)
    return [bot.user(prompt) or bot.assistant(**options) for prompt in prompts][-1]
"""
TWO_TURN_WORKER = "def work(i): return ask(f'item/{i}', f'a{i}', f'b{i}')"


def build_executor_script(body, count=4, options=""):
    """Return a script that runs `work`, defined in `body`, on `count` items with `$EXECUTOR`."""
    call = f"parallel(work, range({count}), executor=pool, {options})"
    main_block = f"if __name__ == '__main__':\n    with executor() as pool:\n        print({call})\n"
    return f"{SCRIPT_PREAMBLE}\n{body}\n{main_block}"


def read_stored_files(project):
    """Return the content of each file in the conversations directory, except the cache."""
    paths = (
        path for path in project.conversations.rglob("*") if path.is_file() and ".cache" not in path.parts
    )
    return {str(path.relative_to(project.conversations)): path.read_bytes() for path in paths}


def start_script(project, source, env=None):
    """Start `chatscript run` on `source` in a new session, and return the process."""
    project.write("script.py", source)
    options = {
        "cwd": project.path,
        "env": project.build_environment(env),
        "start_new_session": True,
        "text": True,
    }
    return subprocess.Popen(
        [CHATSCRIPT, "run", "script.py"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    )
