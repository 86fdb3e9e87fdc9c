"""The rules for images, PDFs and audio in a message, in both wire formats."""

import re
from base64 import b64decode

from .replies import RequestRejected

IMAGE_SIGNATURES = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}
AUDIO_SIGNATURES = {"audio/wav": b"RIFF", "audio/mp3": (b"ID3", b"\xff")}


def check_media(messages, param):
    list(iterate_media(messages, param))


def iterate_media(messages, param):
    for message in messages:
        for part in content if isinstance(content := message.get("content"), list) else ():
            if part["type"] == "image_url":
                yield _decode_data_url(part["image_url"]["url"], IMAGE_SIGNATURES, param)
            elif part["type"] == "input_image":
                yield _decode_data_url(part.get("image_url", ""), IMAGE_SIGNATURES, param)
            elif part["type"] == "input_audio":
                audio = part["input_audio"]
                yield _decode_data_url(
                    f"data:audio/{audio['format']};base64,{audio['data']}", AUDIO_SIGNATURES, param
                )
            elif part["type"] in ("file", "input_file"):
                if "filename" not in (file := part.get("file", part)):
                    raise RequestRejected("Missing required parameter: 'filename'.", param)
                yield _decode_data_url(file.get("file_data", ""), {"application/pdf": b"%PDF"}, param)


def _decode_data_url(url, signatures, param):
    match = re.fullmatch(r"data:([\w/]+);base64,([A-Za-z0-9+/]+=*)", url)
    if not match or match[1] not in signatures:
        raise RequestRejected(
            f"Expected a base64 data URL of {', '.join(signatures)}.", param, "invalid_value"
        )
    if not (data := b64decode(match[2])).startswith(signatures[match[1]]):
        raise RequestRejected(f"The data is not a valid {match[1]}.", param, "invalid_value")
    return match[1], data
