"""Requests to the Moderations API."""

import json
from base64 import b64encode

import httpx2

from chatscript.core.messages import Json, Take, Usage
from chatscript.core.settings import Settings
from chatscript.providers import prices
from chatscript.providers.openai.http_requests import parse_json_response, post_request
from chatscript.replay.media import detect_extension, get_media_type


def request_moderation(settings: Settings, text: str, image: bytes | None) -> Take:
    """Return a take whose text is the verdict on `text` and `image`, as JSON."""
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    if image:
        url = f"data:{get_media_type(detect_extension(image))};base64,{b64encode(image).decode()}"
        parts.append({"type": "image_url", "image_url": {"url": url}})

    def parse_response(response: httpx2.Response) -> Take:
        body = parse_json_response(response)
        usage = Usage(0, 0)  # this endpoint reports no tokens
        model = str(body.get("model") or settings.model)
        verdict = json.dumps(_merge_results(body["results"]))
        return Take(verdict, model=model, usage=usage, cost=prices.compute_cost(settings, usage))

    return post_request(
        settings, "/moderations", {"model": settings.model, "input": parts if image else text}, parse_response
    )


def _merge_results(results: list[Json]) -> Json:
    """Merge `results`, which may be one per part or lack `flagged`. Raise ValueError if one is empty."""
    if not results or not all(isinstance(r.get("flagged"), bool) or r.get("categories") for r in results):
        raise ValueError("it has no verdict")
    categories = sorted(
        {name for r in results for name, is_flagged in (r.get("categories") or {}).items() if is_flagged}
    )
    scores: dict[str, float] = {}
    for result in results:
        for name, score in (result.get("category_scores") or {}).items():
            if score is not None:
                scores[name] = max(round(float(score), 4), scores.get(name, 0.0))
    flagged = bool(categories) or any(result.get("flagged") for result in results)
    return {"flagged": flagged, "categories": categories, "scores": scores}
