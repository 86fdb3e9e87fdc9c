"""Seeded mutations of JSON data and text, for the fuzz tests."""

import copy
import sys

ESCAPE_SEQUENCES = "\x1b]0;title\x07\x9b2J"
INVALID_JSON_VALUES = [
    *(
        None,
        True,
        False,
        0,
        -1,
        2,
        1.5,
        10**30,
        1e308,
        "",
        "x",
        ESCAPE_SEQUENCES,
        "\ud800",
        "\0",
        "../up",
        "/",
        "#",
    ),
    *([], [None], [[]], ["x"], [{}], {}, {"x": 1}, {"type": "x"}, {"type": []}, {"name": []}, {"$ref": "#"}),
]
SYNTAX_FRAGMENTS = [
    *"\n\r\t \0\x1b\x85\u2028\ufeff\"'\\#:-|>&*!%?,[]{}é",
    "\r\n",
    ": ",
    "- ",
    "---\n",
    "1e999",
    "\\ud800",
]


def iterate_slots(data):
    """Yield (container, key) for every value nested in `data`."""
    for key in data.keys() if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from iterate_slots(data[key])


def mutate_json(rng, data, invalid_values=INVALID_JSON_VALUES, names=()):
    """Return a copy of `data` with up to three mutations.

    Each replaces, deletes, duplicates or copies a value, or adds one under a key from `names`.
    """
    data = copy.deepcopy(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        if not (slots := list(iterate_slots(data))):
            break
        (parent, key), (source, source_key) = rng.choices(slots, k=2)
        value = copy.deepcopy(rng.choice(invalid_values) if rng.random() < 0.75 else source[source_key])
        match rng.randrange(4):
            case 0:
                del parent[key]
            case 1 if isinstance(parent, list):
                parent.insert(rng.randrange(len(parent)), copy.deepcopy(parent[key]))
            case 1 | 2 if isinstance(parent, dict):
                parent[rng.choice([*names, str(source_key)])] = value
            case _:
                parent[key] = value
    return data


def mutate_text(rng, text, fragments=SYNTAX_FRAGMENTS):
    """Return `text` with up to three spans replaced by one of `fragments` or by another span."""
    for _ in range(rng.randint(1, 3)):
        start, source_start = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
        replacement = rng.choice([*fragments, "", text[source_start : source_start + 30]])
        text = text[:start] + replacement + text[start + rng.choice([0, 0, 1, 5, 30]) :]
    return text


def build_nested_arrays(depth):
    return "[" * depth + "]" * depth


def count_trace_events(function):
    """Return the number of trace events in `function()`, a cost measure independent of machine load."""
    count, previous_trace = 0, sys.gettrace()

    def count_event(frame, event, argument):
        nonlocal count
        count += 1
        return count_event

    sys.settrace(count_event)
    try:
        function()
    finally:
        sys.settrace(previous_trace)
    return count
