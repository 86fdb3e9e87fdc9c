"""`measure_command.py FILE COMMAND...` writes the command's CPU seconds and peak memory in bytes to FILE.

A child's peak memory starts at its parent's, so this script, which is smaller than any implementation, is the
parent.
"""

import os
import sys

usage_path, *command = sys.argv[1:]
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
with open(usage_path, "w") as file:
    unit = 1 if sys.platform == "darwin" else 1024
    print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
