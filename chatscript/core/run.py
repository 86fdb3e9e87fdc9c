"""A run: one execution of a script or a command, with its options, budget, listeners and store.

Each process has one run. Code that needs a variation of it, such as another miss handler, derives a run
and activates it for a block. Threads that chatscript starts inherit the active run.
"""

import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar, Token
from typing import Any

from chatscript.core.budget import Budget, read_inherited_limits
from chatscript.core.child_processes import inherit_options
from chatscript.core.config import RunConfig
from chatscript.core.mode import Mode
from chatscript.core.startup import INITIAL_DIRECTORY


class Run:
    """All state of a run. The packages above this one keep theirs in components, such as the `Store`."""

    def __init__(self, config: RunConfig) -> None:
        self.config = config
        self.budget = Budget(config)
        self.listeners: list[Callable[[object], None]] = []
        self.displays_chunks = False  # a terminal shows replies as they arrive
        self.before_request: Callable[[], None] = _do_nothing  # called before each attempt at a request
        self.before_prompt: Callable[[], None] = _do_nothing  # called before the user is asked to confirm
        self.active_turns: set[object] = set()  # those in progress, apart from streamed ones
        self.process_id = os.getpid()
        self._components: dict[type, Any] = {}
        self._overrides: Mapping[type, Any] = {}

    @property
    def mode(self) -> Mode:
        return self.config.mode

    def get_component[T](self, component_type: type[T]) -> T:
        """Return this run's instance of `component_type`, which is created with no arguments on first use."""
        component: T | None = self._overrides.get(component_type) or self._components.get(component_type)
        if component is None:
            component = self._components.setdefault(component_type, component_type())
        return component

    def derive(self, components: Mapping[type, object] | None = None) -> Run:
        """Return a run that shares everything with this one, except for `components`.

        Assigning to an attribute of the new run does not affect this one.
        """
        derived = object.__new__(Run)
        vars(derived).update(vars(self), _overrides={**self._overrides, **(components or {})})
        return derived

    def activate(self) -> Token[Run | None]:
        """Make this the run that `get_run` returns in the current context. Use the result in `with`."""
        return _active_run.set(self)


def _do_nothing() -> None:
    pass


def start_process_run(working_directory: str) -> Run:
    """Replace the process's run with a new one, and return it. Tests call this to isolate themselves."""
    global _process_run
    _process_run = Run(RunConfig(working_directory))
    return _process_run


def get_process_run() -> Run:
    """Return the run of this process, which is active wherever no other one is."""
    return _process_run


def get_run() -> Run:
    """Return the active run."""
    return _active_run.get() or _process_run


def emit(event: object) -> None:
    """Send `event`, an instance of a class in `events`, to the active run's listeners."""
    for listener in get_run().listeners:
        listener(event)


_active_run: ContextVar[Run | None] = ContextVar("active_run", default=None)
_process_run = Run(RunConfig(INITIAL_DIRECTORY))
inherit_options(_process_run.config)
_process_run.budget.inherit_limits(read_inherited_limits())
