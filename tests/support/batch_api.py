"""Helpers for tests of the Batch API."""

import pytest

from support.conversations import start_conversation

BATCH_SCRIPT = """
    from chatscript import parallel

    def chat(item):
        bot = Conversation(f"item/{item}")
        for prompt in (f"{item} one", f"{item} two"):
            bot.user(prompt)
            reply = bot.assistant()
        return reply

    print(*parallel(chat, "abc", batch=True), sep=", ")
"""
BATCH_SCRIPT_OUTPUT = "re a two, re b two, re c two\n"


@pytest.fixture
def batches(server):
    server.responder = lambda request: f"re {request.prompt}"
    return server.batches


def request_item_reply(item, **options):
    return start_conversation(str(item), f"item/{item}", **options).assistant()


def get_unbatched_prompts(server):
    """Return the prompts of the model requests that were sent outside a batch."""
    return [request.prompt for request in server.requests if request.api]
