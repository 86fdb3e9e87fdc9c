"""`chatscript run`: errors in a script's threads, and a closed stderr."""

from support.project import CHATSCRIPT


def test_thread_traceback_is_escaped_and_omits_library_frames(project):
    source = """
        import threading
        from chatscript import once
        def fail():
            raise ValueError("\\x1b[2J")
        threading.Thread(target=lambda: once("value", fail), name="side").start()
    """
    err = project.run(source).stderr
    assert "Exception in thread side:" in err and "in fail" in err
    assert r"ValueError: \x1b[2J" in err and "values.py" not in err


def test_offline_cache_miss_in_thread_is_reported_once(project):
    source = """
        import threading
        bot = Conversation("bot")
        bot.user("a")
        threading.Thread(target=bot.assistant).start()
    """
    err = project.run(source, "--offline", status=3).stderr
    assert err.count("is not recorded") == 1 and "Traceback" not in err


def test_run_works_with_closed_stderr(project):
    project.write(
        "script.py", "bot = Conversation('bot')\nbot.user('a')\nprint(bot.assistant('b'))\nexit('no')"
    )
    assert project.run_command("sh", "-c", '"$0" run script.py 2>&-', CHATSCRIPT, status=1).stdout == "b\n"
