"""Cells in a real Jupyter kernel, which has an event loop running already."""

from support.notebook import start_kernel

FIRST_CELL = """
from chatscript import Conversation
bot = Conversation("bot")
bot.user("one")
print(bot.assistant())
"""
SECOND_CELL = """
bot.rewind(1)
bot.user("two")
print(await bot.assistant_async())
bot.user("three")
print("".join(bot.stream()))
"""


def test_cells_replay_when_run_again_and_in_a_clone(project, server):
    expected = ["reply 1 to one\n", "reply 2 to two\nreply 3 to three\n"]
    with start_kernel(project) as run_cell:
        assert [run_cell(FIRST_CELL), run_cell(SECOND_CELL)] == expected
        assert [run_cell(SECOND_CELL), run_cell(FIRST_CELL)] == expected[::-1]
    with start_kernel(project.clone()) as run_cell:
        assert [run_cell(FIRST_CELL), run_cell(SECOND_CELL)] == expected
    assert len(server.requests) == 3
