"""`image`: generating, editing and varying images."""

import re
import warnings
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, Unpack

from chatscript.core.credentials import is_local_model
from chatscript.core.messages import Take
from chatscript.core.templates import render_template
from chatscript.core.text import compute_digest
from chatscript.endpoints.call import CallOptions, EndpointCall, Source, read_source
from chatscript.endpoints.stored_media import StoredMedia
from chatscript.errors import ChatscriptWarning, ConfigError
from chatscript.replay.media import detect_extension
from chatscript.replay.operation import Operation

DEFAULT_MODEL = "gpt-image-2.6-flare"
MAX_PROMPT_LENGTH, MAX_IMAGES, MAX_SOURCES = 32_000, 10, 16
MAX_SOURCE_BYTES, MAX_MASK_BYTES = 50_000_000, 4_000_000
# The API no longer has a variations endpoint. This built-in prompt is not in the cache key.
VARIATION_PROMPT = "Make a variation of this image. Keep its subject, style and mood, and change the details."


class ImageOptions(CallOptions, total=False):
    """The additional keyword arguments of `image`."""

    extra: Mapping[str, Any] | None


def image(
    prompt: str | None = None,
    *,
    source: Source | Sequence[Source] | None = None,
    mask: Source | None = None,
    count: int = 1,
    size: str | None = None,
    quality: str | None = None,
    **options: Unpack[ImageOptions],
) -> list[Path]:
    """Generate images, edit a `source` (where `mask` is transparent), or with no prompt vary one.

    Returns the paths of files under `conversations/outputs/images/`.
    """
    prompt = "" if prompt is None else render_template(prompt)
    sources = _read_sources(source)
    mask_data = None if mask is None else read_source(mask, "mask", MAX_MASK_BYTES)
    _check_request(prompt, sources, mask_data, count)
    inputs = {
        "source": [*map(compute_digest, sources)] or None,
        "mask": None if mask_data is None else compute_digest(mask_data),
        "count": None if count == 1 else count,
        "size": size,
        "quality": quality,
    }
    for name in ("size", "quality"):
        if not isinstance(inputs[name], str | None):
            raise ConfigError(f"{name} must be text, such as 'auto', not {inputs[name]!r}.")
    call = EndpointCall("image", prompt, options, ImageOptions, DEFAULT_MODEL, inputs)
    if is_local_model(call.settings.model):
        raise ConfigError("No local model makes images. Name an image model, or none for the default.")
    media = StoredMedia(call, "images")

    def request_take(_: Operation) -> Take:
        if size and "gpt-image" in call.settings.model:  # other models have sizes of their own
            _check_size(size)
        if mask_data is not None:
            _check_mask(mask_data, sources[0])
        from chatscript.providers.openai.images import request_images

        images, take = request_images(
            call.settings, prompt or VARIATION_PROMPT, sources, mask_data, count, size, quality
        )
        return take._replace(text="\n".join(media.store_file(data, extension) for data, extension in images))

    paths = media.copy_to_outputs(call.resolve_take(request_take).text)
    if len(paths) < count:
        warnings.warn(f"{call.label} got {len(paths)} of {count} images.", ChatscriptWarning, stacklevel=2)
    return paths


def _read_sources(source: object) -> list[bytes]:
    items = [] if source is None else source if isinstance(source, list | tuple) else [source]
    if len(items) > MAX_SOURCES:
        raise ConfigError(f"An edit takes at most {MAX_SOURCES} sources, not {len(items)}.")
    sources = [read_source(item, "source", MAX_SOURCE_BYTES) for item in items]
    for item, data in zip(items, sources, strict=True):
        if detect_extension(data) not in ("png", "jpg", "webp"):
            name = "The source" if isinstance(item, bytes | bytearray) else item
            raise ConfigError(f"{name} is not a PNG, JPEG or WebP image. Convert it to one of those.")
    return sources


def _check_request(prompt: object, sources: list[bytes], mask: bytes | None, count: object) -> None:
    if not isinstance(prompt, str):
        raise ConfigError(f"The prompt is text, not {type(prompt).__name__}. Give an image as source=.")
    if not prompt.strip() and (prompt or not sources):
        raise ConfigError("Give a prompt to generate an image, a source to vary, or both to edit it.")
    if len(prompt) > MAX_PROMPT_LENGTH:
        raise ConfigError(f"The prompt has {len(prompt):,} characters; the limit is {MAX_PROMPT_LENGTH:,}.")
    if mask is not None and not (sources and prompt):
        raise ConfigError("A mask needs a source to edit, and a prompt that says what goes there.")
    if type(count) is not int or not 1 <= count <= MAX_IMAGES:
        raise ConfigError(f"count must be a whole number from 1 to {MAX_IMAGES}, not {count!r}.")


def _check_size(size: str) -> None:
    """Raise `ConfigError` unless GPT Image supports `size`."""
    match = re.fullmatch(r"([0-9]{1,4})x([0-9]{1,4})", size)
    short_edge, long_edge = sorted(map(int, match.groups())) if match else (0, 0)
    has_valid_edges = short_edge % 16 == long_edge % 16 == 0 and long_edge <= min(3840, 3 * short_edge)
    if size != "auto" and not (has_valid_edges and 655_360 <= short_edge * long_edge <= 8_294_400):
        raise ConfigError(
            f"The size {size!r} is not possible. Use auto, 1024x1024, 1536x1024 or 1024x1536; or edges that "
            "are multiples of 16, at most 3840 and within 3:1, with 655,360 to 8,294,400 pixels in all."
        )


def _check_mask(mask: bytes, source: bytes) -> None:
    """Raise `ConfigError` unless `mask` is a PNG with transparency and the dimensions of `source`."""
    import imagesize

    has_alpha = mask[25:26] in (b"\x04", b"\x06") or b"tRNS" in mask.partition(b"IDAT")[0]
    if detect_extension(mask) != "png" or not has_alpha:
        raise ConfigError("The mask must be a PNG with transparency: its transparent area is what changes.")
    mask_size, source_size = imagesize.get(BytesIO(mask)), imagesize.get(BytesIO(source))
    if mask_size != source_size and min(source_size) > 0:
        message = "The mask is {}x{}, and the source {}x{}. Make them match."
        raise ConfigError(message.format(*mask_size, *source_size))
