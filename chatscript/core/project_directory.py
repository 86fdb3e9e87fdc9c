"""Finds the project's directory, which holds `conversations/` and `openai.json`, from a subdirectory."""

import os
import sys
from contextlib import suppress

RECORDINGS_DIRECTORY_NAME = "conversations"
CONFIG_FILE_NAME = "openai.json"


def find_project_directory(working_directory: str) -> str:
    """Return the nearest directory with a project file, from `working_directory` up to its repository's root.

    Return `working_directory` if there is none, or if it is not in a git repository.
    """
    if _list_project_paths(working_directory):
        return working_directory
    for directory in _list_repository_directories(working_directory)[1:]:
        if (paths := _list_project_paths(directory)) and not any(map(_has_python_files, paths)):
            return directory if all(map(_is_owned_by_user, paths)) else working_directory
    return working_directory


def _list_project_paths(directory: str) -> list[str]:
    paths = (os.path.join(directory, name) for name in (RECORDINGS_DIRECTORY_NAME, CONFIG_FILE_NAME))
    return [path for path in paths if os.path.exists(path)]


def _has_python_files(path: str) -> bool:
    """Return whether `path` is a Python package, which only shares its name with the recordings."""
    with suppress(OSError):
        return any(name.endswith(".py") for name in os.listdir(path))
    return False


def _list_repository_directories(directory: str) -> list[str]:
    """Return `directory` and its ancestors up to the root of its git repository, or [] if it is in none."""
    directories = [directory]
    while not os.path.exists(os.path.join(directory, ".git")):  # a file, in a worktree or a submodule
        if (directory := os.path.dirname(directory)) == directories[-1]:
            return []
        directories.append(directory)
    return directories


def _is_owned_by_user(path: str) -> bool:
    """Return False for another user's `path`, as in /tmp, which could redirect requests or forge replies."""
    return sys.platform == "win32" or os.lstat(path).st_uid == os.geteuid()
