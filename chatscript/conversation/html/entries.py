"""Rendering the entries of one line as HTML."""

from base64 import b64encode
from collections.abc import Iterator, Mapping

from chatscript.conversation.html.markup import (
    Html,
    create_element,
    render_code,
    render_markdown,
    render_plain_text,
)
from chatscript.core import cost_format
from chatscript.core.messages import Attachment, Call, Entry, Take
from chatscript.errors import ConfigError
from chatscript.replay import media
from chatscript.replay.transcript.lines import Line

TakesByKey = Mapping[str, list[Take]]  # oldest first
MAX_EXPANDED_CHARS = 1200  # a longer tool result is collapsed at first


def render_line(line: Line, takes: TakesByKey) -> Iterator[Html]:
    """Yield an element for each entry of `line`, with its alternatives from `takes`."""
    for turn, entry in line.enumerate_by_turn():
        yield _render_entry(turn, entry, takes.get(entry.key, []))


def _render_entry(turn_number: int, entry: Entry, takes: list[Take]) -> Html:
    message, take = entry.message, entry.take
    role = message.role if message.role in ("system", "user", "assistant", "tool") else "note"
    labels = [
        f"turn {turn_number}" if entry.ends_turn else "",
        entry.speaker,
        entry.aside,
        f"from {entry.origin}" if entry.origin else "",
        "replaced" if entry.replaced else "",
    ]
    header = [
        create_element("span.cs-role", "note" if message.role == "value" else message.role),
        create_element("code", message.answers.name) if message.answers else "",
        *(create_element("span.cs-label", label) for label in labels if label),
        *(_render_take_details(take) if take else ()),
    ]
    body = [
        _render_content(message.content, entry),
        *map(_render_call, message.calls),
        *map(_render_attachment, message.attachments),
        _render_other_takes(entry, takes),
    ]
    classes = f"cs-message.cs-{role}"
    classes += (".cs-aside" if entry.aside else "") + (".cs-failed" if _is_failed(take) else "")
    if role in ("tool", "note") or entry.aside in ("rejected", "failed"):
        attributes = {"open": ""} if role == "tool" and len(message.content) <= MAX_EXPANDED_CHARS else {}
        return create_element(
            f"details.{classes}", create_element("summary.cs-head", *header), *body, **attributes
        )
    return create_element(f"article.{classes}", create_element("div.cs-head", *header), *body)


def _is_failed(take: Take | None) -> bool:
    return take is not None and take.finish != "stop"


def _render_take_details(take: Take) -> Iterator[Html]:
    if take.scripted or take.source == "edited":
        yield create_element("span.cs-label", "scripted" if take.scripted else "edited")
    if _is_failed(take):
        yield create_element("span.cs-label.cs-alarm", take.finish)
    if take.source == "model":
        details = filter(
            None, [take.model, cost_format.format_usage(take.usage), cost_format.format_dollars(take.cost)]
        )
        yield create_element("span.cs-cost", " · ".join(details))


def _render_content(text: str, entry: Entry) -> str:
    """Render `text` for `entry`. Only a model's prose is Markdown; a prompt is shown as it was sent."""
    if not text:
        return ""
    if entry.message.role == "tool" or "schema" in (entry.settings or {}):
        return render_code(text)
    return render_markdown(text) if entry.message.role == "assistant" else render_plain_text(text)


def _render_call(call: Call) -> Html:
    return create_element(
        "div.cs-call",
        create_element("span.cs-role", "calls"),
        create_element("code", create_element("b", call.name), " ", call.arguments),
    )


def _render_attachment(attachment: Attachment) -> Html:
    """Embed an image, and only name any other file, so that a shared page contains no hidden document."""
    media_type = media.get_media_type(attachment.file)
    if not media_type.startswith("image/"):
        return create_element("p.cs-file", f"{attachment.name} ({media_type}, not included)")
    try:
        data = media.read_attachment(attachment)
    except ConfigError:
        data = b""
    if media.get_media_type(media.detect_extension(data)) != media_type:
        return create_element("p.cs-file", f"{attachment.name} (its copy in media/ is missing or damaged)")
    image = create_element(
        "img", src=f"data:{media_type};base64,{b64encode(data).decode()}", alt=attachment.name
    )
    return create_element("figure", image, create_element("figcaption", attachment.name))


def _render_other_takes(entry: Entry, takes: list[Take]) -> str:
    """Render the `takes` other than that of `entry` in a collapsed element, or return "" if none exist."""
    ids = [take.id for take in takes]
    entry_index = ids.index(entry.take.id) if entry.take and entry.take.id in ids else None
    elements = [
        create_element(
            "div.cs-take",
            create_element(
                "div.cs-head",
                create_element("span.cs-role", f"take {index + 1}"),
                *_render_take_details(take),
            ),
            _render_content(take.text, entry),
            *map(_render_call, take.calls),
        )
        for index, take in enumerate(takes)
        if index != entry_index
    ]
    summary = create_element("summary", f"{len(elements)} other take{'s' if len(elements) > 1 else ''}")
    return create_element("details.cs-takes", summary, *elements) if elements else ""
