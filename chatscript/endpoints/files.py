"""Managing an account's files on a server. They are server state, so these calls are not recorded."""

import builtins
import os
from typing import Unpack

from chatscript.conversation.options import validate_options
from chatscript.core.run import get_run
from chatscript.core.settings import DEFAULT_MODEL, Settings
from chatscript.endpoints.call import ServerOptions
from chatscript.errors import ConfigError, NotRecorded, format_suggestion, reject_unknown_keywords
from chatscript.providers.remote_file import File as File

MAX_BYTES = 512_000_000
PURPOSES = ("user_data", "batch", "vision", "assistants", "fine-tune", "evals")


def upload(path: str | os.PathLike[str], purpose: str = "user_data", **server: Unpack[ServerOptions]) -> File:
    """Upload the file at `path`, and return it. Each call creates a new file on the server."""
    settings = _resolve_settings("upload", server)
    if purpose not in PURPOSES and settings.is_openai:
        raise ConfigError(f"There is no purpose {purpose!r}. Use one of: {', '.join(PURPOSES)}.")
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"files.upload() takes the path of a file, not {type(path).__name__}.")
    if not os.path.isfile(path := os.path.expanduser(path)):
        raise ConfigError(f"There is no file {path}.")
    from chatscript.providers.openai import batch, files

    size, limit = os.path.getsize(path), batch.MAX_BYTES if purpose == "batch" else MAX_BYTES
    if not 0 < size <= limit:
        raise ConfigError(f"{path} has {size:,} bytes; an upload for {purpose} has from 1 to {limit:,}.")
    try:
        with open(path, "rb") as content:
            return files.upload_file(settings, os.path.basename(path), content, purpose)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def list(purpose: str | None = None, **server: Unpack[ServerOptions]) -> builtins.list[File]:
    """Return all files on the server, or only those with `purpose`."""
    settings = _resolve_settings("list", server)
    from chatscript.providers.openai import files

    return files.list_files(settings, purpose)


def delete(*ids_or_names: str, **server: Unpack[ServerOptions]) -> builtins.list[File]:
    """Delete files by id or by name, and return them. None is deleted if any is unknown or ambiguous."""
    settings = _resolve_settings("delete", server)
    if not all(isinstance(id_or_name, str) for id_or_name in ids_or_names):
        raise ConfigError("files.delete() takes ids or names as text, such as files.delete(file.id).")
    from chatscript.providers.openai import files

    all_files = files.list_files(settings, None) if ids_or_names else []
    selected_files = [*dict.fromkeys(_find_file(id_or_name, all_files) for id_or_name in ids_or_names)]
    for file in selected_files:
        files.delete_file(settings, file.id)
    return selected_files


def _find_file(query: str, files: builtins.list[File]) -> File:
    matches = [file for file in files if file.id == query] or [file for file in files if file.name == query]
    if not matches:
        hint = (
            format_suggestion(query, {file.name for file in files}) or " `chatscript files list` shows them."
        )
        raise ConfigError(f"The server has no file {query!r}, so nothing was deleted.{hint}")
    if len(matches) > 1:
        raise ConfigError(
            f"{len(matches)} files are called {query!r}, so nothing was deleted. "
            f"Name one by its id: {', '.join(file.id for file in matches[:10])}"
        )
    return matches[0]


def _resolve_settings(function_name: str, server: ServerOptions) -> Settings:
    """Return the settings for `server`. Raise `NotRecorded` if the run is offline."""
    caller = f"files.{function_name}()"
    reject_unknown_keywords(server, ServerOptions.__annotations__, caller)
    if not get_run().mode.may_request:
        raise get_run().budget.record_stop_error(
            NotRecorded(f"{caller} is never replayed, and this run is offline. Run it online.")
        )
    # No model is sent, but a local model in the run's settings would select the wrong server.
    return Settings([validate_options(server, caller), {"model": DEFAULT_MODEL}], {})
