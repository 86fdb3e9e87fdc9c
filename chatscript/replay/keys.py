"""Every cache key is derived here. Keys must stay the same on every machine and in every release.

A key covers a conversation's name, the digest of what precedes the operation, and a suffix that says which
operation it is. docs/formats.md specifies them.
"""

import json
from hashlib import sha256
from json.encoder import encode_basestring_ascii

from chatscript.core.history import EMPTY_DIGEST, extend_digest
from chatscript.core.messages import Json, Message
from chatscript.core.settings import encode_settings


def compute_key(name: str, digest: bytes, suffix: bytes) -> str:
    """Return the cache key for `digest`. For a reply, `suffix` is the encoded settings."""
    encoded_name = encode_basestring_ascii(name).encode()
    return sha256(b"%b\n%b\n%b" % (encoded_name, digest.hex().encode(), suffix)).hexdigest()[:32]


def compute_reply_key(name: str, digest: bytes, settings: Json) -> str:
    """Return the cache key of a reply that was requested with the keyed `settings`."""
    return compute_key(name, digest, encode_settings(settings))


def compute_tool_key(name: str, digest: bytes, call_index: int) -> str:
    """Return the cache key of the result of a reply's call number `call_index`, counted from 0."""
    return compute_key(name, digest, b'["tool", %d]' % call_index)


def compute_note_key(name: str, digest: bytes, label: str, memories: object, index: int, text: object) -> str:
    """Return the cache key of a turn's note number `index`. `text` is None if a function computes it."""
    return compute_key(name, digest, json.dumps(["note", label, memories, index, text]).encode())


def compute_call_key(name: str, digest: bytes, kind: str, settings: Json | None) -> str:
    """Return the cache key of a recording under `calls/KIND/`."""
    return compute_key(
        name, digest, json.dumps(kind).encode() + (encode_settings(settings) if settings else b"")
    )


def compute_placeholder_key(name: str, digest: bytes) -> str:
    """Return a cache key that no operation looks up, for an entry that closes an interrupted turn."""
    return compute_key(name, digest, b'["interrupted"]')


def compute_sample_digest(digest: bytes, number: int) -> bytes:
    """Return `digest` extended for sample `number`, counted from 1."""
    return extend_digest(digest, Message("branch", f"sample {number}"))


def compute_retry_digest(digest: bytes, rejected_reply: Message) -> bytes:
    """Return `digest` extended by a rejected reply. It omits the feedback, whose wording may change."""
    return extend_digest(extend_digest(digest, rejected_reply), Message("rejected", ""))


def compute_summary_digest(text: str, token_budget: int, question: str) -> bytes:
    """Return the digest for a summary of `text`. It does not cover the wording of the prompt."""
    return extend_digest(EMPTY_DIGEST, Message("condense", json.dumps([text, token_budget, question])))
