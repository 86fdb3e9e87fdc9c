"""POST /completions, the legacy endpoint of compatible servers. It returns the next scripted reply."""

from openai.types.completion_create_params import CompletionCreateParamsNonStreaming as Params

from .param_types import check_type
from .replies import Answer, Raw, RequestRejected


def create_completion(server, request):
    request.api, body = "completions", request.body
    check_type(body, Params, server.allowed_keys)
    if body["model"].startswith("gpt-"):
        raise RequestRejected(
            "This is a chat model, and v1/completions does not support it.", "model", status=404
        )
    request.messages = [("user", body["prompt"])]
    if not isinstance(answer := server.get_next_reply(request), Answer):
        return answer
    server.wait(answer.delay, answer.gate)
    choice = {"index": 0, "text": answer.text, "finish_reason": answer.finish}
    usage = answer.usage and dict(zip(("prompt_tokens", "completion_tokens"), answer.usage, strict=True))
    return Raw({"object": "text_completion", "model": body["model"], "choices": [choice], "usage": usage})
