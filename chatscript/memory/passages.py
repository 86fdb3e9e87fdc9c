"""Splitting a document into passages."""

import logging
import os
from io import BytesIO

from chatscript.core.extras import require_extra
from chatscript.errors import ConfigError
from chatscript.memory.documents import read_document
from chatscript.replay.media import decode_text_file

with require_extra("memory", "Knowledge"):
    from semantic_text_splitter import MarkdownSplitter, TextSplitter

PASSAGE_CHARS = (400, 700)  # five passages fit in the default budget
logging.getLogger("pypdf").addHandler(logging.NullHandler())  # a damaged file is named in our own warning


def split_document(path: str) -> list[tuple[int, str]]:
    """Return the (page number or 0, text) of each passage. Raise `ConfigError` if `path` is unreadable."""
    data, suffix = read_document(path), os.path.splitext(path)[1].lower()
    if suffix == ".pdf":
        pages = enumerate(_extract_pdf_pages(path, data), 1)
        return [(number, text) for number, page in pages for text in TextSplitter(PASSAGE_CHARS).chunks(page)]
    try:
        text = _convert_html(data) if suffix in (".html", ".htm") else decode_text_file(path, data)
    except ConfigError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as that.") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply.") from None
    splitter = MarkdownSplitter if suffix in (".md", ".markdown", ".html", ".htm") else TextSplitter
    return [(0, chunk) for chunk in splitter(PASSAGE_CHARS).chunks(text)]


def _extract_pdf_pages(path: str, data: bytes) -> list[str]:
    from pypdf import PdfReader

    try:
        pages = [page.extract_text() for page in PdfReader(BytesIO(data)).pages]
    except Exception as error:  # pypdf raises many exception types for a damaged file
        raise ConfigError(f"Cannot read {path} as a PDF: {error}.") from None
    if not any(page.strip() for page in pages):
        raise ConfigError(f"{path} has no text. If it is a scan, run OCR on it.")
    return [page.encode(errors="replace").decode() for page in pages]


def _convert_html(data: bytes) -> str:
    """Return the page's main content as Markdown, whose headings and code blocks guide the splitting."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(data, "html.parser")
    for element in page.select("script, style, template, nav, [role=navigation]"):
        element.decompose()
    converter = MarkdownConverter(
        heading_style="atx", strip=["a", "img"], escape_asterisks=False, escape_underscores=False
    )
    text: str = converter.convert_soup(page.select_one("main, [role=main]") or page)
    return text.replace("\r\n", "\n")
