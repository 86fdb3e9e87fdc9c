"""OpenAI's API, which many other servers implement too. Only this package imports `openai`."""

from chatscript.providers.shadowing import prevent_script_shadowing

prevent_script_shadowing()
