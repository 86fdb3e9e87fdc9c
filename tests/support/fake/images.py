"""POST /images/generations and /images/edits. Each image is a small, unique PNG."""

import re
import struct
import zlib
from base64 import b64encode

from openai.types import ImagesResponse
from openai.types.image_edit_params import ImageEditParamsNonStreaming as EditParams
from openai.types.image_generate_params import ImageGenerateParamsNonStreaming as GenerateParams

from .forms import parse_form
from .param_types import check_type
from .replies import Answer, Raw, RequestRejected

RETIRED_MODELS = re.compile(r"dall-e-\d|gpt-image-1.*|chatgpt-image-latest")


def create_png(width=2, height=2, alpha=False, seed=0):
    def encode_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    pixel = seed.to_bytes(3, "big") + b"\0" * alpha
    header = struct.pack(">IIBBBBB", width, height, 8, 6 if alpha else 2, 0, 0, 0)
    rows = zlib.compress((b"\0" + pixel * width) * height)
    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(b"IHDR", header)
        + encode_chunk(b"IDAT", rows)
        + encode_chunk(b"IEND", b"")
    )


def generate_images(server, request):
    check_type(request.body, GenerateParams, server.allowed_keys)
    return _build_response(server, request, request.body)


def edit_images(server, request):
    body = parse_form(request)
    sources, mask = body.pop("image", []), body.pop("mask", None)
    sources = sources if isinstance(sources, list) else [sources]
    check_type(body := body | {"n": int(body.get("n", 1))}, EditParams, server.allowed_keys)
    if not 1 <= len(sources) <= 16:
        raise RequestRejected("Supply from 1 to 16 images.", "image")
    for source in sources:
        if source.type not in ("image/png", "image/jpeg", "image/webp") or len(source.data) > 50e6:
            raise RequestRejected(f"Invalid file 'image': {source.type}.", "image")
    if mask and (mask.type != "image/png" or len(mask.data) > 4e6):
        raise RequestRejected("The mask must be a PNG under 4 MB.", "mask")
    if mask and sources[0].type == "image/png" and mask.data[16:24] != sources[0].data[16:24]:
        raise RequestRejected("The mask must have the size of the image.", "mask")
    return _build_response(server, request, body)


def _build_response(server, request, body):
    request.api, request.messages = "images", [("user", body["prompt"])]
    model, count = body.get("model", ""), body.get("n", 1)
    if "image" not in model or RETIRED_MODELS.fullmatch(model):
        raise RequestRejected(f"The model `{model}` does not exist.", "model", "model_not_found", status=404)
    if not 1 <= count <= 10 or not 1 <= len(body["prompt"]) <= 32_000:
        raise RequestRejected("Invalid 'n' or 'prompt'.")
    if "gpt-image" in model:
        _check_gpt_image(body)
    if not isinstance(answer := server.get_next_reply(request), Answer):
        return answer
    server.wait(answer.delay, answer.gate)
    images = [create_png(seed=request.number * 16 + index) for index in range(count)]
    details = {"text_tokens": 10, "image_tokens": 100}
    usage = {
        "input_tokens": 110,
        "output_tokens": 1000,
        "total_tokens": 1110,
        "input_tokens_details": details,
    }
    reply = {
        "created": 1,
        "data": [{"b64_json": b64encode(image).decode()} for image in images],
        "usage": usage,
    }
    ImagesResponse.model_validate(reply)
    return Raw(reply)


def _check_gpt_image(body):
    for name in ("response_format", "style", "input_fidelity"):
        if name in body:
            raise RequestRejected(f"Unknown parameter: '{name}'.", name, "unknown_parameter")
    if body.get("quality") in ("standard", "hd"):
        raise RequestRejected("Invalid value for 'quality'.", "quality", "invalid_value")
    if body.get("size", "auto") != "auto":
        width, height = map(int, body["size"].split("x"))
        edges_fit = all(edge % 16 == 0 and edge <= 3840 for edge in (width, height))
        if not (edges_fit and 1 / 3 <= width / height <= 3 and 655_360 <= width * height <= 8_294_400):
            raise RequestRejected("Invalid value for 'size'.", "size", "invalid_value")
