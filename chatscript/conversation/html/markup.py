"""Building HTML safely: every string that is not an `Html` instance is escaped."""

from collections import Counter
from html import escape

from chatscript.core.markdown import create_markdown_parser


class Html(str):
    """Trusted markup, which is not escaped again."""


def create_element(name: str, /, *children: str, **attributes: str) -> Html:
    """Return an element. `name` may include classes: "p.note" is a paragraph of the class "note"."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    start_tag = name + "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    content = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{start_tag}>" if name in ("img", "meta") else f"<{start_tag}>{content}</{name}>")


def render_plain_text(text: str) -> Html:
    return create_element("div.cs-plain", text, dir="auto")


def render_code(text: str) -> Html:
    return create_element("pre", create_element("code", text))


_MARKDOWN = create_markdown_parser().enable(["link", "autolink"])
_MARKDOWN.options["breaks"] = True  # keep single line breaks, as in a poem
_MARKDOWN.validateLink = lambda url: url.lower().startswith(("https://", "http://", "mailto:"))  # type: ignore[method-assign]


def render_markdown(text: str) -> Html:
    """Render `text`, or show it plain if that would drop a letter or digit, as in an extra table cell."""
    blocks = _MARKDOWN.parse(text)
    rendered_parts = []
    for token in (token for block in blocks for token in block.children or [block]):
        rendered_parts += [token.content, token.info, *map(str, token.attrs.values())]
        if token.type == "link_open":
            token.attrs |= {"rel": "noopener noreferrer", "target": "_blank"}
        if alignment := token.attrs.pop("style", ""):  # the page's policy forbids inline styles
            token.attrs["class"] = f"cs-{str(alignment).removeprefix('text-align:')}"
    if any(map(str.isalnum, Counter(text) - Counter("".join(rendered_parts)))):
        return render_plain_text(text)
    return create_element(
        "div.cs-prose", Html(_MARKDOWN.renderer.render(blocks, _MARKDOWN.options, {})), dir="auto"
    )
