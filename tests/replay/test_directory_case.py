"""Transcripts from a file system that ignores case, where "support/a" and "Support/b" share a directory."""

import shutil

import pytest

SCRIPT = """
    from chatscript import once

    for name in ("support/a", "Support/b"):
        bot = Conversation(name)
        bot.user(name)
        print(bot.assistant(), once(name, lambda: name))
"""


@pytest.mark.parametrize(("stored_name", "other_name"), [("support", "Support"), ("Support", "support")])
def test_clone_replays_transcripts_in_merged_directory(preloaded_project, stored_name, other_name):
    project = preloaded_project
    expected_output = project.run(SCRIPT).stdout
    for root in (project.conversations, project.conversations / "calls/once"):
        if not (root / stored_name).samefile(root / other_name):
            next((root / other_name).iterdir()).move_into(root / stored_name)
            (root / other_name).rmdir()
    clone = project.clone()
    assert clone.run(SCRIPT).stdout == expected_output

    shutil.rmtree(project.conversations / ".cache")
    assert project.run(SCRIPT, "--redo", f"{other_name}/{'a' if other_name.islower() else 'b'}").requests == 1
    assert other_name not in [path.name for path in project.conversations.iterdir()]
