"""Tool calls through the ReAct text protocol, for a model without function calling.

Requests and replies are translated, so the history holds ordinary calls and results, and the turn loop is
unchanged. The built-in prompt text is not part of any cache key.
"""

import json
import re
from collections.abc import Sequence

from chatscript.core.messages import Call, Json, Message, Take
from chatscript.core.request import OnText, Provider, Request
from chatscript.errors import ConfigError
from chatscript.providers.react_parser import parse_react_reply

RULES = (
    "To use a tool, reply with a Thought, an Action and an Action Input in JSON, then stop. "
    "You will be given an Observation. When you know the answer, reply with a Final Answer."
)
# A small model imitates examples but ignores rules, and uses only the most recently listed tools.
EXAMPLE = (
    Message(
        "user",
        "Tools:\nget_height(mountain: string): The height of a mountain.\n\n"
        "Question: How high is Mount Kenya?",
    ),
    Message("assistant", "", (Call("get_height", '{"mountain": "Mount Kenya"}'),)),
    Message("tool", "5199 metres"),
    Message("assistant", "Mount Kenya is 5199 metres high."),
)
TOOL_LIST_TEMPLATE = "That was an example. These are the real tools:\n{tools}"


class ReactProvider:
    """Wraps a provider, and translates tools and their calls to and from text."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider

    def generate_reply(self, request: Request, on_text: OnText | None) -> Take:
        keyed_settings, specs = request.settings.keyed_settings, request.tools
        if any("type" in spec for spec in specs):
            raise ConfigError("A hosted tool needs function calling, so it cannot be used with react.")
        for name in ("tool_choice", "parallel_tool_calls"):
            if name in keyed_settings:
                raise ConfigError(f"{name} needs function calling, so it cannot be used with react.")
        messages = _build_messages(request.messages, specs, keyed_settings["react"], request.schema)
        # An enforced schema leaves the model no way to write an action, so only a retry enforces it.
        schema = request.schema if request.is_retry else None
        text_request = request._replace(messages=messages, tools=(), schema=schema)
        return parse_react_reply(self._provider.generate_reply(text_request, on_text), specs)


def _build_messages(
    messages: Sequence[Message], specs: Sequence[Json], prompt: str | bool, schema: Json | None
) -> list[Message]:
    """Return `messages` in ReAct form. `prompt` is a custom template, or True for the built-in one."""
    system_count = next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))
    system_parts = [message.content for message in messages[:system_count]]
    dialogue = list(messages[system_count:])
    if isinstance(prompt, str):
        system_parts.append(_fill_template(prompt, specs, _get_user_prompt(messages, schema)))
    else:
        system_parts.append(RULES)
        tool_list = Message("user", _fill_template(TOOL_LIST_TEMPLATE, specs))
        if dialogue and dialogue[0].role == "user":  # many chat templates require alternating roles
            question = dialogue.pop(0)
            tool_list = question._replace(content=f"{tool_list.content}\n\nQuestion: {question.content}")
        dialogue = [*EXAMPLE, tool_list, *dialogue]
    if schema:
        system_parts.append(
            f"The Final Answer must be only JSON that fits this schema:\n{json.dumps(schema)}"
        )
    return [Message("system", "\n\n".join(system_parts)), *map(_convert_to_text, dialogue)]


def _get_user_prompt(messages: Sequence[Message], schema: Json | None) -> str:
    """Return the last user message that is not `extract`'s feedback, which quotes `schema`."""
    schema_text = schema and json.dumps(schema, ensure_ascii=False)
    prompts = [message.content for message in messages if message.role == "user"]
    while schema_text and len(prompts) > 1 and prompts[-1].endswith(schema_text):
        prompts.pop()
    return prompts[-1] if prompts else ""


def _fill_template(template: str, specs: Sequence[Json], prompt: str = "") -> str:
    """Replace the placeholders in `template`. `str.format` would fail on the braces of any JSON in it."""
    fields = {
        "tools": "\n".join(map(_format_signature, specs)),
        "tool_names": ", ".join(s["name"] for s in specs),
    }
    fields["prompt"] = prompt
    return re.sub(r"\{(tools|tool_names|prompt)\}", lambda match: fields[match[1]], template)


def _format_signature(spec: Json) -> str:
    """Format `spec` as a function signature, since a small model echoes a JSON Schema."""
    schema = spec["parameters"]
    parameters = ", ".join(
        f"{name}{'' if name in schema.get('required', ()) else ' (optional)'}: {_format_type(field)}"
        for name, field in schema.get("properties", {}).items()
    )
    defs_text = f" Its $defs: {json.dumps(schema['$defs'], ensure_ascii=False)}" if "$defs" in schema else ""
    return f"{spec['name']}({parameters}): {spec['description']}{defs_text}"


def _format_type(field: Json | bool) -> str:
    if not isinstance(field, dict):
        return "any"
    details = {name: value for name, value in field.items() if name not in ("type", "title")}
    type_name = str(field.get("type", "any"))
    return f"{type_name} {json.dumps(details, ensure_ascii=False)}" if details else type_name


def _convert_to_text(message: Message) -> Message:
    """Return `message` with its tool calls, tool result or answer written as ReAct text."""
    if message.role == "tool":
        return Message("user", f"Observation: {message.content}")
    if message.role != "assistant":
        return message
    if not message.calls:
        return Message("assistant", f"Thought: I know the answer.\nFinal Answer: {message.content}")
    actions = (f"Action: {call.name}\nAction Input: {call.arguments}" for call in message.calls)
    return Message("assistant", "\n".join([f"Thought: {message.content or 'I need a tool.'}", *actions]))
