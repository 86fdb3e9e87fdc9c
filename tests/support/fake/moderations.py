"""POST /moderations. It flags the categories that the scripted reply names, or by default the prompt."""

from openai.types import Moderation, ModerationCreateParams
from openai.types.moderation import Categories

from .param_types import check_type
from .replies import Answer, Raw, RequestRejected
from .request import extract_text

CATEGORIES = [field.alias or name for name, field in Categories.model_fields.items()]


def create_moderation(server, request):
    request.api, body = "moderations", request.body
    check_type(body, ModerationCreateParams, server.allowed_keys)
    if not body["model"].startswith("omni-moderation"):
        raise RequestRejected(f"Invalid value for 'model' = {body['model']}.", "model")
    request.messages = [("user", extract_text(body["input"]))]
    if not isinstance(answer := server.get_next_reply(request), Answer):
        return answer
    flags = {name: name in answer.text.split() for name in CATEGORIES}
    result = {
        "flagged": any(flags.values()),
        "categories": flags | {"illicit/violent": flags["illicit/violent"] or None},
        "category_scores": {name: 0.9 if flagged else 0.01 for name, flagged in flags.items()},
        "category_applied_input_types": {name: ["text"] for name in CATEGORIES},
    }
    Moderation.model_validate(result)
    return Raw({"id": f"modr-{request.number}", "model": body["model"], "results": [result]})
