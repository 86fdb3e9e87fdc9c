"""Run cells in a real Jupyter kernel."""

import subprocess
from contextlib import contextmanager

from jupyter_client import KernelManager


@contextmanager
def start_kernel(project):
    """Start a kernel, and yield a function that runs a cell and returns its stdout and stderr."""
    manager = KernelManager(connection_file=str(project.path.parent / "kernel.json"))
    env = project.build_environment({"IPYTHONDIR": str(project.path.parent / "ipython")})
    manager.start_kernel(cwd=project.path, env=env, stderr=subprocess.DEVNULL)
    client = manager.client()

    def run_cell(cell, answer=None):
        messages = []
        stdin_options = {"allow_stdin": answer is not None, "stdin_hook": lambda _: client.input(answer)}
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=60, **stdin_options)[
            "content"
        ]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return "".join(message["content"]["text"] for message in messages if message["msg_type"] == "stream")

    try:
        client.start_channels()
        client.wait_for_ready(60)
        yield run_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
