"""Rendering a conversation as a self-contained HTML page, or as a notebook cell."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from chatscript.conversation.html.entries import TakesByKey, render_line
from chatscript.conversation.html.markup import Html, create_element
from chatscript.core import cost_format
from chatscript.core.messages import Entry, Take
from chatscript.core.tally import Tally
from chatscript.replay.transcript.lines import Line, iter_recorded_entries
from chatscript.replay.transcript.transcript import Transcript

STYLE = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
_PAGE_STYLE = "html { color-scheme: light dark; background: light-dark(#fcfbf9, #17181b) } body { margin: 0 }"


def render_page(transcript: Transcript, lines: list[Line], include_takes: bool = False) -> str:
    """Render `lines`. With `include_takes`, add the cached takes that `lines` do not show."""
    style = STYLE + _PAGE_STYLE
    digest = b64encode(sha256(style.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; img-src data:; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    )
    head = create_element(
        "head",
        create_element("meta", charset="utf-8"),
        create_element("meta", **{"http-equiv": "Content-Security-Policy", "content": policy}),
        create_element("meta", **{"http-equiv": "x-dns-prefetch-control", "content": "off"}),
        create_element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        create_element("title", transcript.name),
        create_element("style", Html(style)),
    )
    takes = {
        entry.key: transcript.takes.list_takes(entry.key)[0]
        for entry in iter_recorded_entries(lines)
        if include_takes
    }
    body = create_element(
        "body",
        create_element("main.chatscript.cs-page", *_render_conversation(transcript.name, lines, takes)),
    )
    return _escape_non_ascii(f"<!doctype html>\n{create_element('html', head, body)}")


def render_notebook_cell(name: str, entries: list[Entry]) -> str:
    """Render `entries` for a notebook. Other takes are omitted, since opening the cache would write to it."""
    parts = _render_conversation(name, [Line(entries[:])], {})
    # The last two classes stop MathJax from typesetting the text between two dollar signs.
    element = create_element(
        "div.chatscript.tex2jax_ignore.mathjax_ignore", create_element("style", Html(STYLE)), *parts
    )
    return _escape_non_ascii(element)


def _escape_non_ascii(html: str) -> str:
    """Return `html` as ASCII, so that no locale or mail program can corrupt it."""
    return html.encode("ascii", "xmlcharrefreplace").decode()


def _render_conversation(name: str, lines: list[Line], takes: TakesByKey) -> list[Html]:
    parts = [
        create_element("header.cs-top", create_element("h1", name, dir="auto"), _render_totals(lines, takes))
    ]
    for number, line in enumerate(lines, 1):
        heading = create_element("h2.cs-line", f"Line {number} of {len(lines)}") if len(lines) > 1 else ""
        parts.append(create_element("section", heading, *render_line(line, takes)))
    return parts


def _render_totals(lines: list[Line], takes: TakesByKey) -> Html:
    """Render the turn count, models and costs. A reply that several `lines` share counts once."""
    entries = {entry.take_reference: entry for entry in iter_recorded_entries(lines)}.values()
    displayed_takes = [entry.take for entry in entries if entry.take]
    other_takes: dict[str, list[Take]] = {key: key_takes[:] for key, key_takes in takes.items()}
    for entry in entries:
        if entry.take and entry.take.id in (ids := [take.id for take in other_takes.get(entry.key, [])]):
            del other_takes[entry.key][ids.index(entry.take.id)]
    displayed_tally = Tally(displayed_takes)
    other_tally = Tally(take for key_takes in other_takes.values() for take in key_takes)
    totals = {
        "Turns": f"{sum(entry.ends_turn for entry in entries):,}",
        "Model": ", ".join(dict.fromkeys(take.model for take in displayed_takes if take.model)),
        "Total": cost_format.format_tally(displayed_tally) if displayed_tally.take_count else "",
        "Other takes": cost_format.format_tally(other_tally) if other_tally.take_count else "",
    }
    rows = [
        create_element("div", create_element("dt", label), create_element("dd", value))
        for label, value in totals.items()
        if value
    ]
    return create_element("dl", *rows)
