"""`output`: paths for the files that a script writes."""

import os
from pathlib import Path

from chatscript.core.run import get_run
from chatscript.errors import ConfigError
from chatscript.replay.paths import check_inside


def output(name: str | os.PathLike[str]) -> Path:
    """Return the path of `name` under `conversations/outputs/`, and create its parent directories."""
    root = get_run().config.directory
    directory = Path(root, "outputs")
    path = Path(os.path.normpath(directory / name))
    if not path.is_relative_to(directory):
        raise ConfigError(f"output({os.fspath(name)!r}) would be outside {directory}. Give a relative name.")
    check_inside(root, str(path))
    try:
        (path if path == directory else path.parent).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot make the directory for {path}: {error.strerror}.") from None
    return path
