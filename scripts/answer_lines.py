r"""Answer each line of standard input, in order, while more lines arrive.

printf 'What is the capital of Peru?\nAnd of Kenya?\n' | chatscript run scripts/answer_lines.py
"""

import sys

from chatscript import Broker, Conversation

host = Conversation("answer_lines", reasoning_effort="none", temperature=0, max_tokens=60)
host.system("Answer in one short sentence.")


def show(message, reply):
    print(f"{message.extra}. {reply}", flush=True)


with Broker(host, on_answer=show) as broker:
    for number, line in enumerate(sys.stdin, 1):
        if line.strip():
            broker.put(line.strip(), extra=number)
