"""`show --format html`, and a conversation in a notebook."""

import re
from base64 import b64decode, b64encode
from hashlib import sha256
from html.parser import HTMLParser

import pytest
from support.fake import Answer

from chatscript import Conversation
from chatscript.conversation.html.page import STYLE, render_notebook_cell
from chatscript.core.messages import Call, Entry, Message, Take

PNG_BASE64 = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


class ParsedPage(HTMLParser):
    """The start tags and the text of `html`, excluding the contents of `<style>`."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += "" if self.tags and self.tags[-1][0] == "style" else data

    def find_all(self, name):
        """Return the attributes of each element whose tag is `name`."""
        return [attributes for tag, attributes in self.tags if tag == name]


def test_html_export_includes_all_lines_takes_images_and_cost(project, server):
    (project.path / "dot.png").write_bytes(b64decode(PNG_BASE64))
    source = """
        bot = Conversation("bot", model="gpt-4o")
        bot.user("Look.", attach="dot.png")
        bot.assistant()
        for reply in ("Left.", "Right."):
            bot.rewind(1)
            bot.user(reply)
            bot.assistant(reply)
    """
    server.script(Answer("Earlier", usage=None), Answer("**雾**", usage=(1_000_000, 0)))
    project.run(source)
    project.run(source, "--overwrite")
    assert "Earlier" not in project.chatscript("show", "bot", "--format", "html").stdout
    html = project.chatscript("show", "bot", "--format", "html", "--takes").stdout
    page = ParsedPage(html)
    assert html.isascii() and "雾" in page.text and page.find_all("strong")
    assert "Line 2 of 2" in page.text and "Left." in page.text and "Right." in page.text
    assert "Total$2.50 (1,000,000 tokens)" in page.text  # the shared reply counts once
    assert re.search("1 other taketake 1.*cost unknownEarlier", page.text)
    assert not any("open" in details for details in page.find_all("details"))
    assert page.find_all("img")[0]["src"] == f"data:image/png;base64,{PNG_BASE64}"
    style = re.search("<style>(.*)</style>", html, re.DOTALL)[1]
    policy = page.find_all("meta")[1]["content"]
    assert "default-src 'none'" in policy and b64encode(sha256(style.encode()).digest()).decode() in policy

    next((project.conversations / "media").iterdir()).write_text("not an image")
    page = ParsedPage(project.chatscript("show", "bot", "--format", "html").stdout)
    assert "missing or damaged" in page.text and not page.find_all("img")


@pytest.mark.parametrize(
    "text",
    [
        '"><script>alert(1)</script><img src=x onerror=y>',
        "[a](javascript:alert(1)) [b](data:text/html,x) [c](//host) <file:///x>",
        "2*x*y and __init__ &amp; table[i](x)",
        "a | b\n-|-\n1 | 2 | lost",
    ],
)
def test_text_is_html_escaped_in_every_field(text):
    call = Call(text, text)
    entries = [
        Entry(Message(text, text), aside=text, origin=text),
        Entry.from_take("assistant", "k", Take(text, (call,), model=text)),
        Entry.from_take("tool", "l", Take(text, finish="error", source="code"), answers=call),
    ]
    page = ParsedPage(render_notebook_cell(text, entries))
    assert page.text.count(text) == 12
    assert not any(page.find_all(name) for name in ("script", "img", "a"))


def test_remote_image_is_rendered_as_link():
    page = ParsedPage(
        render_notebook_cell("bot", [Entry(Message("assistant", "![chart](https://example.com/a.png)"))])
    )
    assert not page.find_all("img") and page.find_all("a")[0]["href"] == "https://example.com/a.png"


def test_repr_html_renders_history_without_writes_or_requests(in_process_project, server):
    bot = Conversation("bot")
    bot.user("Unanswered")
    assert "Unanswered" in ParsedPage(bot._repr_html_()).text
    assert not in_process_project.conversations.exists() and not server.requests


def test_all_css_selectors_are_scoped_to_chatscript_class():
    rules = re.findall(r"([^{}]+)\{", re.sub(r"/\*.*?\*/|\([^()]*\)", "", STYLE))
    assert rules and all(".chatscript" in selector for rule in rules for selector in rule.split(","))


def test_failed_tool_call_is_rendered_with_its_error(in_process_project, server):
    def divide(by: int) -> float:
        """Divide one by a number."""
        return 1 / by

    server.script(Answer(calls=[("divide", {"by": 0})]), "It cannot be done.")
    bot = Conversation("bot", model="gpt-4o", tools=[divide])
    bot.user("Try.")
    bot.assistant()
    text = ParsedPage(bot._repr_html_()).text
    assert 'divide {"by": 0}' in text and re.search("tooldivideerror.*division by zero", text)
