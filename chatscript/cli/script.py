"""Runs a file as `python FILE ARGS` would."""

import atexit
import builtins
import os
import sys
import threading
import types
from collections.abc import Callable
from importlib.machinery import SourceFileLoader

from chatscript.cli.display import Display
from chatscript.cli.predefined import predefine_conversation
from chatscript.cli.terminal import install_warning_formatter, report_error
from chatscript.core.callsite import find_raise_site, is_internal_frame
from chatscript.core.run import get_run
from chatscript.core.text import escape_controls
from chatscript.errors import ChatscriptError
from chatscript.replay.clean_exit import get_exit_monitor
from chatscript.replay.store import get_store


def run_script(path: str, args: list[str], quiet: bool, watch: bool = False) -> int:
    """Run the script at `path` with `args`, and return its exit status.

    The summary line is printed at exit, after the script's threads and `atexit` handlers have finished.
    """
    sys.stderr = sys.stderr or open(os.devnull, "w", errors="replace")  # noqa: SIM115 (None under 2>&-)
    if watch:
        from chatscript.cli.watch import fork_on_each_save

        fork_on_each_save(path)
    install_warning_formatter()
    display = None if quiet else Display()
    get_exit_monitor().report_status(is_clean=False)
    script_pid = os.getpid()
    status = 1
    reported_error: BaseException | None = None
    thread_error_types: set[type[BaseException]] = set()

    def report_thread_error(failure: threading.ExceptHookArgs) -> None:
        if failure.exc_value and not isinstance(failure.exc_value, SystemExit):
            name = (failure.thread or threading.current_thread()).name
            print(escape_controls(f"Exception in thread {name}:"), file=sys.stderr)
            thread_error_types.add(type(_report_exception(failure.exc_value, sys.__excepthook__)[1]))

    threading.excepthook = report_thread_error

    @atexit.register
    def finish_run() -> None:
        if os.getpid() != script_pid:
            return
        get_store().writer.finish()
        for directory in get_store().directories.values():
            directory.transcripts.clear()  # saves several garbage collection passes at shutdown
        stop_error = get_run().budget.stop_error
        if stop_error and type(stop_error) not in (type(reported_error), *thread_error_types):
            report_error(stop_error)
        if display and (display.turn_counts or not isinstance(reported_error, SyntaxError)):
            display.close()
        if get_run().budget.stop_error and status not in (3, 130):  # a thread hit it after the script ended
            sys.stdout.flush()
            os._exit(3)

    try:
        _execute_as_main(path, args)
        status = 0
    except SystemExit as exit:
        status = exit.code if isinstance(exit.code, int) else int(exit.code is not None)
        if not isinstance(exit.code, int | None):
            print(exit.code, file=sys.stderr)
    except KeyboardInterrupt:
        status = 130
        print("\nInterrupted. Every finished reply is kept.", file=sys.stderr)
    except BaseException as error:
        status, reported_error = _report_exception(error, sys.excepthook)
    if get_run().budget.stop_error and status != 130:
        status = 3
    get_exit_monitor().report_status(is_clean=status == 0)
    return status


def _execute_as_main(path: str, args: list[str]) -> None:
    # runpy would put the old __main__ back afterwards, which breaks pickling in threads still running.
    absolute_path = os.path.abspath(path)
    loader = SourceFileLoader("__main__", absolute_path)
    module = types.ModuleType("__main__")
    vars(module).update(__file__=absolute_path, __loader__=loader, __cached__=None, __builtins__=builtins)
    sys.argv = predefine_conversation([path, *args])
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(absolute_path))
    sys.modules["__main__"] = module
    exec(compile(loader.get_data(absolute_path), absolute_path, "exec", dont_inherit=True), vars(module))


def _report_exception(error: BaseException, hook: Callable[..., object]) -> tuple[int, BaseException]:
    """Print a `ChatscriptError` as a message, and any other `error` as a traceback through `hook`.

    Return the exit status and the exception that was printed.
    """
    cause = error
    while isinstance(cause, BaseExceptionGroup) and cause.split(ChatscriptError)[1] is None:
        cause = cause.exceptions[0]
    _drop_internal_frames(error, set())
    if not isinstance(cause, ChatscriptError):
        _print_traceback(error, hook)
        return 1, error
    return report_error(cause, find_raise_site(cause)), cause


def _print_traceback(error: BaseException, hook: Callable[..., object]) -> None:
    from traceback import format_exception

    text = "".join(format_exception(error))
    if hook is sys.__excepthook__ and escape_controls(text) != text:  # it may quote a model or a server
        sys.stderr.write(escape_controls(text))
    else:
        hook(type(error), error, error.__traceback__)


def _drop_internal_frames(error: BaseException | None, visited_ids: set[int]) -> None:
    """Remove chatscript's frames from the tracebacks of `error` and its chained and grouped exceptions."""
    if error is None or id(error) in visited_ids:
        return
    visited_ids.add(id(error))
    tracebacks, traceback = [], error.__traceback__
    while traceback:
        tracebacks.append(traceback)
        traceback = traceback.tb_next
    # Any other exception type raised inside chatscript is a bug, so its internal frames are kept.
    is_bug = (
        bool(tracebacks)
        and is_internal_frame(tracebacks[-1].tb_frame)
        and not isinstance(error, ChatscriptError | SyntaxError)
    )
    error.__traceback__ = None
    for traceback in reversed(tracebacks):
        if not is_internal_frame(traceback.tb_frame) or (
            is_bug and traceback.tb_frame.f_globals is not globals()
        ):
            error.__traceback__ = types.TracebackType(
                error.__traceback__, traceback.tb_frame, traceback.tb_lasti, traceback.tb_lineno
            )
    for related in (error.__cause__, error.__context__, *getattr(error, "exceptions", ())):
        _drop_internal_frames(related, visited_ids)
