"""The file through which a run tells the watcher which files it reads and which it writes.

Each record is appended just before the read or write, so it survives if the run is killed.
"""

import json
import os
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from typing import Any, Self

import chatscript
from chatscript.cli.watch.files import FileState, read_file_state
from chatscript.core import events
from chatscript.core.run import get_process_run, get_run
from chatscript.replay.store import Store

_LIBRARY_DIRECTORIES = tuple(os.path.dirname(str(module.__file__)) + os.sep for module in (os, chatscript))


class Journal:
    """A JSON Lines file of `[path, state before, state after]`, from the run to the watcher."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._recorded_paths: set[str] = set()
        self._partial_line = b""

    def __enter__(self) -> Self:
        self._file = open(self._path, "w+b")
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read_new_records(self) -> list[tuple[str, FileState, FileState | None]]:
        """Return the records appended since the last call. The watcher calls this."""
        *text_lines, self._partial_line = (self._partial_line + self._file.read()).split(b"\n")
        return [json.loads(text_line) for text_line in text_lines]

    def start_recording(self) -> None:
        """Install the hooks that record file accesses. The run calls this."""
        self._write_descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        get_run().listeners.append(self._handle_event)
        sys.addaudithook(self._handle_audit_event)
        original_path_stats = SourceFileLoader.path_stats

        def record_module_source(loader: SourceFileLoader, path: str) -> Any:
            """Record the import of a user's module, and bypass its bytecode cache."""
            is_installed = {"site-packages", "dist-packages"} & {*path.split(os.sep)}
            if is_installed or path.startswith(_LIBRARY_DIRECTORIES):
                return original_path_stats(loader, path)
            self._record_read(os.path.abspath(path))
            # Cached bytecode looks valid after an edit of the same size within the same second.
            with suppress(OSError):
                os.remove(cache_from_source(path))  # a spawned worker would still load it
            raise OSError  # the loader then compiles the source, and caches nothing

        SourceFileLoader.path_stats = record_module_source  # type: ignore[method-assign, assignment]

    def _handle_event(self, event: object) -> None:
        if isinstance(event, events.FileDependency):
            self._record_read(event.path)

    def _handle_audit_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int):
            path = _get_absolute_path(args[0])
            if args[2] & (os.O_WRONLY | os.O_RDWR):
                if path in self._recorded_paths:
                    self._append_record(path, read_file_state(path), None)
            elif _is_open_transcript(path):
                self._record_read(path)
        elif event == "os.rename":
            if (path := _get_absolute_path(args[1], args[3])) in self._recorded_paths or _is_open_transcript(
                path
            ):
                self._append_record(path, read_file_state(path), read_file_state(args[0]))
            if (path := _get_absolute_path(args[0], args[2])) in self._recorded_paths:
                self._append_record(path, read_file_state(path), None)
        elif event == "os.remove" and (path := _get_absolute_path(*args)) in self._recorded_paths:
            self._append_record(path, read_file_state(path), None)

    def _record_read(self, path: str) -> None:
        if path not in self._recorded_paths:
            state = read_file_state(path)
            self._append_record(path, state, state)

    def _append_record(self, path: str, before: FileState, after: FileState | None) -> None:
        self._recorded_paths.add(path)
        with suppress(OSError):  # a full disk must not fail the script's own call
            os.write(self._write_descriptor, json.dumps([path, before, after]).encode() + b"\n")


def _get_absolute_path(path: Any, directory_descriptor: int = -1) -> str:
    """Return `path` as an absolute path, or "" if it is relative to a descriptor, as in `shutil.rmtree`."""
    is_resolvable = directory_descriptor < 0 or os.path.isabs(path)
    return os.path.abspath(os.fsdecode(path)) if is_resolvable else ""


def _is_open_transcript(path: str) -> bool:
    return path.endswith(".yaml") and any(
        path.removeprefix(root + os.sep).removesuffix(".yaml") in directory.transcripts
        for root, directory in get_process_run().get_component(Store).directories.copy().items()
    )
