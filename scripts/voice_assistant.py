"""A spoken assistant that tells the time by itself, and saves any code that it is asked for.

    chatscript run scripts/voice_assistant.py --model local

It needs the `voice` extra and a microphone. Say "goodbye" to end it.
"""

import time

from chatscript import Conversation, VoiceChat, output


def save_code(exchange):
    for block in exchange.code:
        with output("snippets.txt").open("a", encoding="utf-8") as snippets:
            print(block, file=snippets)


VoiceChat(
    Conversation("assistant"),
    examples=[("How far away is the Moon?", "About 384,000 kilometres.")],
    commands={"what time is it": lambda: time.strftime("It is %H:%M.")},
    cue=lambda phase: print(f"[{phase}]"),
    on_answer=save_code,
).run()
