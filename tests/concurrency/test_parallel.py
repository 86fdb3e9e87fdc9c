"""`parallel()`: result order, worker limits, failures, interruption and progress display."""

import asyncio
import re
import signal
import subprocess
import threading

import pytest
from support.conversations import read_transcript_lines, start_conversation, wait_until
from support.fake import Answer, Failure
from support.project import CHATSCRIPT, REPOSITORY
from support.terminal import Terminal

from chatscript import ConfigError, Conversation, ItemsFailed, ModelError, parallel

SCRIPT = """
    from chatscript import parallel

    def chat(n):
        bot = Conversation(f"item/{n}")
        for prompt in (f"{n}", f"{n} again"):
            bot.user(prompt)
            reply = bot.assistant()
        return reply

    print(len(parallel(chat, range(20), workers=4)))
"""


@pytest.fixture(autouse=True)
def echo_responder(server):
    server.responder = lambda request: f"re {request.prompt}"


def ask_item(item):
    """Send `item` as the prompt of conversation `item/<item>`, and return the reply."""
    return start_conversation(str(item), f"item/{item}").assistant()


def test_results_keep_item_order_when_items_finish_in_reverse(in_process_project):
    finished_events = [threading.Event() for _ in range(5)]

    def run_two_turns(n):
        assert n == 4 or finished_events[n + 1].wait(60)
        bot = Conversation(f"item/{n}")
        for prompt in ("first", str(n)):
            bot.user(prompt)
            bot.assistant()
        finished_events[n].set()
        return [message.content for message in bot.messages]

    assert parallel(run_two_turns, iter(range(5))) == [
        ["first", "re first", f"{n}", f"re {n}"] for n in range(5)
    ]
    assert parallel(run_two_turns, []) == []


@pytest.mark.parametrize("function_kind", ["plain", "async"])
def test_concurrent_request_count_equals_worker_count(in_process_project, server, function_kind):
    async def ask_item_async(item):
        return await start_conversation(str(item), f"item/{item}").assistant_async()

    barrier = threading.Barrier(20)
    server.responder = lambda request: [barrier.wait(60), request.prompt][1]
    assert parallel(ask_item if function_kind == "plain" else ask_item_async, range(40), 20) == [
        str(n) for n in range(40)
    ]
    assert server.peak_in_flight == 20


def test_parallel_nests_and_runs_inside_running_event_loop(in_process_project):
    async def run_nested_parallel(word):
        return parallel(ask_item, word, workers=1)

    async def main():
        return parallel(run_nested_parallel, ["ab", "c"]), parallel(
            lambda word: parallel(ask_item, word), ["ab", "c"], workers=1
        )

    assert asyncio.run(main()) == ([["re a", "re b"], ["re c"]],) * 2


def test_64_identical_cache_misses_make_one_request(in_process_project, server):
    barrier, gate = threading.Barrier(64, lambda: threading.Timer(0.1, gate.set).start()), threading.Event()
    server.script(Answer("shared", gate=gate))
    assert parallel(lambda _: [barrier.wait(60), ask_item("same")][1], range(64), 64) == ["shared"] * 64
    assert len(server.requests) == 1


def test_item_failures_are_isolated_and_rerun_requests_only_failed_items(in_process_project, server):
    original_responder = server.responder
    server.responder = lambda request: (
        Failure(400, "No.") if request.prompt in "bd" else original_responder(request)
    )
    with pytest.raises(ItemsFailed, match="2 of 4 items failed") as exc_info:
        parallel(ask_item, "abcd", workers=2)
    assert (exc_info.value.items, exc_info.value.results) == ({1: "b", 3: "d"}, ["re a", None, "re c", None])
    assert [error.status for error in exc_info.value.errors.values()] == [400, 400]
    assert [type(result) for result in parallel(ask_item, "abcd", errors="return")] == [str, ModelError] * 2
    server.responder = original_responder
    server.requests.clear()
    assert parallel(ask_item, "abcd") == [f"re {item}" for item in "abcd"]
    assert sorted(request.prompt for request in server.requests) == ["b", "d"]


def test_run_reports_source_line_of_each_item_failure(preloaded_project):
    source = """
        from chatscript import parallel

        def inverse(n):
            return 1 / n

        parallel(inverse, [1, 0, 0, 0, 0, 0])
    """
    err = preloaded_project.run(source, status=1).stderr
    assert "Error at script.py:6: 5 of 6 items failed" in err and "and 2 more" in err
    assert "item 1, 0, at script.py:4: ZeroDivisionError: division by zero" in err


@pytest.mark.parametrize(
    ("failure", "flags", "status", "expected_error"),
    [
        (Failure(401, "Bad key."), [], 1, "refused the API key"),
        (Failure(429, "Empty.", code="credit_balance_exhausted"), [], 1, "has no credit"),
        (None, ["--offline"], 3, "is not recorded"),
        (None, ["--max-requests", "2"], 3, "max_requests is 2"),
    ],
)
def test_fatal_error_stops_all_items_even_if_caught(
    preloaded_project, server, failure, flags, status, expected_error
):
    if failure:
        server.responder = lambda request: failure
    source = """
        from chatscript import parallel

        def stubborn(n):
            print("started")
            for attempt in range(5):
                bot = Conversation(f"item/{n}/{attempt}")
                bot.user("hi")
                try:
                    bot.assistant()
                except Exception:
                    pass

        parallel(stubborn, range(100), workers=3, errors="return")
        print("went on")
    """
    result = preloaded_project.run(source, *flags, status=status)
    assert expected_error in result.stderr and "went on" not in result.stdout
    assert result.requests <= 3 and result.stdout.count("started") <= 3


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_rerun_after_interrupt_requests_only_unfinished_turns(preloaded_project, server, signal_number):
    server.script(*["early"] * 15, *[Answer("lost", gate=threading.Event())] * 4)
    preloaded_project.write("script.py", SCRIPT)
    command = [CHATSCRIPT, "run", "script.py", "--quiet"]
    with subprocess.Popen(
        command, cwd=preloaded_project.path, env=preloaded_project.build_environment()
    ) as process:
        wait_until(lambda: len(server.requests) == 19)
        process.send_signal(signal_number)
        assert process.wait(60) == (130 if signal_number == signal.SIGINT else -signal_number)
    assert preloaded_project.run(SCRIPT).requests == 40 - 15


def test_transcripts_do_not_depend_on_completion_order(preloaded_project):
    source = """
        import sys, threading
        from chatscript import parallel

        def say(name, prompt):
            bot = Conversation(name)
            bot.user(prompt)
            bot.assistant()

        order = [int(n) for n in sys.argv[1]]
        turn = [threading.Event() for _ in range(5)]
        turn[0].set()

        def item(n):
            turn[order.index(n)].wait()
            say(f"own/{n}", "hi")
            say("shared", f"{9 - n}")
            parallel(lambda part: say("shared", f"{n}{part}"), "yx")
            say("shared", "same")
            turn[order.index(n) + 1].set()

        say("shared", "before")
        parallel(item, range(4))
        say("shared", "after")
    """
    transcripts_by_run = []
    for order in ("0123", "3102"):
        preloaded_project.run(source, "--dir", order, "--", order)
        directory = preloaded_project.path / order
        transcripts_by_run.append(
            {file.relative_to(directory): file.read_bytes() for file in directory.rglob("*.yaml")}
        )
    assert transcripts_by_run[0] == transcripts_by_run[1] and len(transcripts_by_run[0]) == 5
    preloaded_project.conversations = directory
    assert " ".join(prompt for (prompt,) in read_transcript_lines(preloaded_project, name="shared")) == (
        "before 9 0y 0x same 8 1y 1x 7 2y 2x 6 3y 3x after"
    )


def test_terminal_shows_one_progress_bar_within_width_and_no_turns(preloaded_project, server):
    preloaded_project.run(SCRIPT.replace("range(20)", "range(5)"))
    responses_by_prompt = {
        "6": Failure(400, "No."),
        "19": Answer("re", gate=(last_item_gate := threading.Event())),
    }
    server.responder = lambda request: responses_by_prompt.get(request.prompt, "re")
    preloaded_project.write("script.py", SCRIPT.replace("workers=4", "workers=1, errors='return'"))
    with Terminal(preloaded_project, "run", "script.py", columns=80) as terminal:
        terminal.wait_for("19 of 20, 5 replayed, 1 failed, $0.0")
        assert re.fullmatch(r"Items \S+ +19 of 20, 5 replayed, 1 failed, \$[\d.]+ [\d:-]+", terminal.text)
        last_item_gate.set()
        output_lines = terminal.finish().splitlines()
    assert output_lines[0].startswith("20 of 20 items done: 5 replayed, 1 failed, $0.0")
    assert output_lines[1] == "20" and output_lines[2].startswith("10 turns replayed, 28 asked")


def test_progress_bar_appears_before_first_item_finishes(project, server):
    server.responder = lambda request: Answer(gate=threading.Event())
    project.write("script.py", SCRIPT)
    with Terminal(project, "run", "script.py") as terminal:
        terminal.wait_for("0 of 20")
        assert terminal.text.startswith("Items")


@pytest.mark.parametrize(
    ("args", "keywords", "expected_error"),
    [
        (([1], str), {}, "a function and then the items"),
        ((str, 5), {}, "a function and then the items"),
        ((str, [1]), {"workers": 0}, "workers must be"),
        ((str, [1]), {"errors": "ignore"}, "'raise' or 'return'"),
    ],
)
def test_invalid_parallel_arguments_raise_config_error(args, keywords, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        parallel(*args, **keywords)


def test_label_rows_example_reads_csv_with_bom_and_requests_only_new_rows(preloaded_project, server):
    server.responder = lambda request: '{"value": "positive"}'
    script = (REPOSITORY / "scripts" / "label_rows.py").read_text(encoding="utf-8")
    for rows in ("7,Good\n", "3,Très bien\n7,Good\n"):
        preloaded_project.write("reviews.csv", "\ufeffid,text\n" + rows)
        assert preloaded_project.run(script).requests == 1
    labels = (preloaded_project.conversations / "outputs" / "labels.csv").read_text(encoding="utf-8")
    assert labels == "id,text,label\n3,Très bien,positive\n7,Good,positive\n"


def test_blocking_items_run_concurrently_after_many_fast_items(in_process_project):
    barrier = threading.Barrier(8, timeout=20)

    def process_item(n):
        return sum(range(2000)) and (n if n < 5000 else barrier.wait())

    results = parallel(process_item, range(5008), workers=8)
    assert results[:5000] == [*range(5000)] and sorted(results[5000:]) == [*range(8)]
