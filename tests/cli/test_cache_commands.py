"""`chatscript cache info`, `prune` and `forget`."""

import sqlite3
from contextlib import closing

from support.conversations import build_chat_script
from support.terminal import Terminal

ONCE_SCRIPT = "import os\nfrom chatscript import once\nprint(once('luck', lambda: os.urandom(8).hex()))\n"
SECRET = "hunter2-correct-horse"


def find_files_containing(project, text):
    """Return the names of the files in the conversations directory that contain `text`."""
    files = (path for path in project.conversations.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


def test_prune_removes_only_unused_takes_and_versions(project):
    script = ONCE_SCRIPT + build_chat_script("a", "b")
    project.run(script)
    redo_run = project.run(script, "--redo", "bot:2", "--redo", "luck")
    assert "Unused       2 takes" in project.chatscript("cache", "info").stdout
    unconfirmed_prune = project.chatscript("cache", "prune", status=2, input="y\n")
    assert "2 versions and 2 takes" in unconfirmed_prune.stdout and "--yes" in unconfirmed_prune.stderr
    assert find_files_containing(project, "reply 2 to b")
    project.chatscript("cache", "prune", "--yes")
    assert not find_files_containing(project, "reply 2 to b")
    replay = project.run(script)
    assert (replay.stdout, replay.requests) == (redo_run.stdout, 0)
    assert "bot@1" not in project.chatscript("log", "bot").stdout
    assert "only version 2" in project.chatscript("show", "bot@1", status=2).stderr
    assert "Nothing to prune" in project.chatscript("cache", "prune").stdout


def test_prune_refuses_damaged_transcript_and_restored_transcript_replays(project):
    project.run(build_chat_script("a"))
    transcript = project.get_transcript_path("bot")
    original_bytes = transcript.read_bytes()
    transcript.write_text("format: [")
    assert "bot.yaml" in project.chatscript("cache", "prune", "--yes", status=2).stderr
    assert "unknown" in project.chatscript("cache", "info").stdout and find_files_containing(
        project, "reply 1"
    )
    transcript.unlink()
    project.chatscript("cache", "prune", "--yes")
    transcript.write_bytes(original_bytes)
    assert project.run(build_chat_script("a")).requests == 0


def test_forget_erases_conversation_from_all_files_and_keeps_other_conversations(project):
    project.write("secret.txt", SECRET)
    project.write("shared.txt", "for both")
    other_script = "o = Conversation('other')\no.user('hi', attach='shared.txt')\no.assistant()\n"
    leak_script = (
        f"bot = Conversation('a/leak')\nbot.user({SECRET!r} * 900, attach=['secret.txt', 'shared.txt'])\n"
    )
    project.run(other_script + leak_script + "bot.assistant()")
    # While a connection is open, SQLite keeps its write-ahead log.
    with closing(sqlite3.connect(project.conversations / ".cache/cache.db")) as database:
        database.execute("SELECT count(*) FROM Cache").fetchall()
        project.run(build_chat_script(SECRET, name="a/leak"))
        project.write("conversations/a/.0123456789ab.tmp", SECRET)
        project.write("conversations/a/leak.yaml", f"damaged: [{SECRET}")
        project.write("conversations/.cache/damaged-1.db", SECRET)
        assert "cache.db-wal" in find_files_containing(project, SECRET)
        output = project.chatscript("cache", "forget", "a/leak", "--yes").stdout
        assert find_files_containing(project, SECRET) == find_files_containing(project, "a/leak") == []
    assert all(word in output for word in ("damaged-1.db", "outputs/", "git history"))
    assert find_files_containing(project, "for both") and not (project.conversations / "a").exists()
    assert project.run(other_script).requests == 0


def test_forget_removes_forks_and_lists_parents(project):
    project.run(build_chat_script(SECRET) + "bot.fork('Twin').fork('nested')")
    assert "bot, which shares" in project.chatscript("cache", "forget", "Twin", status=2).stdout
    clone = project.clone()
    project.get_transcript_path("bot").unlink()
    project.get_transcript_path("nested").unlink()
    for directory in (project, clone):
        output = directory.chatscript("cache", "forget", "bot", "--yes").stdout
        assert "all of Twin" in output and "all of nested" in output and "shares" not in output
        assert not find_files_containing(directory, SECRET)


def test_forget_asks_for_confirmation_and_aborts_if_conversation_changed(project):
    project.run(build_chat_script("a"))
    for answer, concurrent_script, status in (
        ("n", None, 1),
        ("y", build_chat_script("b"), 2),
        ("y", None, 0),
    ):
        with Terminal(project, "cache", "forget", "bot") as terminal:
            terminal.wait_for("[y/N]")
            if concurrent_script:
                project.run(concurrent_script)
            terminal.child.sendline(answer)
            terminal.finish(status)
        assert project.get_transcript_path("bot").exists() == bool(status)
