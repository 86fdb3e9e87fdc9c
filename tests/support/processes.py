"""Run one script in several concurrent processes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor


def run_concurrently(project, source, *arguments):
    """Run `source` in one process for each of `arguments`, and return each one's stdout."""
    project.write("script.py", "from chatscript import *\n" + source)
    options = {"cwd": project.path, "env": project.build_environment(), "capture_output": True, "text": True}
    with ThreadPoolExecutor(len(arguments)) as pool:
        results = list(
            pool.map(
                lambda argument: subprocess.run([sys.executable, "script.py", argument], **options), arguments
            )
        )
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * len(results)
    return [result.stdout for result in results]
