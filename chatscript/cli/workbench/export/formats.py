"""Renders a transcript's lines in each format of `show`."""

import json
import re
from collections.abc import Callable, Iterator

from chatscript.core.history import format_message_body
from chatscript.core.messages import Entry, Json
from chatscript.replay.transcript.lines import Line
from chatscript.replay.transcript.transcript import Transcript


def _iter_entries_with_headings(line: Line) -> Iterator[tuple[str, Entry]]:
    """Yield each entry of `line` with its heading, such as "assistant (turn 2, scripted)"."""
    for turn, entry in line.enumerate_by_turn():
        message, take = entry.message, entry.take
        labels = [
            f"turn {turn}" if entry.ends_turn else "",
            entry.speaker,
            message.answers.name if message.answers else "",
            entry.aside,
            "scripted" if take and take.scripted else "edited" if take and take.source == "edited" else "",
            take.finish if take and take.finish != "stop" else "",
            "replaced" if entry.replaced else "",
        ]
        joined_labels = ", ".join(filter(None, labels))
        yield message.role + (f" ({joined_labels})" if joined_labels else ""), entry


def _format_title(name: str, number: int, lines: list[Line]) -> str:
    return f"{name}#{number}" if len(lines) > 1 else name


def _render_blocks(
    name: str, lines: list[Line], render_title: Callable[[str], str], render_entry: Callable[[str, str], str]
) -> str:
    """Join each line's rendered title and entries. `render_entry` takes a heading and a message body."""
    blocks = []
    for number, line in enumerate(lines, 1):
        blocks.append(render_title(_format_title(name, number, lines)))
        blocks += [
            render_entry(heading, format_message_body(entry.message))
            for heading, entry in _iter_entries_with_headings(line)
        ]
    return "\n\n".join(blocks)


def render_text(transcript: Transcript, lines: list[Line]) -> str:
    return _render_blocks(transcript.name, lines, "== {} ==".format, "{}:\n{}".format)


def render_markdown(transcript: Transcript, lines: list[Line]) -> str:
    return _render_blocks(
        transcript.name,
        lines,
        lambda title: f"# {_escape_markdown(title)}",
        lambda heading, body: f"## {_escape_markdown(heading)}\n\n{_render_block_quote(body)}",
    )


def _escape_markdown(heading: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~]|#(?=#*$)", r"\\\g<0>", " ".join(heading.split()))


def _render_block_quote(body: str) -> str:
    """Return `body` as a block quote, which closes any open fence. HTML and images are shown as code."""
    from markdown_it import MarkdownIt

    def quote_text_lines(text: str) -> str:
        return "\n".join(f"> {text_line}" if text_line else ">" for text_line in re.split(r"\r\n?|\n", text))

    environment: Json = {}
    blocks = MarkdownIt().enable("table").parse(quote_text_lines(body), environment)
    token_types = {token.type for block in blocks for token in (block, *(block.children or ()))}
    if token_types & {"html_block", "html_inline", "image"} or environment.get("references"):
        fence = "```" + max(re.findall("`+", body), key=len, default="")
        body = f"{fence}\n{body}\n{fence}"
    return quote_text_lines(body)


def render_json(transcript: Transcript, lines: list[Line]) -> str:
    data = [
        {"messages": [_serialize_entry(turn, entry) for turn, entry in line.enumerate_by_turn()]}
        for line in lines
    ]
    return json.dumps({"name": transcript.name, "lines": data}, indent=2)


def _serialize_entry(turn: int, entry: Entry) -> Json:
    message, take = entry.message, entry.take
    data: Json = {"role": message.role, "content": message.content, "turn": turn}
    optional = {
        "calls": [call._asdict() for call in message.calls],
        "answers": message.answers and message.answers.id,
        "attachments": [attachment._asdict() for attachment in message.attachments],
        "assistant": entry.speaker,
        "aside": entry.aside,
        "replaced": entry.replaced,
    }
    data |= {name: value for name, value in optional.items() if value}
    if take:
        data |= {"source": take.source, "finish_reason": take.finish}
    if take and message.role == "assistant":
        usage = take.usage and take.usage._asdict()
        data |= {"settings": entry.settings, "model": take.model, "usage": usage, "cost": take.cost}
    return data


def render_html(transcript: Transcript, lines: list[Line]) -> str:
    from chatscript.conversation.html.page import render_page

    return render_page(transcript, lines)


def render_python(transcript: Transcript, lines: list[Line]) -> str:
    from chatscript.cli.workbench.export.script import export_script

    return export_script(transcript, lines)


FORMATS: dict[str, Callable[[Transcript, list[Line]], str]] = {
    "text": render_text,
    "md": render_markdown,
    "json": render_json,
    "html": render_html,
    "py": render_python,
}
