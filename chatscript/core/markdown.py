"""Parsing a reply as Markdown, without losing any of what the model wrote."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis


def create_markdown_parser() -> MarkdownIt:
    """Return a CommonMark parser that keeps all of the input's text."""
    # The disabled rules would hide or change text: <answer>, &amp;, \( x \), [1]: url, table[i](x).
    markdown = (
        MarkdownIt("commonmark", {"html": False})
        .enable(["table", "strikethrough"])
        .disable(["entity", "escape", "reference", "image", "link", "autolink"])
    )
    markdown.inline.ruler.at("emphasis", _tokenize_emphasis)
    return markdown


def _tokenize_emphasis(state: StateInline, silent: bool) -> bool:
    """Open emphasis only at asterisks that begin a word, to preserve 2*x*y, f(x)*g(x)*2 and __init__."""
    start, delimiter_count = state.pos, len(state.delimiters)
    if state.src[start] != "*" or not emphasis.tokenize(state, silent):
        return False
    if start and re.match(r"[A-Za-z0-9)\]}/._]", state.src[start - 1]):
        for delimiter in state.delimiters[delimiter_count:]:
            delimiter.open = False
    return True
