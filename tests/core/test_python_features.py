"""Deferred annotations, t-strings and `python -OO`."""

import inspect
from functools import partial
from typing import TYPE_CHECKING

import pytest
from support.fake import Answer

import chatscript
from chatscript import Assistant, ConfigError, Conversation, tools

pytestmark = pytest.mark.usefixtures("any_model")

if TYPE_CHECKING:
    from decimal import Decimal


def list_public_callables():
    for module in (chatscript, chatscript.files, tools):
        for name in getattr(module, "__all__", None) or dir(module):
            value = getattr(module, name)
            if name.startswith("_") or not callable(value) or not value.__module__.startswith("chatscript"):
                continue
            if not isinstance(value, type) or not issubclass(value, Exception | dict):
                yield pytest.param(value, id=name)
            if isinstance(value, type):
                for method_name, method in inspect.getmembers(value, inspect.isroutine):
                    if not method_name.startswith("_") and not inspect.ismethoddescriptor(method):
                        yield pytest.param(method, id=f"{name}.{method_name}")


@pytest.mark.parametrize("function", list(list_public_callables()))
def test_public_callable_has_a_signature(function):
    inspect.signature(function)


def test_type_only_hints_are_allowed_on_result_and_bound_parameter(in_process_project, server):
    def get_price(rate: Decimal, count: int) -> Decimal:
        return rate * count

    server.script(Answer(calls=[("get_price", {"count": "3"})]), "done")
    bot = Conversation("bot", tools=[partial(get_price, rate=2)])
    bot.user("Q")
    bot.assistant()
    assert bot.messages[-2].content == "6"


def test_type_only_hint_on_a_model_parameter_is_refused(in_process_project):
    def get_price(rate: Decimal):
        return rate

    with pytest.raises(ConfigError, match="Decimal"):
        Conversation("bot", tools=[get_price]).assistant()


def test_template_renders_as_an_f_string(in_process_project):
    topic, width = "fog", 7
    inner = t"{width:03}"
    bot = Conversation("bot")
    bot.system(t"{topic=}")
    bot.user(t"Describe {topic!r:>{width}} {{in}} {inner}.")
    bot.assistant(t"{topic}")
    assert [message.content for message in bot.messages] == [
        "topic='fog'",
        "Describe   'fog' {in} 007.",
        "fog",
    ]


@pytest.mark.parametrize(
    ("function_doc", "class_doc", "request_count"), [('"Doc."', "", 0), ("", '"Doc."', 0), ("", "", 1)]
)
def test_stripped_docstring_is_refused_before_any_request(project, function_doc, class_doc, request_count):
    source = f"""
        from dataclasses import dataclass

        @dataclass
        class Box:
            {class_doc}
            size: int

        def pack(box: Box):
            {function_doc}
            return 1

        bot = Conversation("bot", tools=[pack])
        bot.user("Q")
        bot.assistant()
    """
    result = project.python(source, env={"PYTHONOPTIMIZE": "2"}, status=None)
    assert (result.requests, "-OO removes docstrings" in result.stderr) == (request_count, not request_count)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: Conversation("bot").assistant(overwite=True), "overwrite"),
        (lambda: Conversation("bot").stream(overwite=True), "overwrite"),
        (lambda: Conversation("bot").samples(2, overwite=True), "overwrite"),
        (lambda: Assistant("poet", sytem="Rhyme."), "system"),
    ],
)
def test_misspelt_named_parameter_is_suggested(in_process_project, call, expected):
    with pytest.raises(ConfigError, match=f"Did you mean '{expected}'"):
        call()
