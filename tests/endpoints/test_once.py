"""Values that are computed once and then replayed."""

import builtins
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import count
from uuid import UUID

import pytest
from support.conversations import replace_in_file

from chatscript import ConfigError, NotRecorded, configure, once


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 1, 1.0, float("inf"), "é\r\n\ud800"],
        {"b": (1, [2]), "a": {1: "one", (2, 3): "pair"}},
        {"$tuple": [1]},
        [date(2020, 1, 2), datetime(2020, 1, 2, 3, tzinfo=UTC), time(4, 5), Decimal("1.50"), UUID(int=1)],
    ],
)
def test_value_round_trips_with_exact_types(in_process_project, value):
    pop_value = [value].pop  # a second call raises IndexError
    assert repr(once("it", pop_value)) == repr(once("it", pop_value)) == repr(value)


def test_threads_share_one_value(in_process_project):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(once, ["it"] * 32, [count().__next__] * 32)) == {0}


def test_value_replays_in_clone_and_can_be_edited(project):
    source = "import uuid; print(once('id', lambda: uuid.uuid4().hex))"
    first_output = project.python(source).stdout
    assert project.clone().python(source).stdout == first_output
    replace_in_file(project.conversations / "calls/once/id.yaml", first_output.strip(), "mine")
    assert project.python(source).stdout == "mine\n"


def test_once_records_nothing_on_error_and_raises_offline(in_process_project):
    with pytest.raises(ConfigError, match="not yet called"):
        once("it", date.today())
    with pytest.raises(ConfigError, match="cannot record a set"):
        once("it", set)
    with pytest.raises(ZeroDivisionError):
        once("it", lambda: 1 / 0)
    configure(mode="offline")
    with pytest.raises(NotRecorded, match=r"once\('it'\)"):
        once("it", pytest.fail)


def test_editing_function_recomputes_value_only_online(project):
    source = "def get_base():\n    return {}\nprint(once('n', lambda: print('ran') or get_base()))"
    assert project.python(source.format("1")).stdout == "ran\n1\n"
    assert project.python(source.format("(1)  # a comment")).stdout == "1\n"
    assert project.python(source.format("2"), env={"CHATSCRIPT_MODE": "offline"}).stdout == "1\n"
    assert project.python(source.format("2")).stdout == "ran\n2\n"
    assert project.clone().python(source.format("2"), env={"CHATSCRIPT_MODE": "online"}).stdout == "2\n"
    assert project.python(source.format("1")).stdout == "1\n"


def test_replacing_builtin_function_recomputes_value(in_process_project):
    assert type(once("now", date.today)) is date
    assert type(once("now", datetime.now)) is datetime


def test_frozendict_round_trips(in_process_project):
    value = getattr(builtins, "frozendict", dict)({"a": (1,), 2: None})
    assert repr(once("it", lambda: value)) == repr(value)
