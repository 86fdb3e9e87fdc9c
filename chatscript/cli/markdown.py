"""Renders a reply as Markdown without losing any of its text."""

from collections import Counter

from rich.console import Console, RenderableType
from rich.markdown import Markdown
from rich.text import Text

from chatscript.core.markdown import create_markdown_parser

_PARSER = create_markdown_parser()


def parse_markdown(text: str) -> Markdown:
    document = Markdown("", code_theme="ansi_dark", justify="default")
    document.parsed = _PARSER.parse(text)
    for token in document.parsed:
        for child in token.children or ():
            if child.type == "softbreak":  # line breaks are kept, as a poem needs
                child.type = "hardbreak"
    return document


def build_lossless_renderable(text: str, console: Console) -> RenderableType:
    """Return `text` as Markdown, or as plain text if Markdown would drop a letter or digit.

    For example, "42." is an empty list, and tables crop their cells.
    """
    document = parse_markdown(text)
    rendered_text = "".join(segment.text for segment in console.render(document))
    rendered_text += "".join(token.info for token in document.parsed if token.type == "fence")
    lost_characters = Counter(text) - Counter(rendered_text)
    return Text(text) if not rendered_text.strip() or any(map(str.isalnum, lost_characters)) else document
