"""`extract()`: schema-validated replies. This module uses postponed annotations, the harder case."""

from __future__ import annotations

import asyncio
import json
from dataclasses import dataclass
from datetime import date
from typing import Literal, NotRequired, Required, TypedDict

import pydantic
import pytest
from support.api_requests import both_apis
from support.conversations import start_conversation

from chatscript import ConfigError, ModelError, configure


class Leaf(TypedDict):
    name: str
    note: NotRequired[str]


class Tree(TypedDict):
    leaf: Leaf
    kids: list[Tree]


class Part(TypedDict, total=False):
    """A part.

    Python 3.13 takes the indent off this row, and 3.11 does not.
    """

    size: Required[int]
    note: str


@dataclass
class Point:
    x: int
    y: int | None


class Trip(pydantic.BaseModel):
    day: date
    to: Point


def build_object_schema(property_schema, **extra_keywords):
    """Return an object schema whose one required property, `a`, has `property_schema`."""
    return {"type": "object", "properties": {"a": property_schema}, "required": ["a"], **extra_keywords}


TREE = {"leaf": {"name": "a"}, "kids": [{"leaf": {"name": "b", "note": "c"}, "kids": []}]}
INTEGER_SCHEMA = {"type": "integer"}


@pytest.mark.slow
@both_apis
@pytest.mark.parametrize(
    ("schema", "reply_json", "expected_value", "strict"),
    [
        (Trip, {"day": "2020-01-02", "to": {"x": 1, "y": 2}}, Trip(day="2020-01-02", to=Point(1, 2)), True),
        (list[Point], {"value": [{"x": 1, "y": None}]}, [Point(1, None)], True),
        (Literal["yes", "no"], {"value": "no"}, "no", True),
        (Tree, TREE, TREE, False),
        (Part, {"size": 1}, {"size": 1}, False),
        (dict[str, int], {"a": 1}, {"a": 1}, False),
        (tuple[int, str], [1, "a"], (1, "a"), False),
        (build_object_schema(INTEGER_SCHEMA), {"a": 1}, {"a": 1}, True),
        (
            build_object_schema(INTEGER_SCHEMA, anyOf=[build_object_schema(INTEGER_SCHEMA)]),
            {"a": 1},
            {"a": 1},
            False,
        ),
        (build_object_schema({"type": "integer", "enum": [*range(1001)]}), {"a": 1}, {"a": 1}, False),
        (build_object_schema({"type": "string", "format": "uri"}), {"a": "b:c"}, {"a": "b:c"}, False),
    ],
)
def test_each_schema_type_is_sent_validated_and_replayed(
    in_process_project, server, api, schema, reply_json, expected_value, strict
):
    server.script('{"wrong": "shape"}', json.dumps(reply_json))
    assert start_conversation(api=api).extract(schema) == expected_value
    assert asyncio.run(start_conversation(api=api).extract_async(schema)) == expected_value
    assert [request.format["strict"] for request in server.requests] == [strict] * 2


def test_generated_schema_is_identical_across_python_versions(in_process_project, server):
    server.script('{"size": 1}')
    start_conversation().extract(Part)
    assert server.requests[0].format["schema"] == {
        "description": "A part.\n\nPython 3.13 takes the indent off this row, and 3.11 does not.",
        "properties": {
            "size": {"title": "Size", "type": "integer"},
            "note": {"title": "Note", "type": "string"},
        },
        "required": ["size"],
        "title": "Part",
        "type": "object",
    }


def test_validation_error_is_sent_to_model_and_only_valid_reply_enters_history(in_process_project, server):
    server.script('{"x": "far", "y": 1}', 'Here:\n```json\n{"x": 2, "y": 1}\n```')
    assert (bot := start_conversation()).extract(Point) == Point(2, 1)
    assert "x: Input should be a valid integer" in server.requests[1].prompt
    assert len(bot.messages) == 2 and bot.last.usage[:2] == (20, 10)


@pytest.mark.slow
def test_invalid_replies_use_three_requests_then_one_per_retry(in_process_project, server):
    server.script("no", "nor", "never", "still not", "7")
    for retry_failed, last_reply, request_count in [
        (False, "never", 3),
        (False, "never", 3),
        (True, "still not", 4),
    ]:
        configure(retry_failed=retry_failed)
        with pytest.raises(ModelError, match="3 attempts") as exc_info:
            (bot := start_conversation()).extract(int)
        assert (exc_info.value.text, len(server.requests), len(bot.messages)) == (
            last_reply,
            request_count,
            1,
        )
    source = "for _ in 'ab': bot = Conversation('bot'); bot.user('hi'); print(bot.extract(int))"
    next_run = in_process_project.run(source, "--retry-failed")  # a run retries each failure once
    assert (next_run.stdout, len(server.requests)) == ("7\n7\n", 5)


def test_successful_retry_replays_in_rerun_and_clone(preloaded_project, server):
    source = "bot = Conversation('bot'); bot.user('hi'); print(bot.extract(list[int]), bot.assistant())"
    server.script("no", "no", "no", "[1]", "bye")
    preloaded_project.run(source, status=1)
    assert preloaded_project.run(source, status=1).requests == 0
    runs = [
        preloaded_project.run(source, "--retry-failed"),
        preloaded_project.run(source),
        preloaded_project.clone().run(source),
    ]
    assert [(run.stdout, run.requests) for run in runs] == [
        ("[1] bye\n", request_count) for request_count in (2, 0, 0)
    ]


@pytest.mark.parametrize(
    ("schema", "expected_error"),
    [
        (Point(1, 2), "not an instance of Point"),
        ({"name": "str"}, "taken as a JSON Schema"),
        ({"type": "thing"}, "not valid JSON Schema"),
        (build_object_schema({"$ref": "other.json"}), "another document"),
        (build_object_schema({"$ref": "#/$defs/gone"}), "does not define"),
        (asyncio.Event, "no JSON Schema"),
    ],
)
def test_invalid_schema_is_rejected_before_any_request(in_process_project, server, schema, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        start_conversation().extract(schema)
    assert not server.requests
