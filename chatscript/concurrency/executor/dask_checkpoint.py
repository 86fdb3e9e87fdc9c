"""Keeping a task's account on Dask's scheduler, which repeats a dead worker's task with the same grant."""

import sys
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

from chatscript.core.budget_account import Account

_NAMESPACE = "chatscript"


class DaskCheckpoint:
    """The account of the task `task_id`, in the metadata of the scheduler that `client` is connected to."""

    def __init__(self, client: Any, call_id: bytes, task_id: str) -> None:
        self._client, self._keys = client, [_NAMESPACE, call_id.hex(), task_id]

    def load_account(self) -> Account:
        """Return what earlier executions of the task have used."""
        account = Account(**self._client.get_metadata(self._keys, default={}))
        account.forfeit_reservations()
        return account

    def save_account(self, account: Account) -> None:
        with suppress(OSError):  # a lost connection must not lose the reply that was paid for
            self._client.set_metadata(self._keys, vars(account))


def open_checkpoint(call_id: bytes, task_id: str) -> DaskCheckpoint | None:
    """Return the checkpoint of the current task, or None outside the context of a Dask task."""
    if not (distributed := sys.modules.get("distributed")):
        return None
    try:
        distributed.get_worker()
    except ValueError:
        return None
    return DaskCheckpoint(distributed.get_client(), call_id, task_id)


def clear_checkpoints(executor: Executor, call_id: bytes) -> None:
    """Free the checkpoints of one `parallel` call, if `executor` is Dask's."""
    if set_metadata := getattr(getattr(executor, "_client", None), "set_metadata", None):
        with suppress(OSError):
            set_metadata([_NAMESPACE, call_id.hex()], {})
