"""docs/formats.md suffices to compute the cache keys of the format 1 transcripts without chatscript."""

import json
from hashlib import sha256

import pytest
import yaml
from support.project import FORMAT1_DIRECTORY

FORMAT1_CONVERSATIONS = FORMAT1_DIRECTORY / "conversations"


def encode_json(value):
    return json.dumps(value).encode()


def extend_digest(digest, *fields):
    return sha256(digest + encode_json(fields)).digest()


def iterate_key_pairs(messages, name, settings, kind):
    """Yield (stored key, key computed as docs/formats.md specifies) for each recorded message."""
    digest, retry_digest, notes, sample_count, result_count = b"", None, [], 0, 0
    for item in messages:
        role = next(role for role in ("system", "user", "assistant", "tool", "value") if role in item)
        text, aside, settings = item[role], item.get("aside", ""), item.get("settings", settings)
        calls = [[call["name"], call["arguments"]] for call in item.get("calls", ())]
        files = [attachment["file"] for attachment in item.get("attachments", ())]
        history_digest, key_suffix = retry_digest or digest, encode_json(sorted(settings.items()))
        if kind:
            key_suffix = encode_json(kind) + key_suffix * bool(settings)
        elif role == "tool":
            key_suffix, result_count = encode_json(["tool", result_count]), result_count + 1
        elif role == "value":
            key_suffix = encode_json(["note", aside, settings["memory"], len(notes), None])
            notes += [sha256(f"{len(aside)} {aside}{text}".encode()).digest()] * bool(text)
        elif role == "assistant" and "memory" in settings:
            since = item.get("context", {}).get("since", 1)
            history_digest, notes = (
                sha256(history_digest + b"memory %d " % since + b"".join(notes)).digest(),
                [],
            )
        elif aside == "sample":
            history_digest = extend_digest(
                history_digest, "branch", f"sample {(sample_count := sample_count + 1)}"
            )
        if "key" in item and not aside.startswith("summary"):  # the text of a summary's request is not kept
            key = sha256(
                b"\n".join([encode_json(item.get("from", name)), history_digest.hex().encode(), key_suffix])
            ).hexdigest()
            fields = [text, calls, item.get("finish", "stop"), item.get("source", "model"), item.get("code")]
            yield item["key"], f"{key[:32]}/{sha256(encode_json(fields)).hexdigest()[:12]}"
        retry_digest = (
            extend_digest(extend_digest(history_digest, role, text), "rejected", "")
            if aside == "rejected"
            else None
        )
        if not aside:
            digest = extend_digest(digest, role, text, *[calls, files] * bool(calls or files))


@pytest.mark.parametrize(
    "file",
    sorted(
        path.relative_to(FORMAT1_CONVERSATIONS).as_posix() for path in FORMAT1_CONVERSATIONS.rglob("*.yaml")
    ),
)
def test_stored_keys_match_the_documented_algorithm(file):
    data = yaml.safe_load((FORMAT1_CONVERSATIONS / file).read_bytes())
    kind = file.split("/")[1] if file.startswith("calls/") else ""
    for line in data["lines"]:
        stored_keys, computed_keys = zip(
            *iterate_key_pairs(line["messages"], data["name"], data.get("settings", {}), kind), strict=True
        )
        assert stored_keys == computed_keys
