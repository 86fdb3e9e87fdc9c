"""Encoding attachments as content parts. A file's name is not in the cache key, so it is never sent."""

from base64 import b64encode
from collections.abc import Callable
from hashlib import sha256

from chatscript.core.messages import Json, Message
from chatscript.replay.media import get_media_type, read_attachment


def encode_content(
    message: Message, text_type: str, encode_media: Callable[[str, str], Json]
) -> str | list[Json]:
    """Return the content of `message`: a string, which every server accepts, unless it has media.

    `encode_media` takes a MIME type and base64 data, and returns a content part.
    """
    texts, parts = [message.content], []
    for attachment in message.attachments:
        data, mime_type = read_attachment(attachment), get_media_type(attachment.file)
        if mime_type == "text/plain":
            texts.append(_wrap_in_tags(data.decode(errors="replace").removesuffix("\n")))
        else:
            parts.append(encode_media(mime_type, b64encode(data).decode()))
    text = "\n\n".join(filter(None, texts))
    return ([{"type": text_type, "text": text}] if text else []) + parts if parts else text


def _wrap_in_tags(text: str) -> str:
    """Return `text` between attachment tags that `text` itself cannot close."""
    tag = f"attachment-{sha256(text.encode()).hexdigest()[:8]}" if "</attachment" in text else "attachment"
    return f"<{tag}>\n{text}\n</{tag}>"
