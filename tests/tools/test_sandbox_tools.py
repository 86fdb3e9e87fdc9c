"""calculator and run_python."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from chatscript.tools import calculator, run_python, sandbox


@pytest.mark.parametrize(
    ("expression", "expected"),
    [(" (2 + 3) * 4 / 8\n", 2.5), ("1 + 2^10", 1025), ("sqrt(16) + ln(e)", 5.0), ("pow(3, 50)", 3**50)],
)
def test_calculator_evaluates_arithmetic(expression, expected):
    assert calculator(expression) == str(expected)


@pytest.mark.parametrize(
    ("expression", "expected_message"),
    [("1/0", "by zero"), ("1,000 * 3", "commas"), ("2 +", "Syntax"), ("x", "'x'"), ("9**9**9", "memory")],
)
def test_calculator_error_names_cause(expression, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        calculator(expression)


def test_run_python_returns_output_and_last_value_or_traceback(capfd):
    assert run_python("def f(n):\n    return [n * 2]\nprint('a')\nf(21)") == "a\n[42]"
    assert re.fullmatch(r"a\nTraceback.*line 2.*ZeroDivisionError.*", run_python("print('a')\n1/0"), re.S)
    assert "SyntaxError" in run_python("def (")
    assert "print()" in run_python("x = 1")
    assert "NameError" in run_python("x")
    assert capfd.readouterr() == ("", "")


def test_modules_listed_in_description_are_importable():
    modules = re.findall(r"\w+", run_python.description.partition("You can import")[2].replace(" and ", " "))
    assert len(modules) == 12 and run_python(f"import {', '.join(modules)}\n1") == "1"


def test_sandbox_cannot_access_files_or_environment(tmp_path, monkeypatch):
    file = tmp_path / "file"
    file.write_text("hidden")
    monkeypatch.setenv("VALUE", "hidden")
    for code in (f"open({str(file)!r}).read()", f"open({str(file)!r}, 'w')", "import os\nos.getenv('VALUE')"):
        assert "Error" in (result := run_python(code)) and "hidden" not in result
    assert file.read_text() == "hidden"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "expected_error"),
    [
        ("while True:\n try:\n  while True: pass\n except BaseException: pass", "TimeoutError"),
        ("import time\ntime.sleep(1000)", "TimeoutError"),
        ("input()", "NameError"),
        ("'x' * 10**10", "MemoryError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("while True: print('x' * 1000)", "Error"),
        ("a = [1]\nfor _ in range(60): a = [a, a]\na", "cannot be shown"),
    ],
)
def test_sandbox_limits_stop_unbounded_code(monkeypatch, code, expected_error):
    monkeypatch.setattr(sandbox, "TIMEOUT_SECONDS", 0.5)
    result = run_python(code)
    assert expected_error in result.splitlines()[-1] and len(result) < 20_000


@pytest.mark.slow
def test_single_long_operation_times_out(monkeypatch):
    monkeypatch.setattr(sandbox, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(TimeoutError):
        calculator("7**(10**8) % 5")


def test_concurrent_runs_share_no_state():
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run_python, (f"x = {i}\nprint(x)\nx * x" for i in range(24))))
    assert results == [f"{i}\n{i * i}" for i in range(24)]


def test_sigint_terminates_sandbox_worker():
    source = """if True:
        from chatscript.tools import sandbox
        sandbox.TIMEOUT_SECONDS = 600
        def work(session):
            pid = session.worker_pid
            session.feed_run("print()\\nwhile True: pass", print_callback=lambda *_: print(pid, flush=True))
        sandbox._run_in_sandbox("test", work)
    """
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as process:
        pid = int(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
