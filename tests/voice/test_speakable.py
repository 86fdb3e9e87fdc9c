"""`speakable()` and `sentences()`: converting complete and streamed Markdown to text for speech."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatscript import ConfigError, speakable
from chatscript.voice.speakable import stream_sentences

REPLY = """\
# Sorting

Use **sorted**, as [the guide](https://example.com/a_(b)) says. See also https://example.org/x?y=1.

```python
print("Hello. World")  # https://in.code
```

- Quick
- Stable \N{ROCKET}

| Name | Cost |
|---|---|
| sort | low |
"""


def test_speakable_separates_code_and_links_from_text():
    text, code, links = speakable(REPLY)
    assert (
        text == "Sorting.\nUse sorted, as the guide says. See also.\nQuick.\nStable.\nName, Cost.\nsort, low."
    )
    assert code == ['print("Hello. World")  # https://in.code']
    assert links == ["https://example.com/a_(b)", "https://example.org/x?y=1"]


@pytest.mark.parametrize(
    "source, text, code, links",
    [
        ("", "", [], []),
        ("Run:\n~~~\nls\n```\n~~~\nDone", "Run:\nDone.", ["ls\n```"], []),
        ("Cut short:\n```sh\nrm x", "Cut short:", ["rm x"], []),
        ("1. Type\n   ```\n   ls\n   ```", "Type.", ["ls"], []),
        ("See [this][1].\n\n[1]: https://a.org", "See this.", [], ["https://a.org"]),
        ("Mail <a@b.org> (www.b.org) now.", "Mail now.", [], ["mailto:a@b.org", "www.b.org"]),
        ("![A cat](cat.png) &amp; `ls -l`", "A cat & ls -l.", [], ["cat.png"]),
        ("Get `https://a.org/x` twice", "Get twice.", [], ["https://a.org/x"]),
        ("2*x*y, a[i](x) and _my_name_ <b>now</b>", "2*x*y, a[i](x) and my_name now.", [], []),
        ("见 https://a.org。然后", "见 。 然后.", [], ["https://a.org"]),
    ],
)
def test_speakable_handles_markdown_edge_cases(source, text, code, links):
    assert speakable(source) == (text, code, links)


def test_speakable_rejects_bytes():
    with pytest.raises(ConfigError, match="takes text, not bytes"):
        speakable(b"hello")


@pytest.mark.parametrize(
    "reply_prefix, expected_sentences",
    [
        ("It is Paris. T", ["It is Paris."]),
        ("It is Paris.\n", ["It is Paris."]),
        ("It is 3.", []),
        ("Ask Dr. Who, J. Doe, e.g. At noon", []),
        ("Yes. See [the docs. They](https://exam", ["Yes."]),
        ("Like so:\n```\nOne. Two. Three", ["Like so:"]),
        ("- One\n- Two. T", ["One.", "Two."]),
    ],
)
def test_sentence_is_yielded_as_soon_as_its_boundary_is_unambiguous(reply_prefix, expected_sentences):
    def generate_chunks():
        yield from reply_prefix
        raise EOFError

    yielded_sentences = []
    with pytest.raises(EOFError):
        yielded_sentences.extend(stream_sentences(generate_chunks()))
    assert yielded_sentences == expected_sentences


INLINE_FRAGMENTS = [
    "It is so. ",
    "Really? ",
    "and ",
    "Dr. No ",
    "**Bold. Too** ",
    "*a* ",
    "`x. Y` ",
    "3.14 ",
    "2 * 3 ",
]
INLINE_FRAGMENTS += [
    "[One. Two](https://secret.org/a) ",
    "https://secret.org/b. ",
    "<https://secret.org> ",
    "好。",
]
INLINE_FRAGMENTS += ["[Three][1] ", "See: ", "www.secret.org "]
BLOCK_FRAGMENTS = ["\n\n[1]: https://secret.org\n\n"]
BLOCK_FRAGMENTS += [
    "\n",
    "\n\n",
    "\n- ",
    "\n1. ",
    "\n# ",
    "\n> ",
    "\n```\nsecret. Secret\n\nsecret\n```\n",
    "\n***\n",
]
BLOCK_FRAGMENTS += ["\n\n| A. B | c |\n|---|---|\n| D. E | f |\n\n"]


@pytest.mark.slow
@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(INLINE_FRAGMENTS + BLOCK_FRAGMENTS), max_size=12).map("".join), st.integers(1, 9)
)
def test_spoken_words_do_not_depend_on_chunk_size(reply, chunk_size):
    spoken_text = " ".join(
        stream_sentences(reply[offset : offset + chunk_size] for offset in range(0, len(reply), chunk_size))
    )
    assert re.findall(r"\w+", spoken_text) == re.findall(r"\w+", speakable(reply).text)
    assert "secret" not in spoken_text.lower()
