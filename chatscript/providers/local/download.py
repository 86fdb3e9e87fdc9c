"""Downloading a model from the Hugging Face hub. Its file is created atomically."""

import io
import logging
import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
from huggingface_hub import errors, hf_hub_download
from tqdm import tqdm

from chatscript.core.events import Notice, Progress
from chatscript.core.extras import require_extra
from chatscript.core.run import emit
from chatscript.errors import ConfigError
from chatscript.providers.local.models import MINILM, SPEC_HELP, LocalModel


def fetch_model(model: LocalModel, build: Callable[[LocalModel, Path], Path] | None = None) -> None:
    """Create `model.file` with `build` (by default as GGUF), unless another process creates it first."""
    try:
        with _lock_file(model.file):
            if not model.file.exists():
                emit(Notice(f"Fetching {model.repo} into {model.file.parent} (first use only)"))
                with _use_temporary_directory(model.file) as directory:
                    _move_durably((build or _build_gguf)(model, directory), model.file)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {model.file}: {error}. Free some space, or set HF_HOME to a writable directory."
        ) from error


def _build_gguf(model: LocalModel, directory: Path) -> Path:
    """Download `model` into `directory`, convert it if necessary, and return the GGUF file's path."""
    if model.repo_file:
        return download_file(model.repo, model.repo_file, directory)
    with require_extra("local", "Converting a local model"):
        from chatscript.providers.local import gguf_conversion, minilm
    for name in (gguf_conversion.CONFIG_FILE, gguf_conversion.TOKENIZER_FILE, gguf_conversion.WEIGHTS_FILE):
        download_file(model.repo, name, directory)
    convert_model = minilm.convert_minilm if model.repo == MINILM else gguf_conversion.convert_smollm
    return convert_model(directory, model.file.stem)


def _move_durably(source: Path, destination: Path) -> None:
    with source.open("rb+") as stream:
        os.fsync(stream.fileno())
    source.replace(destination)


@contextmanager
def _lock_file(file: Path) -> Iterator[None]:
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(f"{file}.lock")
    try:
        acquired_lock = lock.acquire(blocking=False)
    except filelock.Timeout:
        emit(Notice(f"Waiting for another process to fetch {file.name}"))
        acquired_lock = lock.acquire()
    with acquired_lock:
        yield


@contextmanager
def _use_temporary_directory(file: Path) -> Iterator[Path]:
    """Yield a directory with a fixed name, so that the next attempt deletes what a killed process left."""
    directory = Path(f"{file}.partial")
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def download_file(repo: str, name: str, directory: Path) -> Path:
    """Download the file `name` of `repo` into `directory`, and return its path."""
    label = f"Downloading {repo}/{name}"
    try:
        with _silence_hub():
            return Path(
                hf_hub_download(repo, name, local_dir=directory, tqdm_class=_create_progress_class(label))
            )
    except Exception as error:  # the hub, its HTTP client and its Rust downloader share no base class
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
        reason = str(cause or error).strip().partition("\n")[0].rstrip(".")
        raise ConfigError(
            f"Cannot download {name} from {repo}: {reason}. {_get_advice(cause or error)}"
        ) from error


def _get_advice(error: BaseException) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "Accept the model's terms on its huggingface.co page, and set HF_TOKEN."
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return f"Check the spelling, and set HF_TOKEN if the repository is private. {SPEC_HELP}"
    return (
        "Check the connection, the free disk space and that HF_HUB_OFFLINE is unset, then try again; "
        "or use a model that you have, as local:PATH."
    )


def _create_progress_class(label: str) -> type[Any]:
    """Return a tqdm subclass that emits `Progress` events with `label` and draws nothing."""

    class ProgressReporter(tqdm):  # type: ignore[misc]
        monitor_interval = 0

        def __init__(self, total: int | None = None, initial: int = 0, **_: object) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO(), disable=False)

        def update(self, n: int = 1) -> None:
            self.n += n
            if self.total:
                emit(Progress(label, self.n, self.total, "bytes"))

        # Without these two, a Xet download opens a second bar, for the bytes on the wire.
        def update_transfer(self, *_: object, **__: object) -> None: ...

        set_transfer_postfix_str = update_transfer

    return ProgressReporter


@contextmanager
def _silence_hub() -> Iterator[None]:
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="huggingface_hub")
            yield
    finally:
        logger.setLevel(level)
