"""Text utilities: escaping, truncating, masking, decoding and hashing."""

import json
import re
from collections.abc import Iterable
from hashlib import sha256

MIN_SECRET_LENGTH = 8  # a shorter API key is a placeholder such as "none", which occurs in ordinary text
_CONTROL_PATTERN = r"\r\n|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_PRINTABLE_BYTES = b"\t\n" + bytes(range(32, 127))


def escape_controls(text: str) -> str:
    """Return `text` with its control characters escaped, so that it cannot control the terminal."""
    if text.isascii() and not text.encode().translate(None, _PRINTABLE_BYTES):
        return text
    return re.sub(_CONTROL_PATTERN, lambda match: "\n" if match[0] == "\r\n" else ascii(match[0])[1:-1], text)


def truncate_line(text: str, width: int = 60) -> str:
    """Return `text` on one line, truncated with "..." to at most `width` characters."""
    line = re.sub(r"\s+", " ", text[: width * 4])
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 3] + "..."


def mask_values(text: str, secrets: Iterable[str], min_length: int = MIN_SECRET_LENGTH) -> str:
    """Replace each of `secrets` in `text` with `***`, longest first, since one may contain another."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= min_length:
            text = text.replace(secret, "***")
    return text


def replace_surrogates(text: str) -> str:
    """Return `text` with U+FFFD for each unpaired surrogate, which UTF-8 cannot encode."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def decode_text(data: bytes) -> str:
    """Decode `data` as UTF-8, UTF-16 or UTF-32, and drop any BOM. Raise UnicodeDecodeError if invalid."""
    return data.decode(json.detect_encoding(data))


def compute_digest(data: bytes) -> str:
    """Return the first 32 hex digits of the SHA-256 of `data`."""
    return sha256(data).hexdigest()[:32]
