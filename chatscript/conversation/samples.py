"""Several independent replies to one history."""

from chatscript.conversation.turn import Turn
from chatscript.core.text import replace_surrogates
from chatscript.core.threadpool import map_in_threads
from chatscript.errors import check_whole_number


def generate_samples(turn: Turn, count: int) -> list[str]:
    """Return `count` replies. Each is keyed by its number, so raising `count` requests only the new ones."""
    check_whole_number("samples(n=)", count)
    turn.open_memory()
    samples = [turn.create_sample(number) for number in range(1, count + 1)]
    try:
        map_in_threads(Turn.generate_reply, samples)
    finally:
        for sample in samples:
            turn.record.entries += [
                entry._replace(aside=entry.aside or "sample") for entry in sample.record.entries
            ]
            turn.record.results += sample.record.results
    turn.samples = samples
    return [replace_surrogates(sample.record.entries[-1].message.content) for sample in samples]
