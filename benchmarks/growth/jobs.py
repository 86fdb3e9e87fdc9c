"""Typical uses of the library, at any size. Run it as `jobs.py JOB SIZE`."""

import random
import sys
from dataclasses import dataclass
from pathlib import Path

import chatscript
from chatscript import Conversation

WORDS = Path(__file__).parents[2].joinpath("docs", "replay.md").read_text("utf-8").split()


def generate_text(seed: int, words: int = 100) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def add_question(bot: Conversation, number: int, question: str = "what comes next?") -> Conversation:
    bot.user(f"Question {number}: {question}")
    return bot


def create_windowed_conversation() -> Conversation:
    """Return a conversation with a window, without which the total size of requests is quadratic."""
    return Conversation("bot", memory=[chatscript.Window(messages=20)])


def run_turns(size: int, system_prompt: str = "Be brief.", overwrite_first: bool = False) -> None:
    bot = create_windowed_conversation()
    bot.system(system_prompt)
    for turn in range(size):
        add_question(bot, turn).assistant(overwrite=overwrite_first and not turn)


def run_edited_turns(size: int) -> None:
    run_turns(size, "Be very brief.")


def run_async_turns(size: int) -> None:
    import asyncio

    async def run_conversation() -> None:
        bot = create_windowed_conversation()
        for turn in range(size):
            await add_question(bot, turn).assistant_async()

    asyncio.run(run_conversation())


def record_second_take(size: int) -> None:
    run_turns(size, "Be very brief.", overwrite_first=True)


def script_replies(size: int, filler: str = "") -> None:
    bot = Conversation("bot")
    for turn in range(size):
        add_question(bot, turn).assistant(
            f"{filler}{generate_text(turn, 50)} {filler}{generate_text(-turn, 50)}{filler}"
        )


def script_edited_replies(size: int) -> None:
    script_replies(size, "So, ")


def create_conversations(size: int) -> None:
    for number in range(size):
        add_question(Conversation(f"bot/{number}"), number).assistant()


def create_lines(size: int, question: str = "what comes next?") -> None:
    for number in range(size):
        add_question(Conversation("bot"), number, question).assistant()


def create_edited_lines(size: int) -> None:
    create_lines(size, "what came before?")


def rewind_turns(size: int) -> None:
    bot = Conversation("bot")
    for number in range(size):
        add_question(bot, number).assistant()
        bot.rewind(min(number + 1, 5))


def create_forks(size: int) -> None:
    bot = Conversation("bot")
    for turn in range(5):
        add_question(bot, turn).assistant()
    for number in range(size):
        add_question(bot.fork(f"fork/{number}"), number).assistant()


def request_samples(size: int) -> None:
    add_question(Conversation("bot"), 0).samples(size)


def extract_labels(size: int) -> None:
    @dataclass
    class Label:
        text: str

    def extract_label(number: int) -> Label:
        return add_question(Conversation(f"label/{number}"), number, "as JSON").extract(Label)

    chatscript.parallel(extract_label, range(size))


def record_values(size: int) -> None:
    for number in range(size):
        chatscript.once(f"value/{number}", random.random)


def attach_file(size: int) -> None:
    Path("a.pdf").write_bytes(b"%PDF-" + random.Random(0).randbytes(size * 1_000_000))
    bot = Conversation("bot")
    bot.user("Read this.", attach="a.pdf")
    for turn in range(3):
        add_question(bot, turn).assistant()


def read_stream(size: int) -> None:
    if sum(1 for _ in add_question(Conversation("bot"), size, "at length").stream()) != size:
        sys.exit("The stream lost chunks.")


def request_long_reply(size: int) -> None:
    add_question(Conversation("bot"), size, "at length").assistant()


def run_tool_steps(size: int) -> None:
    def look_up(step: int) -> str:
        """Find the next question."""
        return f"Question 0.{step}: {'go on' if step < size else 'answer'}."

    bot = Conversation("bot", tools=[look_up], max_steps=size)
    bot.user(look_up(0))
    bot.assistant()


def summarise_turns(size: int) -> None:
    bot = Conversation("bot", memory=[chatscript.Summary()])
    for turn in range(size):
        add_question(bot, turn).assistant()


def store_exchanges(size: int) -> None:
    bot = Conversation("past", memory=[chatscript.Recall("notes")])
    for turn in range(size):
        add_question(bot, turn).assistant(generate_text(turn, 30))


def recall_exchanges(size: int) -> None:
    bot = Conversation("bot", memory=[chatscript.Recall("notes")])
    for turn in range(20):
        add_question(bot, turn).assistant()


def write_documents(size: int) -> None:
    Path("notes").mkdir()
    for number in range(size):
        Path("notes", f"{number}.md").write_text(generate_text(number, 600), "utf-8")


def search_documents(size: int) -> None:
    bot = Conversation("bot", memory=[chatscript.Knowledge("notes")])
    for turn in range(20):
        add_question(bot, turn).assistant()


def embed_texts(size: int) -> None:
    chatscript.embed([generate_text(number, 30) for number in range(size)])


def send_broker_messages(size: int) -> None:
    with chatscript.Broker(Conversation("bot")) as broker:
        for number in range(size):
            broker.put(f"Question {number}: what comes next?")


def write_chat_input(size: int) -> None:
    Path("input").write_text("".join(f"Question {turn}: what comes next?\n" for turn in range(size)))


def convert_to_speakable(size: int) -> None:
    chatscript.speakable("\n\n".join(map(generate_text, range(size // 100))))


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
