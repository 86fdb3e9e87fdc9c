"""Converts a Markdown reply, complete or streamed, to text that can be read aloud."""

import re
from collections.abc import Generator, Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from chatscript.errors import ConfigError
from chatscript.providers.reasoning import drop_reasoning, split_reasoning

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_URL_PART = r"[^\s<>()\[\]\"`\u3000-\u303f\uff00-\uffef]"
_URL = re.compile(
    rf"(?:\b[a-z]{{2,8}}://|\bwww\.)(?:{_URL_PART}|\({_URL_PART}*\))+(?<![.,;:!?'*_~])", re.IGNORECASE
)
# Tags, brackets that a link has left empty, marks of emphasis, and pictographs.
_UNSPOKEN = re.compile(
    r"</?[A-Za-z][^<>]*>|(?<!\w)(?:\(\s*\)|\[\s*\]|<\s*>)|\*{2,}|(?<!\w)_+|_+(?!\w)|`"
    r"|[\u2600-\u27bf\ufe0f\U0001f000-\U0001faff]"
)
_REFERENCE = re.compile(r"(?<![\w\]])\[([^\]]+)\]\[[^\]]*\]")  # a link whose address has yet to come
_ABBREVIATION = r"(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|vs))(?<!\bMrs)(?<!\bProf)(?<!\be\.g)(?<!\bi\.e)"
_SENTENCE_BREAK = re.compile(
    rf"\n|(?:{_ABBREVIATION}\.|[!?])[\"'\u201d\u2019)*_]*[ \t]+(?=[^\sa-z])|[\u3002\uff01\uff1f](?=.)"
)
_MARKUP_OPENER = re.compile(r"[\[`<|~]|\*(?=\S)")  # what later text may yet turn into a link, code or a table


class Speakable(NamedTuple):
    """A reply's parts: the text to speak, and the code blocks and links to display."""

    text: str
    code: list[str]
    links: list[str]


class _Block(NamedTuple):
    """A paragraph, a heading or a table's row."""

    text: str
    stable_prefix: str  # the start of `text` that no later chunk can change
    end: int  # the line after its last


def speakable(text: str) -> Speakable:
    """Split `text` into its spoken words, code blocks and links. Reasoning and markup are dropped."""
    if not isinstance(text, str):
        raise ConfigError(f"speakable() takes text, not {type(text).__name__}.")
    tokens = _get_parser().parse(split_reasoning(text).answer)
    code = [token.content.removesuffix("\n") for token in tokens if token.type in ("fence", "code_block")]
    links = [link for token in tokens for child in token.children or () for link in _extract_links(child)]
    sentence_lists = (_finalize_sentences(block.text) for block in _extract_blocks(tokens))
    paragraphs = [" ".join(sentence_list) for sentence_list in sentence_lists if sentence_list]
    return Speakable("\n".join(paragraphs), code, list(dict.fromkeys(links)))


def stream_sentences(chunks: Iterable[str]) -> Iterator[str]:
    """Yield the sentences of `speakable(...).text`, each as soon as no later chunk can change it."""
    text, parsed_length, spoken_count = "", 0, 0
    for chunk in drop_reasoning(chunks):
        text += chunk
        # A line's first characters are not parsed alone, since "``" or "#" may become anything.
        ends = [match.end() + (match[0] != "\n") for match in _SENTENCE_BREAK.finditer(text, parsed_length)]
        if ends:
            parsed_length = ends[-1]
            complete_sentences = _list_complete_sentences(text[:parsed_length])
            spoken_count = yield from _yield_unspoken(spoken_count, complete_sentences)
    yield from _yield_unspoken(spoken_count, _list_sentences(_extract_blocks(_get_parser().parse(text))))


def _list_sentences(blocks: list[_Block]) -> list[str]:
    return [sentence for block in blocks for sentence in _finalize_sentences(block.text)]


def _yield_unspoken(spoken_count: int, candidates: list[str]) -> Generator[str, None, int]:
    """Yield the text of `candidates` after the first `spoken_count` letters, and return the new count.

    Letters are counted rather than sentences, because later text may move a sentence's end.
    """
    total = 0
    for sentence in candidates:
        letters = [letter.start() for letter in re.finditer(r"\w", sentence)]
        if total + len(letters) > spoken_count:
            yield sentence[letters[spoken_count - total] :] if spoken_count > total else sentence
        total += len(letters)
    return max(spoken_count, total)


def _list_complete_sentences(prefix: str) -> list[str]:
    """Return the sentences in `prefix` that no later text can change."""
    blocks, open_sentences = _extract_blocks(_get_parser().parse(prefix)), []
    if blocks and blocks[-1].end >= prefix.count("\n"):
        last = blocks.pop()
        is_complete = last.stable_prefix == last.text and re.search(r"[.!?:] *\n\Z", prefix)
        open_sentences = _split_sentences(last.stable_prefix)[: None if is_complete else -1]
    return _list_sentences(blocks) + _strip_markup(open_sentences)


@cache
def _get_parser() -> MarkdownIt:
    from chatscript.core.markdown import create_markdown_parser

    markdown = create_markdown_parser().enable(["entity", "escape", "reference", "image", "link", "autolink"])
    markdown.validateLink = lambda url: bool(re.search("[:/.#]", url))  # type: ignore[method-assign]  # not a[i](x)
    return markdown


def _extract_links(token: Token) -> list[str]:
    if token.type in ("link_open", "image"):
        return [str(token.attrs.get("href") or token.attrs["src"])]
    return _URL.findall(token.content)


def _extract_blocks(tokens: list[Token]) -> list[_Block]:
    blocks: list[_Block] = []
    for previous_token, token in pairwise(tokens):
        if token.type == "inline" and token.map:
            block = _Block(*_extract_text(token.children or []), token.map[1])
            if previous_token.type in ("th_open", "td_open"):
                row = f"{blocks.pop().text}, " if blocks and blocks[-1].end == block.end else ""
                block = _Block(row + block.text, "", block.end)
            blocks.append(block)
    return blocks


def _extract_text(tokens: list[Token]) -> tuple[str, str]:
    """Return the plain text of the inline `tokens`, and its prefix that no later text can change."""
    text, unstable_offsets, in_autolink = "", [], False
    for token in tokens:
        if token.markup == "autolink":
            in_autolink = token.type == "link_open"
        elif token.type.endswith("break"):
            text += "\n"
        elif token.type == "image":
            text += _extract_text(token.children or [])[0]
        elif not in_autolink:
            if token.type == "text" and (opener := _MARKUP_OPENER.search(token.content)):
                unstable_offsets.append(len(text) + opener.end())
            text += token.content
    return text, text[: min(unstable_offsets, default=None)]


def _split_sentences(text: str) -> list[str]:
    ends = [match.end() for match in _SENTENCE_BREAK.finditer(text)]
    return [text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]


def _strip_markup(parts: list[str]) -> list[str]:
    plain = (" ".join(_UNSPOKEN.sub("", _URL.sub("", _REFERENCE.sub(r"\1", part))).split()) for part in parts)
    return [re.sub(r":? ([.,;!?])(?!\S)", r"\1", part) for part in plain if re.search(r"\w", part)]


def _finalize_sentences(text: str) -> list[str]:
    """Return the sentences of a block's `text`. A heading or an item gets a full stop, for a pause."""
    block_sentences = _strip_markup(_split_sentences(text))
    if block_sentences and block_sentences[-1][-1].isalnum():
        block_sentences[-1] += "."
    return block_sentences
