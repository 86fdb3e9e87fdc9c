"""An agent that checks a configuration file, corrects it, and checks it again.

    chatscript run scripts/fix_config.py --model local:1.7B

On a rerun the tools edit the file again and the model replays, so there is no request.
"""

import json

from chatscript import Conversation, configure, output

configure(run_tools=True)  # otherwise --offline replays the tools, and the file is not edited

# Every run starts from the same file, so the tools return the same results.
config_path = output("server.json")
config_path.write_text('{"host": "localhost", "port": 80}\n', encoding="utf-8")


def set_port(port: int) -> str:
    """Write a new port to the configuration file."""
    config = json.loads(config_path.read_text(encoding="utf-8")) | {"port": port}
    config_path.write_text(json.dumps(config) + "\n", encoding="utf-8")
    return f"The port is now {port}."


def check_config() -> str:
    """Check the configuration file for errors."""
    port = json.loads(config_path.read_text(encoding="utf-8"))["port"]
    return "The check passed." if port == 8080 else f"The check failed: the port is {port}, and must be 8080."


agent = Conversation("fix_config", tools=[check_config, set_port], temperature=0, max_tokens=100, max_steps=5)
for prompt in [
    "Check the configuration file.",
    "Set the correct port.",
    "Check it again.",
]:
    agent.user(prompt)
    agent.assistant()
print(config_path.read_text(encoding="utf-8"), end="")
