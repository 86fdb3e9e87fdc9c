"""Write model conversations as plain Python. Reruns replay, and an edit pays only for what it changed."""

import gc

from chatscript.core import startup  # noqa: F401 (it records the working directory)

TYPE_CHECKING = False  # importing `typing` for this would cost more than the rest of this module
if TYPE_CHECKING:
    from chatscript.concurrency.broker import Broker as Broker
    from chatscript.concurrency.parallel import parallel as parallel
    from chatscript.conversation.conversation import Conversation as Conversation
    from chatscript.conversation.toolcalls.tool import tool as tool
    from chatscript.core.configuration import configure as configure
    from chatscript.core.messages import Message as Message
    from chatscript.core.messages import Reply as Reply
    from chatscript.core.messages import Usage as Usage
    from chatscript.endpoints import files as files
    from chatscript.endpoints.completion import complete as complete
    from chatscript.endpoints.embedding import embed as embed
    from chatscript.endpoints.images import image as image
    from chatscript.endpoints.moderation import moderate as moderate
    from chatscript.endpoints.once import once as once
    from chatscript.endpoints.outputs import output as output
    from chatscript.endpoints.speech import speak as speak
    from chatscript.endpoints.transcription import transcribe as transcribe
    from chatscript.errors import BudgetExceeded as BudgetExceeded
    from chatscript.errors import ChatscriptError as ChatscriptError
    from chatscript.errors import ConfigError as ConfigError
    from chatscript.errors import ItemsFailed as ItemsFailed
    from chatscript.errors import ModelError as ModelError
    from chatscript.errors import NotRecorded as NotRecorded
    from chatscript.errors import TooManySteps as TooManySteps
    from chatscript.memory.knowledge import Knowledge as Knowledge
    from chatscript.memory.recall import Recall as Recall
    from chatscript.memory.recent import Summary as Summary
    from chatscript.memory.recent import Window as Window
    from chatscript.tools.assistants.assistant import Assistant as Assistant
    from chatscript.voice.chat import VoiceChat as VoiceChat
    from chatscript.voice.speakable import speakable as speakable

# Each public name, and the module that is imported when it is first used.
_MODULE_BY_NAME = {
    "Assistant": "tools.assistants.assistant",
    "Broker": "concurrency.broker",
    "BudgetExceeded": "errors",
    "ChatscriptError": "errors",
    "ConfigError": "errors",
    "Conversation": "conversation.conversation",
    "ItemsFailed": "errors",
    "Knowledge": "memory.knowledge",
    "Message": "core.messages",
    "ModelError": "errors",
    "NotRecorded": "errors",
    "Recall": "memory.recall",
    "Reply": "core.messages",
    "Summary": "memory.recent",
    "TooManySteps": "errors",
    "Usage": "core.messages",
    "VoiceChat": "voice.chat",
    "Window": "memory.recent",
    "complete": "endpoints.completion",
    "configure": "core.configuration",
    "embed": "endpoints.embedding",
    "files": "endpoints",
    "image": "endpoints.images",
    "moderate": "endpoints.moderation",
    "once": "endpoints.once",
    "output": "endpoints.outputs",
    "parallel": "concurrency.parallel",
    "speak": "endpoints.speech",
    "speakable": "voice.speakable",
    "tool": "conversation.toolcalls.tool",
    "transcribe": "endpoints.transcription",
}
__all__ = list(_MODULE_BY_NAME)

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'chatscript' has no attribute {name!r}")
        was_gc_enabled = gc.isenabled()
        gc.disable()  # importing makes many objects and no garbage
        try:
            module = __import__(f"chatscript.{_MODULE_BY_NAME[name]}", fromlist=[name])
            globals()[name] = value = getattr(module, name)
        finally:
            if was_gc_enabled:
                gc.enable()
        return value


def __dir__() -> list[str]:
    return list(_MODULE_BY_NAME)
