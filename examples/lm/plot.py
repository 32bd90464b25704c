"""Draws what lm measured: perplexity by position, routing, or training logs."""

import argparse
import csv
import json
import sys
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

Rows = list[dict[str, Any]]


def read_table(path: Path, key: str, command: str) -> Rows:
    try:
        return json.loads(path.read_bytes())[key]
    except (ValueError, KeyError, TypeError):
        sys.exit(f"plot: {path}: is not the output of `{command} --json`")


def get_column(rows: Rows, key: str) -> list[float]:
    """JSON's null and CSV's empty cell leave a gap."""
    return [float("nan" if row[key] in (None, "") else row[key]) for row in rows]


def draw_position(figure: Figure, files: dict[str, Path]) -> None:
    axes = figure.add_subplot(xlabel="Position, in tokens", ylabel="Perplexity")
    for (label, path), style in zip(files.items(), cycle(["-", "--", ":"])):
        rows = read_table(path, "by_position", "score --by-position")
        edges = [*get_column(rows, "first"), rows[-1]["last"] + 1]
        axes.stairs(
            get_column(rows, "perplexity"), edges, baseline=None, label=label, lw=2, ls=style
        )
        if edges[:4] == [1, 2, 4, 8]:
            axes.set_xscale("log", base=2)
    axes.legend()


def draw_routing(figure: Figure, files: dict[str, Path]) -> None:
    panels = figure.subplots(len(files), 3, squeeze=False)
    figure.set_size_inches(11, 3.4 * len(files))
    for (label, path), (weights, half_lives, losses) in zip(files.items(), panels, strict=True):
        layers = read_table(path, "layers", "routing")
        branches = read_table(path, "branches", "routing")
        baseline_loss = json.loads(path.read_bytes())["mean_nll"]
        for b, branch in enumerate(branches):
            rows = layers[b :: len(branches)]
            depth = get_column(rows, "layer")
            positions = [layer + 0.06 * (b - (len(branches) - 1) / 2) for layer in depth]
            name = f"Scale {branch['scale']}"
            spread = get_column(rows, "spread")
            weights.errorbar(positions, get_column(rows, "route"), spread, marker="o", label=name)
            half_lives.plot(depth, get_column(rows, "half_life"), marker="o")
            losses.bar(str(branch["scale"]), branch["nll_without"] - baseline_loss)
        weights.set(xlabel="Layer", ylabel="Router weight ± its spread over tokens", ylim=(0, 1))
        half_lives.set(
            xlabel="Layer", ylabel="Median half-life, in tokens", yscale="log", title=label
        )
        losses.set(xlabel="Scale that is switched off", ylabel="Added loss, in nats")
        for axes in (weights, half_lives):
            axes.locator_params(axis="x", integer=True)
        weights.legend()


def draw_training(figure: Figure, files: dict[str, Path]) -> None:
    losses, norms = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    for label, path in files.items():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            rows = list(csv.DictReader(file))
        try:
            steps, loss, valid, norm = (
                get_column(rows, key) for key in ("step", "loss", "valid_loss", "gradient_norm")
            )
        except (ValueError, KeyError):
            sys.exit(f"plot: {path}: is not a log.csv of `train`")
        (line,) = losses.plot(steps, loss, label=label, linewidth=0.8)
        losses.plot(steps, valid, "o", color=line.get_color(), markeredgecolor="black")
        norms.plot(steps, norm, linewidth=0.8)
    losses.set(ylabel="Loss, in nats; dots are held out")
    norms.set(xlabel="Step", ylabel="Gradient norm", yscale="log")
    losses.legend()


KINDS: dict[str, Callable[[Figure, dict[str, Path]], None]] = {
    "position": draw_position,
    "routing": draw_routing,
    "training": draw_training,
}


def main() -> None:
    parser = argparse.ArgumentParser("./run plot", usage=argparse.SUPPRESS, description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("files", type=Path, nargs="+", help="JSON, or log.csv for training")
    parser.add_argument("--labels", nargs="+", help="one for each file; by default its path")
    parser.add_argument("--out", type=Path, required=True, help="a .png, .svg or .pdf file")
    args = parser.parse_args()
    labels = args.labels or [str(path) for path in args.files]
    if not len(labels) == len(set(labels)) == len(args.files):
        parser.error("each file needs a distinct label")

    labels = [label.replace("$", r"\$") for label in labels]  # or they would be read as math
    mpl.rcParams.update({"axes.grid": True, "grid.alpha": 0.3, "axes.axisbelow": True})
    figure = Figure((7, 4), layout="constrained")
    try:
        KINDS[args.kind](figure, dict(zip(labels, args.files, strict=True)))
        figure.savefig(args.out)
    except (OSError, ValueError) as error:
        sys.exit(f"plot: {error}")


if __name__ == "__main__":
    main()
