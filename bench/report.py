"""Generates the tables of docs/performance.md and README.md, and the chart, from bench/results.

A result file is JSON with a "context" and "rows", from `./run compare --output`, or the output of
`./run bench --backend cuda --benchmark_out=FILE`. In a page, the text between the lines
`<!-- results: GLOB -->` and `<!-- end -->` is generated from the files that match.
"""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any, TypeAlias

Row: TypeAlias = dict[str, Any]

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "docs/performance.md", ROOT / "README.md"
CHART = ROOT / "docs/plots/speed.png"
CHART_CASES = r"(operator\S*/128x256|\S+/1024:1,2,4) (8x2048|1x32768|batch \d+ vs.*)|train.*2048"
HEADLINES = {
    ("cuda_workloads_8x2048.json", "operator/128x256 8x2048"): "GLA operator, 8×2048 tokens",
    ("cuda_workloads_8x2048.json", "layer/1024:1,2,4 8x2048"): "Layer of width 1024, 8×2048",
    (
        "cuda_workloads_8x2048.json",
        "layer+backward/1024:1,2,4 8x2048",
    ): "The same, with backward pass",
    ("cuda_workloads_8x2048.json", "prefill/1024:1,2,4 8x2048"): "340M prefill, 8×2048",
    ("cuda_workloads_8x2048.json", "prefill/1024:1,2,4/fp8 8x2048"): "The same, in fp8",
    ("cuda_workloads_train.json", "train/1024:1,2,4 32x2048"): "340M training step, 32×2048",
    ("cuda_workloads.json", "decode/1024:1,2,4 batch 1 vs plain GLA"): "340M decode step",
    ("cpu_workloads_1.json", "operator/128x256 1x2048"): "GLA operator, 2048 tokens",
    ("cpu_workloads_1.json", "prefill/1024:1,2,4/int8 1x256"): "340M prefill, 256 tokens, int8",
    ("cpu_workloads_1.json", "decode/1024:1,2,4/int8 batch 1"): "340M decode step, int8",
}


def read_results(name: str) -> tuple[dict[str, str], list[Row]]:
    results = json.loads((ROOT / "bench/results" / name).read_text(encoding="utf-8"))
    rows = results.get("rows") or [
        {
            "case": re.sub(r"/(\d+)/(\d+)/real_time", r" \1x\2", run["name"]),
            "ms": run["real_time"] / 1e3,  # bench_cuda reports microseconds
        }
        for run in results["benchmarks"]
        if not run.get("error_occurred")
    ]
    return results["context"], rows


def format_cell(column: str, value: float | str) -> str:
    if isinstance(value, str):
        return value
    if column == "roofline":
        return f"{value:.0%}"
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}" + "×" * column.endswith("speedup")


def format_heading(columns: list[str]) -> str:
    titles = (
        column[0].upper() + column[1:] if column in ("case", "roofline") else column
        for column in columns
    )
    return f"| {' | '.join(titles)} |\n{'|---' * len(columns)}|"


def format_row(columns: list[str], row: Row) -> str:
    return f"| {' | '.join(format_cell(column, row.get(column, '')) for column in columns)} |"


def format_results(name: str) -> str:
    """The baselines' times and the relative errors stay in the file."""
    context, rows = read_results(name)
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = [key for key in keys if not key.endswith((" ms", "relative error"))]
    caption = "{machine}. {compiler}, {versions}.\n`{command}`: {method}\n".format_map(context)
    return "\n".join(
        [caption, format_heading(columns), *(format_row(columns, row) for row in rows)]
    )


def format_headlines(names: list[str]) -> str:
    columns = ["Workload", "Machine", "ms", "Speedup in the same run"]
    lines = [format_heading(columns)]
    for (name, case), title in HEADLINES.items():
        context, rows = read_results(name) if name in names else ({}, [])
        for row in (row for row in rows if row["case"] == case):
            speedups = [
                f"{format_cell(key, value)} {key.removesuffix(' speedup')}"
                for key, value in row.items()
                if key.endswith("speedup")
            ]
            cells = title, context["machine"].split(";")[0], row["ms"], ", ".join(speedups)
            lines.append(format_row(columns, dict(zip(columns, cells, strict=True))))
    return "\n".join(lines)


def generate_page(page: Path) -> str:
    def generate_section(match: re.Match[str]) -> str:
        names = sorted(path.name for path in (ROOT / "bench/results").glob(match[1]))
        tables = (
            [format_headlines(names)] if page.name == "README.md" else map(format_results, names)
        )
        return "\n\n".join([f"<!-- results: {match[1]} -->", *tables, "<!-- end -->"])

    text = page.read_text(encoding="utf-8")
    return re.sub(r"<!-- results: (\S+) -->.*?<!-- end -->", generate_section, text, flags=re.S)


def collect_chart_speedups() -> dict[str, float]:
    """By a label that names the workload, the batch and the GPU."""
    speedups = {}
    for name in "cuda_workloads_8x2048.json", "cuda_workloads_train.json", "cuda_workloads.json":
        context, rows = read_results(name)
        gpu = context["machine"].replace(",", " ").split()[1]
        for row in (row for row in rows if re.fullmatch(CHART_CASES, row["case"])):
            label = re.sub(r"/\S+", ",", row["case"])
            speedups[f"{label}, {gpu}"] = row["FLA speedup"]
    return speedups


def draw_chart(speedups: dict[str, float], description: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 4.2), layout="constrained")
    axes = figure.add_subplot(title="Shapes of the 340M model, in bf16")
    axes.set_xlabel("Speedup over flash-linear-attention (sequences × tokens)")
    axes.bar_label(axes.barh(list(speedups), list(speedups.values())), fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(CHART, dpi=110, metadata={"Description": description})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if a file is out of date")
    arguments = parser.parse_args()
    speedups = collect_chart_speedups()
    description = json.dumps(speedups)  # stored in the PNG, for --check
    texts = {page: generate_page(page) for page in PAGES}
    if arguments.check:
        stale = [page for page, text in texts.items() if page.read_text(encoding="utf-8") != text]
        stale += [] if description.encode() in CHART.read_bytes() else [CHART]
        for path in stale:
            print(f"{path} is out of date: run bench/report.py", file=sys.stderr)
        return 1 if stale else 0
    for page, text in texts.items():
        page.write_text(text, encoding="utf-8")
    draw_chart(speedups, description)
    return 0


if __name__ == "__main__":
    sys.exit(main())
