"""API rules that both wire formats share and that the SDK's types do not express."""

import re

from .replies import RequestRejected

RETIRED_MODELS = re.compile(r"(gpt-3\.5-turbo|gpt-4|gpt-5|o1|o3|o4-mini)(-.+)?")
REASONING_ONLY_MODELS = re.compile(r"gpt-6(\.\d)?-astra|gpt-6\.[12]-sol")
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def is_gpt6(body):
    return body["model"].startswith("gpt-6")


def check_model(body, effort):
    """Reject a retired model, and parameters that the model does not support at reasoning `effort`."""
    if not (model := body.get("model")):
        raise RequestRejected("Missing required parameter: 'model'.", "model", "missing_required_parameter")
    if RETIRED_MODELS.fullmatch(model):
        message = f"The model `{model}` does not exist or you do not have access to it."
        raise RequestRejected(message, code="model_not_found", status=404)
    if not is_gpt6(body):
        return
    if effort == "none" and REASONING_ONLY_MODELS.fullmatch(model):
        message = f"Unsupported value: 'none' is not supported with the '{model}' model."
        raise RequestRejected(message, "reasoning_effort", "unsupported_value")
    unsupported = ["stop", "n", "max_tokens"]
    if effort != "none":
        unsupported += ["temperature", "top_p", "logprobs", "top_logprobs"]
    for name in unsupported:
        if name in body:
            message = f"Unsupported parameter: '{name}' is not supported with this model."
            raise RequestRejected(message, name, "unsupported_parameter")


def check_tool_names(names):
    for name in names:
        if not TOOL_NAME.fullmatch(name):
            message = f"Invalid tool name {name!r}: it does not match the pattern '{TOOL_NAME.pattern}'."
            raise RequestRejected(message, "tools", "invalid_value")


def check_calls_answered(steps, param):
    """Require one result for each tool call before the next message.

    Each of `steps` is ("call" | "result" | "message", call ID).
    """
    pending_call_ids = []
    for step, call_id in [*steps, ("message", None)]:
        if step == "call":
            pending_call_ids.append(call_id)
        elif step == "result":
            if call_id not in pending_call_ids:
                raise RequestRejected(f"No tool call found for the tool output with id {call_id}.", param)
            pending_call_ids.remove(call_id)
        elif pending_call_ids:
            raise RequestRejected(f"No tool output found for function call {pending_call_ids[0]}.", param)
