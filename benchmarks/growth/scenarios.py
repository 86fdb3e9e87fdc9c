"""The scenarios to time. The steps of a scenario run in order, in one directory."""

from typing import NamedTuple


class Step(NamedTuple):
    name: str  # empty for a setup step, which is not reported
    job: str = ""  # a function of jobs.py
    command: str = ""  # or the command's arguments
    replay: bool = False  # fail on any request
    clone: bool = False  # delete the cache first
    terminal: bool = False


class Scenario(NamedTuple):
    size: int
    unit: str
    steps: list[Step]


def build_record_and_replay_steps(job: str, *extra_steps: Step) -> list[Step]:
    return [Step("ask", job), Step("replay", job, replay=True), *extra_steps]


def build_command_step(arguments: str) -> Step:
    return Step(f"`{arguments}`", command=arguments)


def build_clone_step(job: str) -> Step:
    return Step("a clone's first replay", job, replay=True, clone=True)


SHOW_STEPS = [
    build_command_step(f"show bot --format {output_format}")
    for output_format in ("text", "md", "json", "html", "py")
]
TAKE_STEPS = [
    Step("", "record_second_take"),
    build_command_step("takes bot:1"),
    build_command_step("pick bot:1 1"),
    build_command_step("log bot"),
]
CLEANUP_STEPS = [
    *map(build_command_step, ["list", "cache info", "cache prune --yes", "cache forget bot/0 --yes"])
]

SCENARIOS = {
    "turns": Scenario(
        200,
        "turns",
        build_record_and_replay_steps(
            "run_turns",
            build_clone_step("run_turns"),
            *SHOW_STEPS,
            Step("ask after an edit", "run_edited_turns"),
            *TAKE_STEPS,
        ),
    ),
    "async": Scenario(200, "turns under asyncio", build_record_and_replay_steps("run_async_turns")),
    "diff": Scenario(
        200,
        "edited replies",
        [Step("", "script_replies"), Step("", "script_edited_replies"), build_command_step("diff bot")],
    ),
    "names": Scenario(
        200,
        "conversations",
        build_record_and_replay_steps(
            "create_conversations", build_clone_step("create_conversations"), *CLEANUP_STEPS
        ),
    ),
    "lines": Scenario(
        200,
        "lines of one name",
        build_record_and_replay_steps("create_lines", Step("ask after an edit", "create_edited_lines")),
    ),
    "rewind": Scenario(100, "rewinds", build_record_and_replay_steps("rewind_turns")),
    "fork": Scenario(100, "forks", build_record_and_replay_steps("create_forks")),
    "samples": Scenario(50, "samples", build_record_and_replay_steps("request_samples")),
    "extract": Scenario(200, "extracts in `parallel`", build_record_and_replay_steps("extract_labels")),
    "once": Scenario(100, "`once` values", build_record_and_replay_steps("record_values")),
    "attach": Scenario(2, "MB attached", build_record_and_replay_steps("attach_file")),
    "stream": Scenario(1000, "pieces of a stream", [Step("read", "read_stream")]),
    "terminal": Scenario(
        1000, "pieces of Markdown", [Step("ask on a terminal", "request_long_reply", terminal=True)]
    ),
    "tools": Scenario(30, "tool steps", build_record_and_replay_steps("run_tool_steps")),
    "summary": Scenario(200, "turns under `Summary`", build_record_and_replay_steps("summarise_turns")),
    "recall": Scenario(
        200,
        "exchanges to `Recall`",
        [Step("", "store_exchanges"), *build_record_and_replay_steps("recall_exchanges")],
    ),
    "knowledge": Scenario(
        100,
        "documents of `Knowledge`",
        [Step("", "write_documents"), *build_record_and_replay_steps("search_documents")],
    ),
    "embed": Scenario(500, "texts to `embed`", build_record_and_replay_steps("embed_texts")),
    "broker": Scenario(200, "messages to a `Broker`", build_record_and_replay_steps("send_broker_messages")),
    "chat": Scenario(50, "messages", [Step("", "write_chat_input"), build_command_step("chat thread")]),
    "speakable": Scenario(5000, "words", [Step("`speakable`", "convert_to_speakable")]),
}
