"""`configure`, and its counterpart for the command's flags."""

import os
import sys
from typing import Unpack

from chatscript.core.budget_account import Limits
from chatscript.core.child_processes import OPTIONS_VARIABLE, restore_options, serialize_options
from chatscript.core.config import RunOptions
from chatscript.core.messages import Json
from chatscript.core.run import get_process_run


def configure(**options: Unpack[RunOptions]) -> None:
    """Set the options that the command's flags set, for `python`, pytest and notebooks. None unsets one."""
    config = get_process_run().config
    config.update_layer(config.configured, dict(options))
    publish_options()


def set_flags(options: Json) -> None:
    """Set `options` as flags, which the script's calls to `configure` cannot override."""
    config = get_process_run().config
    config.update_layer(config.flags, options)
    publish_options()


def publish_options() -> None:
    """Make the current options visible to the `multiprocessing` children that start from now on."""
    os.environ[OPTIONS_VARIABLE] = serialize_options(get_process_run().config)
    get_process_run().budget.publish_limits()
    # A fork server keeps the environment that it started with, but each `Process` is pickled with a copy of
    # its parent's `_config`. No fork server can be running before `multiprocessing` is imported.
    if get_process := getattr(sys.modules.get("multiprocessing.process"), "current_process", None):
        get_process()._config[OPTIONS_VARIABLE] = _OptionsCarrier()


class _OptionsCarrier:
    """Replaces the options of the process that unpickles it with those of the process that pickled it."""

    def __reduce__(self) -> tuple[object, ...]:
        run = get_process_run()
        return _receive_options, (serialize_options(run.config), run.budget.get_limits())


def _receive_options(serialized: str, limits: Limits) -> _OptionsCarrier:
    restore_options(get_process_run().config, serialized)
    get_process_run().budget.inherit_limits(limits)
    publish_options()
    return _OptionsCarrier()
