"""Requests to generate and edit images."""

from base64 import b64decode
from collections.abc import Sequence

import httpx2

from chatscript.core.messages import Json, Take
from chatscript.core.settings import Settings
from chatscript.providers import prices
from chatscript.providers.failures import Failure
from chatscript.providers.openai.http_requests import Upload, parse_json_response, post_request
from chatscript.providers.openai.wire_format import ServerError, parse_usage
from chatscript.replay.media import detect_extension, get_media_type

Image = tuple[bytes, str]  # the content and the file extension


def request_images(
    settings: Settings,
    prompt: str,
    sources: Sequence[bytes],
    mask: bytes | None,
    count: int,
    size: str | None,
    quality: str | None,
) -> tuple[list[Image], Take]:
    """Generate images, or edit `sources`. Return them, and a take that has only their usage and cost."""
    # GPT Image refuses this parameter, and without it other models answer with links.
    body: Json = {} if "gpt-image" in settings.model else {"response_format": "b64_json"}
    fields = {"prompt": prompt, "n": None if count == 1 else count, "size": size, "quality": quality}
    body |= settings.keyed_settings.get("extra", {}) | {
        name: value for name, value in fields.items() if value
    }
    body["model"] = settings.model
    files = [_create_upload("image" if len(sources) == 1 else "image[]", data) for data in sources]
    files += [_create_upload("mask", mask)] if mask else []

    def parse_response(response: httpx2.Response) -> tuple[list[Image], Take]:
        response_body = parse_json_response(response)
        if not response_body["data"]:
            raise ServerError("the reply has no image")
        usage = parse_usage(response_body.get("usage"), "input_tokens", "output_tokens")
        model = str(response_body.get("model") or settings.model)
        cost = prices.compute_cost(settings, usage, response_body)
        images = [_decode_image(item, body.get("output_format") == "svg") for item in response_body["data"]]
        return images, Take("", model=model, usage=usage, cost=cost)

    def drop_response_format(failure: Failure) -> bool:
        """Omit `response_format` if it was rejected: GPT Image may have another name, as on Azure."""
        rejected = failure.status in (400, 422) and "response_format" in f"{failure.param} {failure.message}"
        return rejected and bool(body.pop("response_format", None))

    path = "/images/edits" if sources else "/images/generations"
    return post_request(
        settings,
        path,
        body,
        parse_response,
        files,
        drop_response_format,
        get_cost=lambda result: result[1].cost,
    )


def _create_upload(field: str, data: bytes) -> Upload:
    """Return `data` as the form field `field`. Its file name is not in the cache key, so it is not sent."""
    name = f"{field.removesuffix('[]')}.{detect_extension(data)}"
    return field, (name, data, get_media_type(name))


def _decode_image(item: Json, is_svg: bool) -> Image:
    if not item.get("b64_json") and item.get("url"):
        raise ServerError(f"it sent a link instead of the image, and links are not fetched: {item['url']}")
    data = b64decode(item["b64_json"])
    if get_media_type(extension := detect_extension(data)).startswith("image/"):
        return data, extension
    if is_svg and b"<svg" in data:
        return data, "svg"
    raise ServerError("what it sent is not a PNG, JPEG, WebP or GIF image")
