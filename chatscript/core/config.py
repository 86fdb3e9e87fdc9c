"""Options that are set outside a conversation: flags, `configure`, `openai.json` and the environment."""

import os
import warnings
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple, TypedDict

from chatscript.core.config_file import read_config_file
from chatscript.core.messages import Json
from chatscript.core.mode import Mode
from chatscript.core.project_directory import (
    CONFIG_FILE_NAME,
    RECORDINGS_DIRECTORY_NAME,
    find_project_directory,
)
from chatscript.errors import ChatscriptWarning, ConfigError, format_suggestion, reject_unknown_keywords

SETTING_VARIABLES = {
    "api_key": "OPENAI_API_KEY",
    "organization_id": "OPENAI_ORG_ID",
    "base_url": "OPENAI_BASE_URL",
    "model": "CHATSCRIPT_MODEL",
    "api": "CHATSCRIPT_API",
    "provider": "CHATSCRIPT_PROVIDER",
}
SHARED_CACHE_VARIABLE = "CHATSCRIPT_CACHE"
_MODES = {mode.value: mode for mode in Mode}
_BOOLEAN_OPTIONS = ("run_tools", "retry_failed")
_BOOLEAN_VALUES = {"": None, "1": True, "true": True, "0": False, "false": False}


class RunOptions(TypedDict, total=False):
    """The keywords of `configure`."""

    mode: Literal["online", "offline", "overwrite", "live"] | None
    dir: str | os.PathLike[str] | None
    model: str | None
    max_cost: float | None
    max_requests: int | None
    rpm: float | None
    tpm: float | None
    approve: bool | Callable[[str, Json], bool | Awaitable[bool]] | None
    run_tools: bool | None
    retry_failed: bool | None


class RedoTarget(NamedTuple):
    """The target of one `--redo`: the whole transcript `stem`, unless another field narrows it."""

    stem: str
    turn: int | None
    history_digests: list[str]  # in hex; the turns that answer these histories
    step_key: str  # the cache key of one step


class RunConfig:
    """The options of a run. Flags override `configure`, which overrides the file and the environment."""

    def __init__(self, working_directory: str) -> None:
        self.working_directory = working_directory
        self.project_directory = find_project_directory(working_directory)
        self.file_path = os.path.join(self.project_directory, CONFIG_FILE_NAME)
        self.flags: Json = {}
        self.configured: Json = {}
        self.redo_targets: list[RedoTarget] = []
        self.revision = 0  # counts changes, so that settings are resolved again only after one
        self.blockers: dict[object, str] = {}  # by owner: the reason why no conversation may use this run

    def update_layer(self, layer: Json, options: Json) -> None:
        """Validate `options` and store them in `layer`, which is `flags` or `configured`."""
        reject_unknown_keywords(options, RunOptions.__annotations__, "configure()")
        layer.update({name: _validate_option(name, value) for name, value in options.items()})
        self.revision += 1

    def get_option(self, name: str) -> Any:
        """Return the value of `name` from a flag, or else from `configure`."""
        value = self.flags.get(name)
        return self.configured.get(name) if value is None else value

    @property
    def mode(self) -> Mode:
        """Offline if that is set anywhere, and otherwise the strongest mode that is set."""
        for reason in self.blockers.copy().values():
            raise ConfigError(reason)
        environment_mode = os.environ.get("CHATSCRIPT_MODE") or "online"
        if environment_mode not in _MODES:
            _validate_option("mode", environment_mode)
        names = (self.flags.get("mode"), self.configured.get("mode"), environment_mode)
        return _MODES["offline" if "offline" in names else names[0] or names[1] or environment_mode]

    def get_limit(self, name: str) -> float | None:
        """Return the strictest value that is set anywhere for a limit such as `max_cost`."""
        values = [self.flags.get(name), self.configured.get(name)]
        variable = f"CHATSCRIPT_{name.upper()}"
        if text := os.environ.get(variable):
            try:
                values.append(_validate_option(variable, float(text)))
            except ValueError:
                raise ConfigError(f"{variable} must be a number, not {text!r}.") from None
        return min((value for value in values if value is not None), default=None)

    def get_boolean_option(self, name: str) -> bool | None:
        """Return the boolean option `name` from a flag, `configure` or its variable. None is unset."""
        if (value := self.get_option(name)) is not None:
            return bool(value)
        variable = f"CHATSCRIPT_{name.upper()}"
        text = os.environ.get(variable, "").strip().lower()
        if text not in _BOOLEAN_VALUES:
            raise ConfigError(f"{variable} must be 1 or 0, not {text!r}.")
        return _BOOLEAN_VALUES[text]

    @property
    def chosen_directory(self) -> str:
        """The directory for recordings that the user has named, or "" for the default."""
        return str(self.get_option("dir") or os.path.expanduser(os.environ.get("CHATSCRIPT_DIR", "")))

    @property
    def directory(self) -> str:
        """The absolute path of the directory for recordings."""
        path = self.chosen_directory or os.path.join(self.project_directory, RECORDINGS_DIRECTORY_NAME)
        return os.path.normpath(os.path.join(self.working_directory, path))

    def get_layers(self) -> list[Json]:
        """Return a conversation's default settings, strongest first: `--model`, the file, the environment."""
        model = self.get_option("model")
        environment_layer = self.get_environment_layer()
        return [
            {"model": model} if model else {},
            self._read_file_layer(environment_layer),
            environment_layer,
        ]

    def _read_file_layer(self, environment_layer: Json) -> Json:
        """Return the settings in `openai.json`. An ancestor's API key is not sent to `OPENAI_BASE_URL`."""
        layer = read_config_file(self.file_path, SETTING_VARIABLES)
        is_inherited = self.project_directory != self.working_directory
        if not is_inherited or "base_url" in layer or "base_url" not in environment_layer:
            return layer
        if "api_key" in layer and "api_key" not in environment_layer:
            message = (
                f"The API key in {self.file_path} is not sent to OPENAI_BASE_URL from a subdirectory. "
                "If it is for that server, add base_url to the file."
            )
            warnings.warn(message, ChatscriptWarning, stacklevel=1)
        return {name: value for name, value in layer.items() if name not in ("api_key", "organization_id")}

    def get_environment_layer(self) -> Json:
        """Return the settings that environment variables give."""
        values = {name: os.environ.get(variable, "").strip() for name, variable in SETTING_VARIABLES.items()}
        return {name: value for name, value in values.items() if value}

    @property
    def shared_cache_url(self) -> str:
        """The URL of the server that stores takes for many machines, or "" if there is none."""
        return os.environ.get(SHARED_CACHE_VARIABLE, "").strip()

    @property
    def custom_headers(self) -> str:
        """The HTTP headers that the environment sets for its server, as one `Name: value` per text line."""
        headers, project = os.environ.get("OPENAI_CUSTOM_HEADERS", ""), os.environ.get("OPENAI_PROJECT_ID")
        return f"{headers}\nOpenAI-Project: {project}" if project else headers

    def create_snapshot(self) -> Json:
        """Return the resolved options as picklable data for `SnapshotConfig`. It includes credentials."""
        approve = self.get_option("approve")
        return {
            "mode": self.mode,
            "dir": self.directory,
            "layers": self.get_layers(),
            "shared_cache_url": self.shared_cache_url,
            "custom_headers": self.custom_headers,
            "redo_targets": self.redo_targets,
            "approve": approve if isinstance(approve, bool) else None,
            "max_cost": self.get_limit("max_cost"),
            **{name: self.get_boolean_option(name) for name in _BOOLEAN_OPTIONS},
        }


class SnapshotConfig(RunConfig):
    """Options from `create_snapshot` alone. They ignore this process's environment and `openai.json`."""

    def __init__(self, working_directory: str, snapshot: Json) -> None:
        super().__init__(working_directory)
        self._snapshot = snapshot
        self.redo_targets = snapshot["redo_targets"]

    def get_option(self, name: str) -> Any:
        return self._snapshot.get(name)

    get_limit = get_boolean_option = get_option

    @property
    def mode(self) -> Mode:
        return Mode(self._snapshot["mode"])

    def get_layers(self) -> list[Json]:
        return list(self._snapshot["layers"])

    def get_environment_layer(self) -> Json:
        return self.get_layers()[-1]

    @property
    def shared_cache_url(self) -> str:
        return str(self._snapshot["shared_cache_url"])

    @property
    def custom_headers(self) -> str:
        return str(self._snapshot["custom_headers"])


def get_state_directory() -> str:
    """Return the directory for the user's own data that belongs to no project."""
    state_home = os.path.expanduser(os.environ.get("XDG_STATE_HOME", ""))
    if not os.path.isabs(state_home):  # a relative path would be inside the project
        state_home = os.path.expanduser("~/.local/state")
    return os.path.join(state_home, "chatscript")


def _validate_option(name: str, value: object) -> object:
    """Return `value` as it is stored for the option `name`, or raise `ConfigError`."""
    if value is None:
        return None
    if name == "dir" and isinstance(value, str | os.PathLike):
        return os.path.abspath(os.path.expanduser(value))
    if name == "mode":
        if value not in list(_MODES):
            hint = format_suggestion(str(value), _MODES) or f" Use one of: {', '.join(_MODES)}."
            raise ConfigError(f"There is no mode {value!r}.{hint}")
    elif name == "approve":
        if not isinstance(value, bool) and not callable(value):
            raise ConfigError(f"approve is True, False or a function of (name, arguments); not {value!r}.")
    elif name in _BOOLEAN_OPTIONS:
        if not isinstance(value, bool):
            raise ConfigError(f"{name} must be True or False, not {value!r}.")
    elif name in ("model", "dir"):
        if not isinstance(value, str) or not value:
            raise ConfigError(f"{name} must be a name, not {value!r}.")
    elif isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise ConfigError(f"{name} must be a number, 0 or more, not {value!r}.")
    elif value == 0 and name.lower().endswith(("rpm", "tpm")):
        raise ConfigError(f"{name} must be more than 0. To make no request, use --offline.")
    return value
