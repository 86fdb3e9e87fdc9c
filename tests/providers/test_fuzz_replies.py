"""Any server response or model output yields the correct reply or raises a chatscript error."""

import json
import random
from contextlib import suppress
from itertools import zip_longest

import pytest
from support.api_requests import both_apis, create_conversation, get_reply, plain_and_streamed
from support.fake import Answer, Raw
from support.mutations import (
    INVALID_JSON_VALUES,
    SYNTAX_FRAGMENTS,
    build_nested_arrays,
    mutate_json,
    mutate_text,
)
from support.stress_sizes import choose_size
from support.tool_calls import get_tool_results

from chatscript import ModelError, configure
from chatscript.core.messages import Entry, Message, Take
from chatscript.core.request import Request
from chatscript.core.schemas import Schema, SchemaMismatch
from chatscript.core.settings import Settings
from chatscript.providers import react_parser
from chatscript.providers.generation import generate_reply
from chatscript.replay.transcript.lines import Line
from chatscript.replay.transcript.parsing import parse_transcript
from chatscript.replay.transcript.rendering import render_transcript

TEXT_FRAGMENTS = [*'ab {}"\\\n\r\0é霧🌫\u2028', "data: ", "[DONE]", "\n\n"]
INVALID_VALUES = [*INVALID_JSON_VALUES, float("inf"), float("nan")]


def generate_text(rng):
    return "".join(rng.choices(TEXT_FRAGMENTS, k=rng.randrange(12)))


def split_into_chunks(rng, text):
    """Split `text` at random offsets, including between the halves of a surrogate pair."""
    code_units = text.replace("🌫", "\ud83c\udf2b")
    offsets = sorted(rng.choices(range(len(code_units) + 1), k=rng.randrange(5)))
    return [code_units[start:end] for start, end in zip([0, *offsets], [*offsets, None], strict=True)]


def build_chat_reply(rng, text, calls):
    """Return a Chat Completions body and its stream events, with a random style of tool call indexing."""
    index_style, fragments = rng.choice(["indexed", "interleaved", "all zero", "no index"]), []
    for i, (name, arguments) in enumerate(calls):
        index = {} if index_style == "no index" else {"index": 0 if index_style == "all zero" else i}
        argument_fragments = [
            index | {"function": {"arguments": chunk}} for chunk in split_into_chunks(rng, arguments)
        ]
        fragments.append([index | {"id": f"c{i}", "function": {"name": name}}, *argument_fragments])
    groups = zip_longest(*fragments) if index_style == "interleaved" else fragments
    deltas = [{"content": chunk} for chunk in split_into_chunks(rng, text)]
    deltas += [{"tool_calls": [fragment]} for group in groups for fragment in group if fragment]
    usage = {"prompt_tokens": 3, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 1}}
    tool_calls = [{"id": f"c{i}", "function": {"name": n, "arguments": a}} for i, (n, a) in enumerate(calls)]
    message = {"content": text, "tool_calls": tool_calls, "reasoning_details": [{"text": "hm"}]}
    body = {"model": "m", "usage": usage, "choices": [{"message": message, "finish_reason": "stop"}]}
    return body, [*({"choices": [{"delta": delta}]} for delta in deltas), body]


def build_responses_reply(rng, text, calls):
    """Return a Responses body and its stream events."""
    items = [
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "message", "content": [{"type": "output_text", "text": text}]},
        *({"type": "function_call", "call_id": n, "name": n, "arguments": a} for n, a in calls),
    ]
    usage = {"input_tokens": 3, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 1}}
    body = {"model": "m", "status": "completed", "output": items, "usage": usage}
    return body, [
        {"type": "response.output_item.added", "item": {"type": "message"}},
        *({"type": "response.output_text.delta", "delta": chunk} for chunk in split_into_chunks(rng, text)),
        *({"type": "response.output_item.done", "item": item} for item in items if len(text) % 2),
        {"type": "response.completed", "response": body},
    ]


def build_random_reply(rng, api):
    """Return the text, tool calls, body and stream events of a random reply in the format of `api`."""
    text = generate_text(rng)
    calls = [
        (f"f{i}", json.dumps({"a": generate_text(rng)}, ensure_ascii=False)) for i in range(rng.randrange(4))
    ]
    return text, calls, *(build_chat_reply if api == "chat" else build_responses_reply)(rng, text, calls)


def request_take(server, api, raw_response, on_text):
    """Make `server` answer with `raw_response`, and return the take that `generate_reply` parses."""
    server.responder = lambda request: raw_response
    return generate_reply(Request(Settings([{"api": api}], {}), [Message("user", "hi")], {}), on_text)


@pytest.mark.slow
@both_apis
def test_stream_reassembles_from_any_chunking_and_raises_if_incomplete(in_process_project, server, api):
    rng = random.Random(1)
    for _ in range(choose_size(40, 1500)):
        text, calls, _, events = build_random_reply(rng, api)
        emitted_chunks = []
        take = request_take(server, api, Raw(events=events), emitted_chunks.append)
        assert (take.text, "".join(emitted_chunks), take.usage) == (text, text, (3, 2, 1, 0))
        assert [call[:2] for call in take.calls] == calls
        with pytest.raises(ModelError, match="ended before"):
            request_take(server, api, Raw(events=events[: rng.randrange(len(events))]), emitted_chunks.append)


@pytest.mark.slow
@both_apis
@plain_and_streamed
def test_mutated_reply_raises_or_round_trips_through_transcript(in_process_project, server, api, streamed):
    rng, accepted_count = random.Random(2), 0
    for _ in range(iteration_count := choose_size(80, 3000)):
        *_, body, events = build_random_reply(rng, api)
        data = mutate_json(rng, events if streamed else body, INVALID_VALUES)
        parts = [json.dumps(part) for part in (data if streamed else [data])]
        parts = [(mutate_text(rng, part) if rng.random() < 0.02 else part).encode() for part in parts]
        raw_response, emitted_chunks = Raw(events=parts) if streamed else Raw(parts[0]), []
        try:
            take = request_take(
                server, api, raw_response, emitted_chunks.append if streamed else None
            ).with_id()
        except ModelError:
            continue
        accepted_count += 1
        rendered = render_transcript("bot", [Line([Entry.from_take("assistant", "a" * 32, take, {})])])
        (entry,) = parse_transcript(rendered, "file").lines[0].entries
        assert entry.take._replace(native=None) == take._replace(native=None)
        assert len({call.id for call in take.calls}) == len(take.calls)
        assert all(isinstance(chunk, str) for chunk in emitted_chunks)
    assert iteration_count / 4 < accepted_count < iteration_count


@both_apis
@pytest.mark.parametrize("token_count", [True, -1, 10**400, float("inf"), "3", []])
def test_invalid_token_count_is_ignored_and_reply_is_kept(in_process_project, server, api, token_count):
    text, _, body, _ = build_random_reply(random.Random(1), api)
    input_field, _, details_field = body["usage"]
    body["usage"][details_field]["cached_tokens"] = token_count
    assert request_take(server, api, Raw(body), None).usage == (3, 2, 0, 0)
    body["usage"][input_field] = token_count
    take = request_take(server, api, Raw(body), None)
    assert (take.text, take.usage) == (text, None)


@pytest.mark.slow
@both_apis
@plain_and_streamed
def test_more_than_1000_tool_calls_are_rejected(in_process_project, server, api, streamed):
    body, events = (build_chat_reply if api == "chat" else build_responses_reply)(
        random.Random(1), "", [("f", "")] * 1001
    )
    server.script(Raw(events=events) if streamed else Raw(body))
    with pytest.raises(ModelError, match="more than 1,000 tool calls"):
        get_reply(create_conversation(api=api), streamed)


TOOL_SPECS = [{"name": "find", "parameters": {"properties": {"a": {"type": "string"}}, "required": ["a"]}}]
REACT_LABELS = [
    "\nThought: ",
    "\nAction: ",
    "\nAction Input: ",
    "\nObservation: ",
    "\nFinal Answer: ",
    "```",
    "**",
]


def generate_action(rng):
    """Return random tool arguments, and a ReAct action that passes them in a random Markdown style."""
    arguments = {"a": "".join(rng.choices([*TEXT_FRAGMENTS, *REACT_LABELS], k=rng.randrange(6)))}
    format_label = rng.choice(["{}:", "**{}:**", "**{}**:", "  {} 2:"]).format
    action_input = rng.choice(["{}", "```json\n{}\n```", "`{}`"]).format(
        json.dumps(arguments, indent=rng.choice([None, 1]))
    )
    text_lines = [
        f"{format_label('Thought')} hm",
        f"{format_label('Action')} {rng.choice(['find', '`Find`', '[find]'])}",
    ]
    text_lines += [
        f"{format_label('Action Input')} {action_input}",
        *["Observation: x", "Final Answer: y"][: rng.randrange(3)],
    ]
    return arguments, rng.choice(["\n", "\r\n", "\n\n"]).join(text_lines)


def test_react_parser_reads_any_action_style_and_tolerates_garbled_text():
    rng = random.Random(3)
    for _ in range(choose_size(1000, 200_000)):
        arguments, text = generate_action(rng)
        take = react_parser.parse_react_reply(Take(text), TOOL_SPECS)
        assert (take.text, [(c.name, json.loads(c.arguments)) for c in take.calls]) == (
            "hm",
            [("find", arguments)],
        )
        text = mutate_text(rng, text, [*SYNTAX_FRAGMENTS, *REACT_LABELS])
        take = react_parser.parse_react_reply(Take(text), TOOL_SPECS)
        assert take.text in text and len(take.calls) <= 1


@pytest.mark.parametrize("prefix", ["", "Action: find", "Action: find\nAction Input: "])
def test_react_parser_does_not_hang_on_repetitive_text(prefix):
    """At these lengths, a backtracking regular expression takes many minutes."""
    for unit in (" ", "\n ", "*", "`", "(", "[", '{"a":'):
        take = react_parser.parse_react_reply(
            Take(prefix + unit * choose_size(300_000, 3_000_000) + "."), TOOL_SPECS
        )
        assert len(take.calls) == bool(prefix)


RECURSIVE_SCHEMA = {
    "$defs": {"a": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/a"}}]}},
    "$ref": "#/$defs/a",
}


@pytest.mark.parametrize("source", [RECURSIVE_SCHEMA, list], ids=["schema", "type"])
def test_schema_parse_enforces_depth_and_size_limits(source):
    schema, rng = Schema(source), random.Random(4)
    assert schema.parse_reply(build_nested_arrays(100)) == json.loads(build_nested_arrays(100))
    for text, expected_message in [
        (build_nested_arrays(101), "100 deep"),
        (build_nested_arrays(10**5), "100 deep"),
        (" " * 10**7 + "[]", "10,000"),
    ]:
        with pytest.raises(SchemaMismatch, match=expected_message):
            schema.parse_reply(text)
    for _ in range(choose_size(200, 20_000)):
        with suppress(SchemaMismatch):
            assert isinstance(
                schema.parse_reply(mutate_text(rng, '```json\n{"value": [[], [[]]]}\n```')), list
            )


def test_tool_arguments_over_depth_limit_return_error_to_model(in_process_project, server):
    def size(items: list):
        """Count them."""
        return len(items)

    configure(mode="live")
    server.script(
        Answer(calls=[("size", f'{{"items": {build_nested_arrays(depth)}}}') for depth in (99, 100, 900)])
    )
    (bot := create_conversation(tools=[size], model="any")).assistant()
    assert [
        text if len(text) < 5 else "nested more than 100 deep" in text for text in get_tool_results(bot)
    ] == [
        "1",
        True,
        True,
    ]
