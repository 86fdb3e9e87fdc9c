import os
from contextlib import suppress

import click

from chatscript.cli import options


@click.command("chat")
@options.reference_argument("thread", default="")
@click.option("--assistant", metavar="NAME", default="", help="Who answers, from assistants.yaml.")
@options.tools_option("More tools, for this chat only.")
@options.conversation_options
def command(thread: str, assistant: str, tools: list[str]) -> None:
    """Chat in a thread that is saved after every message.

    THREAD is opened or created; a script's conversation goes on in a fork. Type /help for the commands.
    Piped input is a message a line, and the replies go to standard output.
    """
    from chatscript.cli.chat import loops, menus
    from chatscript.cli.chat.screen import Screen
    from chatscript.cli.chat.session import ChatSession

    if tools:
        from chatscript.tools.catalog import get_tool

        for name in tools:
            get_tool(name)
    screen = Screen(shows_reasoning=True)
    chat = ChatSession(screen, is_interactive=screen.on_terminal and os.isatty(0), tools=tools)
    if not chat.is_interactive:
        chat.open_chat(thread, assistant)
        loops.run_piped_loop(chat)
        return
    with suppress(menus.Cancelled):
        if thread or assistant:
            chat.open_chat(thread, assistant)
        else:
            loops.open_from_menu(chat)
        loops.run_interactive_loop(chat)
