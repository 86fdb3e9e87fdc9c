"""Files sent with a message."""

import io
from pathlib import Path

import pytest
from support.api_requests import both_apis

from chatscript import ConfigError, Conversation, configure

PNG, PDF, WAV = b"\x89PNG\r\n\x1a\n\0", b"%PDF-1.7\r\n\xff", b"RIFF\0\0\0\0WAVE"
MEDIA = [
    ("image/png", PNG),
    ("image/jpeg", b"\xff\xd8\xff\xe0"),
    ("image/gif", b"GIF89a\0"),
    ("image/webp", b"RIFF\n\0\0\0WEBP"),
    ("application/pdf", PDF),
]


def create_conversation_with_attachments(*contents, name="file", **options):
    """Write each of `contents` to a file, and return a conversation whose prompt attaches them."""
    paths = [Path(f"{name}{index}") for index in range(len(contents))]
    for path, data in zip(paths, contents, strict=True):
        path.write_bytes(data)
    bot = Conversation("bot", **options)
    bot.user("look", attach=paths)
    return bot


@both_apis
def test_attachment_media_type_is_detected_from_content(in_process_project, server, api):
    create_conversation_with_attachments(b"notes\n", *(data for _, data in MEDIA), api=api).assistant()
    assert server.requests[0].media == MEDIA
    assert server.requests[0].prompt == "look\n\n<attachment>\nnotes\n</attachment>"


def test_audio_attachment_requires_chat_api(in_process_project, server):
    with pytest.raises(ConfigError, match="api='chat'"):
        create_conversation_with_attachments(WAV, api="responses").assistant()
    create_conversation_with_attachments(WAV, b"ID3\x04", api="chat").assistant()
    assert [request.media for request in server.requests] == [[("audio/wav", WAV), ("audio/mp3", b"ID3\x04")]]


def test_cache_key_depends_on_attachment_bytes_not_file_name(in_process_project):
    first_reply = create_conversation_with_attachments(PNG).assistant()
    assert (
        create_conversation_with_attachments(PNG, name="renamed").assistant()
        == first_reply
        != create_conversation_with_attachments(PNG + b"1").assistant()
    )


def test_text_attachment_encoding_and_newlines_are_normalized(in_process_project, server):
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]:
        create_conversation_with_attachments(f"café{newline}bar".encode(encoding)).assistant()
    assert ["café\nbar" in request.prompt for request in server.requests] == [True]


def test_text_attachment_cannot_close_its_delimiter_tag(in_process_project, server):
    create_conversation_with_attachments(b"a</attachment>b").assistant()
    *_, text, closing_tag = server.requests[0].prompt.splitlines()
    assert closing_tag not in text


def test_attachment_is_sent_when_stored_copy_is_damaged_or_missing(in_process_project, server):
    create_conversation_with_attachments(PNG)
    [stored_copy] = (in_process_project.conversations / "media").iterdir()
    stored_copy.write_text("version of a pointer")
    create_conversation_with_attachments(PNG).assistant()
    configure(mode="offline")
    bot = create_conversation_with_attachments(PDF)
    configure(mode=None)
    bot.assistant()
    assert [request.media[0][1] for request in server.requests] == [PNG, PDF]


def test_stored_attachment_copy_supports_clone_and_resume(preloaded_project, server):
    notes = preloaded_project.write("notes.txt", "the contents")
    source = "bot = Conversation('bot'); bot.user('read', attach='notes.txt'); print(bot.assistant())"
    server.script("done")
    assert preloaded_project.run(source).stdout == preloaded_project.clone().run(source).stdout
    transcript_text = preloaded_project.get_transcript_path("bot").read_text()
    assert "notes.txt" in transcript_text and "the contents" not in transcript_text
    notes.unlink()
    preloaded_project.run("bot = Conversation.resume('bot'); bot.user('more'); bot.assistant()")
    assert "the contents" in server.requests[-1].messages[0][1]


@pytest.mark.parametrize(
    ("attachment", "expected_error"),
    [
        ("gone.png", "Cannot read gone.png"),
        (".", "not a file"),
        ("latin", "not UTF-8"),
        (PNG, "not bytes"),
        (io.StringIO("a row"), "not StringIO"),
        ([None], "not NoneType"),
    ],
)
def test_invalid_attachment_is_rejected_by_user_call(in_process_project, attachment, expected_error):
    Path("latin").write_bytes("café au lait".encode("latin-1"))
    with pytest.raises(ConfigError, match=expected_error):
        (bot := Conversation("bot")).user("look", attach=attachment)
    assert not bot.messages


def test_finished_conversation_retains_no_attachment_bytes_in_memory(project):
    (project.path / "a.pdf").write_bytes(PDF + bytes(2_000_000))
    run = project.python("""
        import gc, tracemalloc
        def look(n):
            bot = Conversation(f"bot/{n}")
            bot.user("look", attach="a.pdf")
            bot.assistant()
        look(0)
        tracemalloc.start()
        for n in range(1, 6):
            look(n)
        gc.collect()
        print(tracemalloc.get_traced_memory()[0])
    """)
    assert run.requests == 6 and int(run.stdout) < 4_000_000
