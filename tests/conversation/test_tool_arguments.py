"""Arguments of exactly the hinted scalar types skip pydantic, with the same result."""

import json
import random
from typing import Annotated

from support.fake import Answer

from chatscript import Conversation


def test_rerun_of_a_scalar_tool_does_not_import_pydantic(project, server):
    source = """
        import sys

        def look_up(step: int, topic, detailed: bool = False):
            print("ran", step, topic, detailed)

        bot = Conversation("bot", tools=[look_up], api="responses")
        bot.user("Q")
        bot.assistant()
        print("pydantic" in sys.modules)
    """
    server.script(Answer(calls=[("look_up", {"step": 1, "topic": ["fog"]})]), "done")
    project.run(source)
    rerun = project.run(source)
    assert rerun.requests == 0
    assert "ran 1 ['fog'] False" in rerun.stdout and rerun.stdout.splitlines()[-1] == "False"


def test_scalar_hints_bind_like_validated_hints(in_process_project, server):
    def plain(count: int, /, text: str, ratio: float = 0.5, flag: bool = False, other=None):
        return repr((count, text, ratio, flag, other))

    def validated(
        count: Annotated[int, "Forces validation."],
        /,
        text: str,
        ratio: float = 0.5,
        flag: bool = False,
        other=None,
    ):
        return plain(count, text, ratio, flag, other)

    generator = random.Random(1)
    valid_arguments = {"count": 2, "text": "3", "ratio": 1.5, "flag": True, "other": "[1]"}
    values = [0, 1, 2.0, "1", "true", "x", True, None, [1]]
    calls = []
    for _ in range(60):
        arguments = {name: value for name, value in valid_arguments.items() if generator.random() < 0.9}
        if generator.random() < 0.7:
            arguments[generator.choice([*valid_arguments, "unknown"])] = generator.choice(values)
        calls += [("plain", json.dumps(arguments)), ("validated", json.dumps(arguments))]
    server.script(Answer(calls=calls), "done")
    bot = Conversation("bot", tools=[plain, validated], api="responses")
    bot.user("Q")
    bot.assistant()
    results = [message.content for message in bot.messages if message.role == "tool"]
    assert results[::2] == results[1::2]
    assert 10 < sum(result.startswith("Error") for result in results[::2]) < 50
