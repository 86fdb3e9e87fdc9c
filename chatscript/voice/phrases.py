"""Matches phrases in transcribed text, ignoring case and punctuation."""

import re
from collections.abc import Sequence

Phrases = str | Sequence[str]


def equals_any_phrase(text: str, phrases: Phrases) -> bool:
    """Return whether `text` equals one of `phrases`. Spaces are ignored: "good bye" matches "goodbye"."""
    return any("".join(_split_words(text)) == "".join(words) for words in _split_phrases(phrases))


def contains_any_phrase(text: str, phrases: Phrases) -> bool:
    padded_text = f" {' '.join(_split_words(text))} "
    return any(f" {' '.join(words)} " in padded_text for words in _split_phrases(phrases))


def _split_phrases(phrases: Phrases) -> list[list[str]]:
    return [
        words
        for phrase in ([phrases] if isinstance(phrases, str) else phrases)
        if (words := _split_words(phrase))
    ]


def _split_words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
