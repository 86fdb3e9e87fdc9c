"""`moderate`: whether a text or an image is harmful."""

import json
from typing import Unpack

from chatscript.core.credentials import is_local_model
from chatscript.core.messages import Take
from chatscript.core.text import compute_digest
from chatscript.endpoints.call import CallOptions, EndpointCall, Source, read_source
from chatscript.errors import ConfigError
from chatscript.replay.media import detect_extension, get_media_type
from chatscript.replay.operation import Operation

DEFAULT_MODEL = "omni-moderation-latest"
MAX_IMAGE_BYTES = 20_000_000

_CATEGORY_PHRASES = {
    "harassment/threatening": "threatening harassment",
    "hate/threatening": "hateful threats",
    "illicit": "illicit activity",
    "illicit/violent": "violent illicit activity",
    "sexual": "sexual content",
    "sexual/minors": "sexual content involving minors",
    "violence/graphic": "graphic violence",
}


class Moderation:
    """A verdict. `categories` are those that were flagged, and `scores` go from 0 to 1 for all."""

    def __init__(self, flagged: bool, categories: list[str], scores: dict[str, float]) -> None:
        self.flagged = flagged
        self.categories = categories
        self.scores = scores

    @property
    def reason(self) -> str:
        """The categories as a phrase, such as "a, b, and c". Empty if the content is not flagged."""
        phrases = [
            _CATEGORY_PHRASES.get(name) or name.replace("/", " ").replace("_", " ")
            for name in self.categories
        ]
        if not phrases:
            return "harmful content" if self.flagged else ""
        return " and ".join(phrases) if len(phrases) < 3 else f"{', '.join(phrases[:-1])}, and {phrases[-1]}"

    def __bool__(self) -> bool:
        raise TypeError("A verdict could be read either way in a condition. Test its .flagged.")

    def __repr__(self) -> str:
        return f"<Moderation: {self.reason or 'clean'}>"


def moderate(
    content: Source | None = None, *, image: Source | None = None, **options: Unpack[CallOptions]
) -> Moderation:
    """Classify a text, an image, or a text with an `image`. A str `content` is text, never a path."""
    if content is None and image is None:
        raise ConfigError("moderate() takes a text, an image or both.")
    if not isinstance(content, str | None):
        if image is not None:
            raise ConfigError("moderate() takes one image at a time.")
        content, image = None, content
    text = content or ""
    image_data = None if image is None else read_source(image, "The image", MAX_IMAGE_BYTES)
    if image_data is not None and not get_media_type(detect_extension(image_data)).startswith("image/"):
        raise ConfigError("That is not a PNG, JPEG, WebP or GIF image. To judge a text, pass it as a str.")
    inputs = {"image": image_data and compute_digest(image_data)}
    call = EndpointCall("moderate", text, options, CallOptions, DEFAULT_MODEL, inputs, is_private=True)
    if is_local_model(call.settings.model):
        raise ConfigError("No local model moderates. Name a moderation model, or none for the default.")
    if not image_data and not text.strip():
        return Moderation(False, [], {})

    def request_take(_: Operation) -> Take:
        from chatscript.providers.openai.moderations import request_moderation

        return request_moderation(call.settings, text, image_data)

    match _parse_json(call.resolve_take(request_take).text):
        case {"flagged": bool(flagged), "categories": list(categories), "scores": dict(scores)}:
            return Moderation(flagged, [*map(str, categories)], scores)
    raise ConfigError(f"The verdict in {call.reference}.yaml cannot be read. Fix it, or use --overwrite.")


def _parse_json(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return None
