"""A fork server that preloads the OpenAI SDK, and no module of chatscript.

For each JSON job on standard input it forks, and prints the child's process ID and then its exit status.
"""

import atexit
import json
import os
import runpy
import sys
import threading


def run_job(argv, working_directory, environment, log_paths):
    os.setsid()  # so that the client can kill the command together with its descendants
    print(os.getpid(), flush=True)
    os.chdir(working_directory)
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or the command would read the next job
    for descriptor, log_path in enumerate(log_paths, 1):
        os.dup2(os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.argv = argv
    try:
        runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as exit:
        # The interpreter's shutdown order. The first call also stops the workers of concurrent.futures.
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(exit.code or 0)  # tearing the SDK down would cost more than the run


if __name__ == "__main__":
    import openai

    openai.OpenAI(api_key="unused").close()  # it imports more on first use
    for job in sys.stdin:
        if not (child_pid := os.fork()):
            run_job(*json.loads(job))
        print(os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]), flush=True)
