"""Separating the reasoning that a model writes inline, in `<think>` tags, from its answer."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

OPENING_TAG, CLOSING_TAG = "<think>", "</think>"
# A closing tag between spaces, quotes or backticks is a mention of the tag, not a delimiter.
_UNQUOTED_CLOSING_TAG = re.compile(r"""(?<![ "'`(])</think>|</think>(?![ "'`).,])""")


class SplitText(NamedTuple):
    """The reasoning and the answer in a reply or a chunk."""

    reasoning: str
    answer: str


class ThinkTagSplitter:
    """Splits a reply incrementally. Only blocks that precede the answer are reasoning.

    A chat template may write the opening tag itself, so that only the closing tag identifies the block.
    With `expects_open_block`, untagged text is buffered until that tag or the end of the reply.
    """

    def __init__(self, expects_open_block: bool = False) -> None:
        self.expects_open_block = expects_open_block
        self._state: Literal["start", "untagged", "reasoning", "after_block", "answer"] = "start"
        self._buffer = ""
        self._emitted_length = 0  # of `_buffer`, in the state "untagged"
        self._scanned_length = 0

    def feed(self, chunk: str, is_final: bool = False) -> SplitText:
        """Return the text that `chunk` makes unambiguous. `is_final` flushes the buffer."""
        self._buffer += chunk
        reasoning = ""
        while True:
            match self._state:
                case "start" | "after_block":
                    stripped = self._buffer.lstrip()
                    if stripped.startswith(OPENING_TAG):
                        self._state, self._buffer = "reasoning", stripped.removeprefix(OPENING_TAG)
                    elif OPENING_TAG.startswith(stripped) and not is_final:
                        return SplitText(reasoning, "")
                    elif self._state == "start":
                        self._state = "untagged"
                    else:
                        self._state, self._buffer = "answer", stripped
                case "reasoning":
                    block, tag, rest = self._buffer.partition(CLOSING_TAG)
                    if not tag:
                        end = len(block) if is_final else _find_partial_tag(block)
                        self._buffer = block[end:]
                        return SplitText(reasoning + block[:end], "")
                    reasoning += block
                    self._state, self._buffer = "after_block", rest
                case "untagged":
                    end = len(self._buffer) if is_final else _find_partial_tag(self._buffer)
                    if (tag_index := self._find_closing_tag(end)) is None:
                        if self.expects_open_block and not is_final:
                            return SplitText("", "")
                        start, self._emitted_length = self._emitted_length, end
                        return SplitText("", self._buffer[start:end])
                    reasoning = self._buffer[self._emitted_length : tag_index]
                    self._state, self._buffer = "after_block", self._buffer[tag_index + len(CLOSING_TAG) :]
                case "answer":
                    answer, self._buffer = self._buffer, ""
                    return SplitText(reasoning, answer)

    def _find_closing_tag(self, end: int) -> int | None:
        """Return the index of a closing tag before `end` with no opening tag, outside code blocks."""
        start, self._scanned_length = self._scanned_length, end
        tag = _UNQUOTED_CLOSING_TAG.search(self._buffer, start)
        if not tag or tag.end() > end:
            return None
        prefix = self._buffer[: tag.start()]
        if OPENING_TAG in prefix or prefix.count("```") % 2:
            self._scanned_length = 0  # so that later tags are not considered either
            return None
        return tag.start()


def _find_partial_tag(text: str) -> int:
    """Return the index of the suffix of `text` that is a prefix of the closing tag, or else its length."""
    index = text.rfind("<", -len(CLOSING_TAG))
    return index if index >= 0 and CLOSING_TAG.startswith(text[index:]) else len(text)


def split_reasoning(text: str) -> SplitText:
    """Split the complete reply `text` into reasoning and answer."""
    return ThinkTagSplitter().feed(text, is_final=True)


def drop_reasoning(chunks: Iterable[str]) -> Iterator[str]:
    """Yield the answer text of `chunks`, without the reasoning."""
    splitter = ThinkTagSplitter()
    for chunk in chunks:
        yield splitter.feed(chunk).answer
    yield splitter.feed("", is_final=True).answer
