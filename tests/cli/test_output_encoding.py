"""Redirected output is UTF-8 in any locale."""

import pytest
from support.conversations import build_chat_script

TEXT = "“你好”"
C_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.mark.parametrize("env", [C_LOCALE, {"PYTHONIOENCODING": "cp1252"}], ids=["C", "cp1252"])
def test_redirected_output_is_utf8(project, server, env):
    server.script(TEXT, TEXT)
    assert TEXT in project.run(build_chat_script(TEXT), env=env).stdout
    for format_name in ("py", "md"):
        assert TEXT in project.chatscript("show", "bot", "--format", format_name, env=env).stdout
    assert project.chatscript("ask", "hi", "--thread", "t", env=env).stdout == f"{TEXT}\n"
