"""Parse the README and the pages under docs/."""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt

from support.project import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


class CodeBlock(NamedTuple):
    language: str
    line_number: int  # of its opening fence
    text: str


def parse_tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def get_code_blocks(page, *languages):
    code_blocks = [
        CodeBlock(token.info, token.map[0] + 1, token.content)
        for token in parse_tokens(page)
        if token.type == "fence"
    ]
    return [block for block in code_blocks if block.language in languages or not languages]


def get_inline_tokens(page):
    return [child for token in parse_tokens(page) for child in token.children or ()]


def get_links(page):
    return [
        target
        for token in get_inline_tokens(page)
        if (target := token.attrGet("href") or token.attrGet("src"))
    ]


def get_code_spans(page):
    return [token.content for token in get_inline_tokens(page) if token.type == "code_inline"]


def get_anchors(page):
    """Return the heading anchors that GitHub generates for `page`."""
    page_tokens = parse_tokens(page)
    titles = [
        page_tokens[index + 1].content
        for index, token in enumerate(page_tokens)
        if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def build_python_script(page):
    """Join the Python blocks of `page` into one script, preserving their line numbers."""
    lines = []
    for block in get_code_blocks(page, "python"):
        lines += [""] * (block.line_number - len(lines)) + block.text.splitlines()
    return "\n".join(lines) + "\n"


def get_shell_lines(page):
    text = "".join(block.text for block in get_code_blocks(page, "sh"))
    return text.replace("\\\n", " ").splitlines()
