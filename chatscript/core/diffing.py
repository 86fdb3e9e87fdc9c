"""Word-level diffs of two texts, in git's notation: [-removed-]{+added+}."""

import re
from collections.abc import Iterator

from rapidfuzz.distance import LCSseq, Postfix, Prefix

from chatscript.core.text import truncate_line

DiffChunk = tuple[str, str]  # an operation ("=", "-" or "+") and its text
_TOKEN = re.compile(r"\w+|\s+|.")
_MAX_MATCHED_TOKENS = 20_000  # matching is quadratic, so a longer change is shown as one replacement


def diff_words(old: str, new: str) -> Iterator[DiffChunk]:
    """Return the chunks that turn `old` into `new`, in order."""
    if _are_unrelated(old.split(), new.split()):
        return iter([("-", old), ("+", new)])
    old_tokens, new_tokens = _TOKEN.findall(old), _TOKEN.findall(new)
    prefix_length = Prefix.similarity(old_tokens, new_tokens)
    suffix_length = Postfix.similarity(old_tokens[prefix_length:], new_tokens[prefix_length:])
    removed = old_tokens[prefix_length : len(old_tokens) - suffix_length]
    added = new_tokens[prefix_length : len(new_tokens) - suffix_length]
    chunks, old_end, new_end = [("=", old_tokens[:prefix_length])], 0, 0
    for old_start, new_start, size in _find_matching_blocks(removed, added):
        chunks += [("-", removed[old_end:old_start]), ("+", added[new_end:new_start])]
        chunks.append(("=", removed[old_start : old_start + size]))
        old_end, new_end = old_start + size, new_start + size
    chunks += [("-", removed[old_end:]), ("+", added[new_end:])]
    chunks.append(("=", old_tokens[len(old_tokens) - suffix_length :]))
    return ((operation, "".join(tokens)) for operation, tokens in chunks if tokens)


def _find_matching_blocks(old: list[str], new: list[str]) -> list[tuple[int, int, int]]:
    """Return (index in `old`, index in `new`, length) of each match, or [] unless over half matches."""
    if (total := len(old) + len(new)) > _MAX_MATCHED_TOKENS:
        return []
    blocks = LCSseq.editops(old, new).as_matching_blocks()
    runs = [(run.a, run.b, run.size) for run in blocks if "".join(old[run.a : run.a + run.size]).strip()]
    return runs if 4 * sum(size for _, _, size in runs) > total else []


def _are_unrelated(old: list[str], new: list[str]) -> bool:
    """Return whether two long word lists share few trigrams. Diffing them would be slow and show noise."""
    if (min_length := min(len(old), len(new))) < 30:
        return False
    trigrams = set(zip(old, old[1:], old[2:], strict=False))
    shared_count = sum(map(trigrams.__contains__, zip(new, new[1:], new[2:], strict=False)))
    return shared_count < min_length / 4


def format_diff_chunk(operation: str, text: str) -> str:
    """Wrap `text` in git's markers for `operation`."""
    return {"-": f"[-{text}-]", "+": f"{{+{text}+}}"}.get(operation, text)


def summarize_changes(old: str, new: str) -> str:
    """Return the first few changes from `old` to `new` on one line, with some context."""
    chunks = list(diff_words(old, new))
    parts = []
    for index, (operation, text) in enumerate(chunks[:9]):
        if operation != "=":
            parts.append(format_diff_chunk(operation, repr(text) if text.isspace() else truncate_line(text)))
            continue
        text = re.sub(r"\s+", " ", text)
        head, tail = text[:24] if index else "", text[-24:] if index < len(chunks) - 1 else ""
        parts.append(text if len(text) <= len(head + tail) + 3 else f"{head}...{tail}")
    return "".join(parts) + ("..." if len(chunks) > 9 else "")
