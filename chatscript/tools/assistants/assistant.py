"""A named set of instructions and settings that a conversation can use."""

from typing import Unpack

from chatscript.conversation.options import Options, validate_options
from chatscript.core.templates import render_template
from chatscript.errors import ConfigError


class Assistant:
    """Instructions and settings. `options` are those of a `Conversation`: model, tools, memory and so on."""

    def __init__(self, name: str, system: str = "", **options: Unpack[Options]) -> None:
        system = render_template(system)
        if not isinstance(name, str) or not name or not isinstance(system, str):
            raise ConfigError("Assistant() takes a name, and its instructions as text: system='...'.")
        self.name = name
        self.system = system
        self.options = options
        # The instructions are a setting and not a message, so that the next assistant's replace them.
        self.layer = validate_options(options, "Assistant()") | {
            "assistant": name,
            "instructions": system or None,
        }

    @staticmethod
    def load(name: str) -> Assistant:
        """Return the assistant `name` from `assistants.yaml`."""
        from chatscript.tools.assistants.assistants_file import load_assistant

        return load_assistant(name)

    def __repr__(self) -> str:
        return f"<Assistant {self.name!r}>"
