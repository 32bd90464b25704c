"""Prints the study.json that `./run study` wrote as a Markdown table."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

LABELS = {
    "gla": "Plain GLA",
    "heads-1,2,1": "1,2,4 with heads 1,2,1",
    "heads-1,1,2": "1,2,4 with heads 1,1,2",
    "last-token": "1,2,4 with last-token pooling",
    "mean-fusion": "1,2,4 with mean fusion",
}


def format_cell(values: list[float], digits: int) -> str:
    spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{spread}"


def format_row(variant: str, runs: list[dict[str, Any]]) -> list[str]:
    return [
        LABELS.get(variant, variant),
        str(len(runs)),
        format_cell([run["valid_nll"] for run in runs], 4),
        format_cell([100 * run["recall_accuracy"] for run in runs], 1),
        format_cell([run["carried_nll"] for run in runs], 4),
        format_cell([run["carried_nll"] - run["windows_nll"] for run in runs], 4),
    ]


def format_caption(settings: dict[str, Any]) -> str:
    return (
        "Each model took {steps:,} steps at a peak rate of {lr:g}, with `--backend {backend}`.\n"
        "A step has {batch} windows of {context} bytes of text,"
        " or {recall_batch} of {recall_context} bytes of the recall task.\n"
        "Losses are in nats per byte, and ± is the standard deviation over the seeds.\n"
        "The last two columns are for the first {long:,} held-out bytes,"
        " and windows of {context} that overlap by half."
    ).format(**settings)


def format_table(results: dict[str, Any]) -> str:
    groups: dict[str, list[dict[str, Any]]] = {}
    for run in results["runs"]:
        groups.setdefault(run["variant"], []).append(run)
    header = ["Variant", "Seeds", "Held-out loss", "Recall, %", "Carried", "Carried minus windows"]
    rows = [header, ["---"] * len(header), *(format_row(*group) for group in groups.items())]
    lines = ["| " + " | ".join(cells) + " |" for cells in rows]
    return "\n".join([*lines, "", format_caption(results["settings"])])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    print(format_table(json.loads(parser.parse_args().file.read_text())))
