"""Searching the web, and reading its pages."""

import os
from contextlib import suppress
from urllib.parse import urldefrag, urljoin, urlsplit

from chatscript.conversation.toolcalls.tool import tool
from chatscript.core.extras import require_extra
from chatscript.errors import ConfigError
from chatscript.tools.timeout import run_with_timeout
from chatscript.tools.url_approval import confirm_composed_url

MAX_RESULTS = 10
EXTRACTION_TIMEOUT = 30.0
SEARXNG_URL_VARIABLE = "CHATSCRIPT_SEARXNG_URL"
Hit = tuple[str, str, str]  # title, URL and snippet


@tool(replay=True, timeout=60)
def web_search(query: str) -> str:
    """Search the web, and get the title, URL and a snippet of each result."""
    if not query.strip():
        raise ValueError("the query is empty.")
    server = os.environ.get(SEARXNG_URL_VARIABLE, "").strip()
    hits = _search_searxng(server, query) if server else _search_duckduckgo(query)
    return (
        "\n\n".join("\n".join(filter(None, map(_collapse_whitespace, hit))) for hit in hits[:MAX_RESULTS])
        or "No results."
    )


# The page tools have no `timeout`, which would include the wait for confirmation. Their steps have deadlines.
@tool(replay=True)
def read_page(url: str) -> str:
    """Get the readable text of a web page, given its whole URL."""
    with require_extra("tools", "read_page"):
        from trafilatura import extract

        from chatscript.tools.download import download_page

    confirm_composed_url(read_page, url)
    page = download_page(url)
    text: str | None = page.text
    if page.is_html:
        text = run_with_timeout(
            EXTRACTION_TIMEOUT, lambda: extract(page.text, favor_recall=True), lambda: None
        )
    return text or "The page has no readable text. It may need JavaScript."


@tool(replay=True)
def page_links(url: str, external: bool = False) -> str:
    """List the links on a web page that stay on its site, or with external=true, those to other sites."""
    with require_extra("tools", "page_links"):
        from lxml import etree

        from chatscript.tools.download import download_page

    confirm_composed_url(page_links, url)
    page = download_page(url)
    if not page.is_html:
        raise ValueError(f"{page.url} is not an HTML page.")
    tree = etree.fromstring(page.text.encode() or b" ", etree.HTMLParser(encoding="utf-8"))
    base = page.url if tree is None else urljoin(page.url, tree.xpath("string(//base/@href)").strip())
    labels: dict[str, str] = {}
    for anchor in () if tree is None else tree.iterfind(".//a[@href]"):
        with suppress(ValueError):  # one malformed link
            link = urldefrag(urljoin(base, anchor.get("href").strip())).url.replace(" ", "%20")
            is_web_link = urlsplit(link).scheme in ("http", "https")
            if is_web_link and (_get_site(link) != _get_site(page.url)) == external:
                labels[link] = labels.get(link) or _collapse_whitespace("".join(anchor.itertext()))[:100]
    labels.pop(urldefrag(page.url).url, None)
    return "\n".join(f"{link} {label}".rstrip() for link, label in labels.items()) or "No such links."


def _get_site(url: str) -> str:
    return (urlsplit(url).hostname or "").removeprefix("www.")


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _search_duckduckgo(query: str) -> list[Hit]:
    with require_extra("tools", "web_search"):
        from ddgs import DDGS

    # Without `backend`, ddgs sends the query to several other engines too.
    results = DDGS(timeout=20).text(query, max_results=MAX_RESULTS, backend="duckduckgo")
    return [(hit["title"], hit["href"], hit["body"]) for hit in results]


def _search_searxng(server: str, query: str) -> list[Hit]:
    """Search at `server`, which the user chose and may be private. No error quotes its URL's password."""
    import httpx2

    try:
        url = httpx2.URL(server)
        url = url.copy_with(path=url.path.rstrip("/").removesuffix("/search") + "/search")
        url = url.copy_merge_params({"q": query, "format": "json"})
        response = httpx2.get(url, timeout=20, follow_redirects=True)
    except httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.ConnectError:
        raise ConfigError(
            f"No server answers at {SEARXNG_URL_VARIABLE}. Start SearXNG, or set its URL, such as http://localhost:8888."
        ) from None
    if response.status_code == 429 or response.is_server_error:
        raise OSError(f"the search engine answered with HTTP {response.status_code}.")
    try:
        results = response.json()["results"]
    except ValueError, KeyError, TypeError:
        raise ConfigError(
            f"The server at {SEARXNG_URL_VARIABLE} gave no results in JSON (HTTP {response.status_code}). "
            "Check the URL, and that search.formats in SearXNG's settings.yml lists json."
        ) from None
    return [
        (hit.get("title") or "", hit["url"], hit.get("content") or "") for hit in results if hit.get("url")
    ]
