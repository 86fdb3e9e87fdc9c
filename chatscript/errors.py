"""chatscript's exceptions, and argument checks. Each message says what happened and what to do next."""

from collections.abc import Collection, Iterable
from typing import Any


class ChatscriptError(Exception):
    """The base class of every error that chatscript raises deliberately."""

    fatal = False  # whether every other request would fail in the same way


class ConfigError(ChatscriptError):
    """A setting, an argument or a file is invalid."""

    fatal = True


class ModelError(ChatscriptError):
    """The server returned no complete reply.

    `text` is the partial reply, and `status` the HTTP status, if there was one. `fatal` says that
    every other request would fail too, as with an invalid API key or no credit.
    """

    def __init__(self, message: str, text: str = "", status: int | None = None, fatal: bool = False) -> None:
        super().__init__(message)
        self.text = text
        self.status = status
        self.fatal = fatal


class NotRecorded(ChatscriptError):
    """The run is offline and needs something that was never recorded."""

    fatal = True


class BudgetExceeded(ChatscriptError):
    """The next request would exceed `max_cost` or `max_requests`."""

    fatal = True


class TooManySteps(ChatscriptError):
    """The model kept calling tools for more than `max_steps` replies."""


class ItemsFailed(ChatscriptError):
    """Some items of a `parallel` call failed.

    `items` and `errors` hold those items and their exceptions by index. `results` has None at those indexes.
    """

    def __init__(
        self, message: str, items: dict[int, Any], errors: dict[int, Exception], results: list[Any]
    ) -> None:
        super().__init__(message)
        self.items = items
        self.errors = errors
        self.results = results

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.items, self.errors, self.results)


class ChatscriptWarning(UserWarning):
    """A problem that does not stop the run."""


def check_whole_number(name: str, value: object, minimum: int = 1) -> None:
    """Raise ConfigError unless `value`, the argument `name`, is an int (not a bool) of at least `minimum`."""
    if type(value) is not int or value < minimum:
        raise ConfigError(f"{name} must be a whole number, {minimum} or more, not {value!r}.")


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that suggests the `choices` nearest to `word`, or ""."""
    from difflib import get_close_matches

    matches = get_close_matches(word, list(choices), n=3)
    return f" Did you mean {' or '.join(map(repr, matches))}?" if matches else ""


def reject_unknown_keywords(
    names: Iterable[str], valid_names: Collection[str], caller: str, default_hint: str = ""
) -> None:
    """Raise ConfigError for the first of `names` that is not in `valid_names`, and suggest a near match."""
    for name in names:
        if name not in valid_names:
            hint = format_suggestion(name, {*valid_names, *_find_named_parameters(caller)} - {name})
            raise ConfigError(f"{caller} has no keyword {name!r}.{hint or default_hint}")


def _find_named_parameters(caller: str) -> list[str]:
    """Return the parameters before `**options` of `caller`, a function on the stack, such as "speak()".

    A misspelling of one of them is collected in `**options` too, so they are candidates for the suggestion.
    """
    import inspect

    function_name, frame = caller.removesuffix("()"), inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("chatscript."):
        code = frame.f_code
        if function_name in code.co_qualname.split(".") and code.co_flags & inspect.CO_VARKEYWORDS:
            return [name for name in inspect.getargvalues(frame).args if name not in ("self", "cls")]
        frame = frame.f_back
    return []
