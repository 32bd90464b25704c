"""Compares each measurement of `./run lm` with one made in NumPy. Other options go to `lm`."""

import argparse
import json
import math
import re
import string
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy_model import Array, Model

RUN = Path(__file__).parents[2] / "run"
TOLERANCE = 1e-4
LENGTH = 1000  # of the longer document, in tokens

Json = dict[str, Any]


class Trace(NamedTuple):
    """Each token's results, from the first window that contains it."""

    positions: Array
    lengths: Array  # of its document
    losses: Array  # NaN if it was first in the window
    routes: Array  # [layers, tokens, branches]
    log_gates: list[list[Array]]


def compute_trace(
    model: Model,
    documents: list[list[int]],
    window: int,
    stride: int,
    ablated_branch: int | None = None,
) -> Trace:
    rows, passes = [], []
    for tokens in documents:
        scored_count = 0
        for first in range(0, len(tokens), stride):
            inputs = tokens[first : first + window]
            if scored_count == len(tokens):
                break
            result = model.run(inputs, ablated_branch)
            losses = [math.nan, *-result.log_probabilities[range(len(inputs) - 1), inputs[1:]]]
            rows += [
                (first + i, len(tokens), losses[i])
                for i in range(scored_count - first, len(inputs))
            ]
            passes.append((result.routes, result.log_gates, scored_count - first))
            scored_count = first + len(inputs)
    positions, lengths, all_losses = np.array(rows).T
    routes = np.concatenate([values[:, skip:] for values, _, skip in passes], 1)
    gates = [
        [
            np.concatenate([values[i][b][skip:] for _, values, skip in passes])
            for b in range(branches)
        ]
        for i, branches in enumerate(map(len, passes[0][1]))
    ]
    return Trace(positions, lengths, all_losses, routes, gates)


def compute_score(trace: Trace, edges: list[int]) -> Json:
    def summarize_losses(losses: Array) -> Json:
        return {"mean_nll": np.nanmean(losses), "perplexity": np.exp(np.nanmean(losses))}

    bins = []
    for first, end in pairwise(edges):
        losses = trace.losses[(trace.positions >= first) & (trace.positions < end)]
        bins.append(
            {
                "first": first,
                "last": end - 1,
                "count": np.isfinite(losses).sum(),
                **summarize_losses(losses),
            }
        )
    routes = list(trace.routes.mean((0, 1)))
    return {
        "tokens": len(trace.losses),
        **summarize_losses(trace.losses),
        "mean_route": routes,
        "by_position": bins,
    }


def compute_routing(model: Model, documents: list[list[int]], window: int, stride: int) -> Json:
    trace = compute_trace(model, documents, window, stride)
    relative_position = trace.positions / trace.lengths
    tenths = {
        "first": relative_position < 0.1,
        "middle": (relative_position >= 0.45) & (relative_position < 0.55),
        "last": relative_position >= 0.9,
    }
    half_lives = [[math.log(0.5) / gates.mean(0) for gates in layer] for layer in trace.log_gates]

    def compute_quantile(values: list[Array], q: float = 0.5) -> float:
        return float(np.quantile(values, q, method="lower"))

    branches = [
        {
            "scale": scale,
            "route": trace.routes[..., b].mean(),
            **{name: trace.routes[:, inside, b].mean() for name, inside in tenths.items()},
            "spread": np.sqrt(trace.routes[..., b].var(1).mean()),
            "nll_without": np.nanmean(compute_trace(model, documents, window, stride, b).losses),
            "half_life": compute_quantile([layer[b] for layer in half_lives]),
            "half_life_p10": compute_quantile([layer[b] for layer in half_lives], 0.1),
            "half_life_p90": compute_quantile([layer[b] for layer in half_lives], 0.9),
        }
        for b, scale in enumerate(model.scales)
    ]
    layers = [
        {
            "layer": i,
            "scale": scale,
            "route": routes[:, b].mean(),
            "spread": routes[:, b].std(),
            "half_life": compute_quantile([half_lives[i][b]]),
        }
        for i, routes in enumerate(trace.routes)
        for b, scale in enumerate(model.scales)
    ]
    return {"mean_nll": np.nanmean(trace.losses), "branches": branches, "layers": layers}


def score_continuation(model: Model, context: str, continuation: str) -> tuple[Array, bool]:
    """Its tokens' log-probabilities, and whether each was the argmax."""
    tokens, start = model.encode(context + continuation), len(model.encode(context))
    rows = model.run(tokens).log_probabilities[start - 1 : -1]
    return rows[range(len(rows)), tokens[start:]], list(rows.argmax(1)) == tokens[start:]


def summarize_scores(name: str, scores: list[Any]) -> Json:
    error = np.std(scores, ddof=1) / math.sqrt(len(scores))
    return {"items": len(scores), name: np.mean(scores), "standard_error": error}


def compute_choice(model: Model, items: list[Json], per_token: bool) -> Json:
    each: list[Json] = []
    for item in items:
        context = item["context"]
        contexts = context if isinstance(context, list) else [context] * len(item["choices"])
        values = [
            score_continuation(model, *pair)[0]
            for pair in zip(contexts, item["choices"], strict=True)
        ]
        scores = [value.mean() if per_token else value.sum() for value in values]
        each.append({"answer": item["answer"], "picked": np.argmax(scores), "scores": scores})
    return {
        **summarize_scores("accuracy", [row["picked"] == row["answer"] for row in each]),
        "each": each,
    }


def compute_last_word(model: Model, items: list[Json]) -> Json:
    parts = [item["text"].rsplit(" ", 1) for item in items]
    results = [score_continuation(model, context, " " + word) for context, word in parts]
    return {
        **summarize_scores("accuracy", [greedy for _, greedy in results]),
        "perplexity": np.exp(-np.concatenate([values for values, _ in results]).mean()),
        "word_perplexity": np.exp(-np.mean([values.sum() for values, _ in results])),
        "each": [{"correct": greedy, "nll": -values.sum()} for values, greedy in results],
    }


def compute_f1(prediction: str, expected: str) -> float:
    def count_words(text: str) -> Counter[str]:
        plain = "".join(letter for letter in text.lower() if letter not in string.punctuation)
        return Counter(word for word in plain.split() if word not in ("a", "an", "the"))

    predicted_words, expected_words = count_words(prediction), count_words(expected)
    common = (predicted_words & expected_words).total()
    if common == 0:
        return float(predicted_words == expected_words)
    return 2 / (predicted_words.total() / common + expected_words.total() / common)


def compute_recall(model: Model, items: list[Json], count: int) -> Json:
    each: list[Json] = []
    for item in items:
        tokens = model.encode(item["context"])
        for _ in range(count):
            tokens.append(int(model.run(tokens).log_probabilities[-1].argmax()))
        prediction = model.decode(tokens[-count:]).split("\n")[0]
        each.append({"given": prediction, "f1": compute_f1(prediction, item["answer"])})
    return {**summarize_scores("f1", [row["f1"] for row in each]), "each": each}


def generate_cases(model: Model, text: str, directory: Path) -> Iterator[tuple[list[str], Json]]:
    """Arguments of `lm`, and fields that its result must have."""

    def write_items(name: str, items: list[Json]) -> str:
        (directory / name).write_text("".join(json.dumps(item) + "\n" for item in items))
        return str(directory / name)

    texts = [text[: 8 * LENGTH], text[-LENGTH // 3 :]]
    documents = [model.encode(page)[:LENGTH] for page in texts]
    file = write_items("documents", [{"page": page} for page in texts])
    source = [file, "--field", "page", "--max-tokens", str(LENGTH)]
    doubling = [*(2**i for i in range(LENGTH.bit_length())), LENGTH]
    yield (
        ["score", *source, "--by-position"],
        compute_score(compute_trace(model, documents, LENGTH, LENGTH), doubling),
    )
    for stride in (100, 256):
        windows = ["--window", "256", "--stride", str(stride), "--by-position", "--bin", "300"]
        expected = compute_score(
            compute_trace(model, documents, 256, stride), [1, 300, 600, 900, LENGTH]
        )
        yield ["score", *source, *windows], expected
    yield ["routing", *source], compute_routing(model, documents, LENGTH, LENGTH)
    yield ["routing", *source, "--window", "600"], compute_routing(model, documents, 600, 300)

    words = re.findall(r"[A-Za-z,.]+", text)

    def get_phrase(first: int, count: int) -> str:
        return " ".join(words[len(words) // 4 :][first : first + count])

    items: list[Json] = [
        {
            "context": get_phrase(7 * i, 12)
            if i % 4
            else [get_phrase(7 * i + j, 12 - j) for j in range(3)],
            "choices": [" " + get_phrase(7 * i + 12 + (j - i) % 3 * 5, 2 + j) for j in range(3)],
            "answer": i % 3,
        }
        for i in range(16)
    ]
    file = write_items("choice", items)
    yield ["choice", file, "--each"], compute_choice(model, items, False)
    yield ["choice", file, "--each", "--per-token"], compute_choice(model, items, True)
    items = [{"text": get_phrase(3 * i, 15)} for i in range(40)]
    yield ["last-word", write_items("last-word", items), "--each"], compute_last_word(model, items)
    items = [
        {"context": get_phrase(9 * i, 8), "answer": get_phrase(9 * i + 8, 30)} for i in range(6)
    ]
    yield (
        ["recall", write_items("recall", items), "--each", "--max-tokens", "16"],
        compute_recall(model, items, 16),
    )


def compute_errors(actual: Any, expected: Any, path: str = "") -> Iterator[tuple[float, str]]:
    """For each value of `expected`: the error, which is relative above 1, and its path."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            yield from compute_errors(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            yield from compute_errors(pair[0], pair[1], f"{path}[{i}]")
    elif isinstance(expected, str):
        yield float(actual != expected), path
    else:
        yield abs(actual - expected) / max(abs(expected), 1), path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a model, in BF16 or F32")
    parser.add_argument("text", type=Path, help="some thousand words of English")
    args, options = parser.parse_known_args()
    passed = True
    with tempfile.TemporaryDirectory() as directory:
        for command, expected in generate_cases(
            Model(args.directory), args.text.read_text(), Path(directory)
        ):
            output = subprocess.check_output(
                [RUN, "lm", args.directory, *command, "--json", *options]
            )
            found = list(compute_errors(json.loads(output), expected))
            passed &= all(error <= TOLERANCE for error, _ in found)
            error, path = max(found)
            print(
                f"{command[0]}: of {len(found)} values, {path} has the largest error: {error:.1e}"
            )
    sys.exit(0 if passed else f"an error is above {TOLERANCE}")


if __name__ == "__main__":
    main()
