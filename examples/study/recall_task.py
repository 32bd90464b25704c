"""Associative recall as text: a sequence such as `c4a7c4f1a7`, in which each letter has a digit.

A letter keeps its digit for a while and then draws a new one, so a model must recall the digit that
it last saw after that letter. The sequence has no start, and any window of it is a fair sample.
"""

import json
import random
import string
from pathlib import Path

KEYS = string.ascii_lowercase[:8]
# Some letters recur immediately, which gives an early training signal, and others after long gaps.
FREQUENCIES = [1 / rank for rank in range(1, len(KEYS) + 1)]
VALUES = string.digits
REDRAW_PROBABILITY = 0.1  # of a new digit, each time that a letter appears
CONTEXT = 128
TRAINING_PAIR_COUNT = 4_000_000
QUESTION_COUNT = 1000


def generate_text(rng: random.Random, pair_count: int) -> str:
    bindings = {key: key + rng.choice(VALUES) for key in KEYS}
    parts = []
    for key in rng.choices(KEYS, FREQUENCIES, k=pair_count):
        if rng.random() < REDRAW_PROBABILITY:
            bindings[key] = key + rng.choice(VALUES)
        parts.append(bindings[key])
    return "".join(parts)


def generate_question(rng: random.Random) -> dict[str, object]:
    """An item for `lm choice`. Its length varies, so that no scale's windows align with it."""
    context = generate_text(rng, CONTEXT // 2 - 1)[rng.randrange(8) :]
    latest = {key: context[index + 1] for index, key in enumerate(context) if key in KEYS}
    key = rng.choice(sorted(latest))
    return {"context": context + key, "choices": list(VALUES), "answer": VALUES.index(latest[key])}


def write_files(text: Path, questions: Path) -> None:
    rng = random.Random(0)
    questions.write_text(
        "".join(json.dumps(generate_question(rng)) + "\n" for _ in range(QUESTION_COUNT))
    )
    text.write_text(generate_text(rng, TRAINING_PAIR_COUNT))
