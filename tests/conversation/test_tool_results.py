"""Serialization and secret masking of tool return values."""

import json
import sys
from dataclasses import dataclass
from datetime import date

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from pydantic_core import to_json
from support.tool_calls import run_tool_call

from chatscript.conversation.toolcalls.results import mask_secrets, serialize_result

pytestmark = pytest.mark.usefixtures("any_model")

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda children: st.lists(children) | st.tuples(children) | st.dictionaries(st.text(), children),
    max_leaves=8,
)


@pytest.mark.slow
@given(JSON_VALUES.filter(lambda value: not isinstance(value, str)))
def test_json_value_serialization_matches_pydantic(value):
    assert serialize_result(value) == to_json(value).decode()


@pytest.mark.parametrize(
    "value",
    [{10, 8, -1}, numpy.arange(3), numpy.array([1.0, 2.5]), numpy.int64(3), date(2020, 1, 2), b"x", range(3)],
)
def test_serialization_of_deterministic_non_json_values_matches_pydantic(value):
    assert serialize_result(value) == to_json(value, fallback=str, bytes_mode="base64").decode()


def test_plain_data_does_not_import_pydantic(project):
    source = """
        import sys
        from chatscript.conversation.toolcalls.results import serialize_result
        print(serialize_result({"a": [1, 2.5, None]}), "pydantic_core" in sys.modules)
    """
    assert project.python(source).stdout == '{"a":[1,2.5,null]} False\n'


def test_an_array_is_neither_abbreviated_nor_rounded():
    assert json.loads(serialize_result({"ids": numpy.arange(1500)})) == {"ids": list(range(1500))}
    assert json.loads(serialize_result(numpy.array([[1 / 3]]))) == [[1 / 3]]


@pytest.mark.slow
def test_a_data_frame_is_neither_abbreviated_nor_rounded():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"id": range(100), "score": [None, *[0.5] * 99]})
    expected_rows = [[0, None], *([index, 0.5] for index in range(1, 100))]
    assert json.loads(serialize_result(frame)) == {"columns": ["id", "score"], "data": expected_rows}
    narrow_frame = pandas.DataFrame({"id": range(100)})
    assert len(json.loads(serialize_result(narrow_frame))["data"]) == 100
    assert json.loads(serialize_result(frame.head(3))) == str(frame.head(3))
    series = pandas.Series({"north": 123456789.125, "south": 1 / 3}, name="sales")
    assert json.loads(serialize_result(series))["data"] == [["north", 123456789.125], ["south", 1 / 3]]


def test_the_model_receives_the_serialized_and_masked_result(in_process_project, server, monkeypatch):
    def get_data():
        return {"ids": numpy.arange(1500), "token": "example-token"}

    monkeypatch.setenv("GITHUB_TOKEN", "example-token")
    assert json.loads(run_tool_call(server, get_data)) == {"ids": list(range(1500)), "token": "***"}


def test_sets_are_sorted_at_any_depth():
    @dataclass(frozen=True, slots=True)
    class Record:
        tags: frozenset[str]

    class Model(BaseModel):
        tags: set[str]
        records: list[Record]

    letters = list("abcdefghij")
    model = Model(tags=set(letters), records=[Record(frozenset(letters))])
    assert json.loads(serialize_result([set(letters), {"model": model}])) == [
        letters,
        {"model": {"tags": letters, "records": [{"tags": letters}]}},
    ]
    assert type(model.tags) is set


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("GITHUB_TOKEN", "example-token", "***"),
        ("AWS_SECRET_ACCESS_KEY", "example/value", "***"),
        ("PGPASSWORD", 'two\n"lines"', "***"),
        ("STRIPE_KEY", "example_0123456789", "***"),
        ("DATABASE_URL", "postgres://me:example%21pw@db/x", "postgres://me:***@db/x"),
        ("SORT_KEY", "created_at", "created_at"),
        ("MAX_TOKENS", "100000000", "100000000"),
        ("EMPTY_TOKEN", "none", "none"),
        ("GOOGLE_APPLICATION_CREDENTIALS", sys.executable, sys.executable),
    ],
)
def test_secret_variables_are_masked(monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)
    assert mask_secrets(value) == expected
    assert json.loads(mask_secrets(serialize_result([value]))) == [expected]
