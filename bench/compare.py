"""Times msgla and its baselines on the same inputs in one run, and checks that outputs agree."""

import argparse
import ctypes
import json
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import date
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import baseline_model
import native_baselines
import startup
import torch
from baseline_model import Baseline
from baseline_torch import TorchBaseline
from comparison import DIRECT, Comparison, Measurement, compute_expected
from devices import ROUND_COUNT, CudaDevice, Device
from inference_cases import Case
from lm_program import RUN_COUNT
from report import Row, format_heading, format_row
from suites import CASES, LM_CASES, PYTORCH_CASES, SHAPE_CASES, prepare_case

# Relative L2 error. In bf16 both sides round, and a model does so in each of its 24 blocks.
TOLERANCES = {"cpu": 1e-4, "cuda": 2e-2}
MODEL_TOLERANCE_FACTOR = 3
FP8_TOLERANCE_FACTOR = 16  # e4m3 has four bits fewer than bf16
WORKLOAD_METHOD = f"Medians of {ROUND_COUNT} interleaved rounds."
LM_METHOD = f"Medians of {RUN_COUNT} runs, by the clock of lm."


def precompile_partition(cases: list[Case], partition_count: int, partition: int) -> None:
    """Fills the compilers' caches with one partition of the autotuning configs and of `cases`."""
    from baseline_fla import FlaBaseline

    device, baseline = CudaDevice(), FlaBaseline(partition, partition_count)
    baseline_model.BLOCK_COUNT = 1  # more would only take memory
    shortened = list({case.workload: replace(case, lengths=(2048,)) for case in cases}.values())
    # From different first cases, the processes find each other's kernels in the cache.
    first = len(shortened) * partition // partition_count
    stances = {
        "force_eager": shortened[first:] + shortened[:first],
        "default": cases[partition::partition_count],
    }
    for stance, stance_cases in stances.items():
        for case in stance_cases:
            with torch.no_grad(), torch.compiler.set_stance(stance):
                compute_expected(prepare_case(case, baseline, device), baseline)
            torch.cuda.empty_cache()


def make_row(case: Case, measurement: Measurement) -> Row:
    seconds = measurement.seconds["msgla"]
    numbers = {"ms": seconds * 1e3}
    for name, other_seconds in measurement.seconds.items():
        if name == DIRECT:
            numbers["time / direct"] = seconds / other_seconds
        elif name != "msgla":
            numbers[f"{name} ms"] = other_seconds * 1e3
            numbers[f"{name} speedup"] = other_seconds / seconds
    numbers["roofline"] = measurement.roofline_seconds / seconds
    if measurement.relative_error is not None:
        numbers["relative error"] = measurement.relative_error
    return {"case": case.label} | {key: float(f"{value:.4g}") for key, value in numbers.items()}


def compare_cases(comparison: Comparison, cases: list[Case]) -> Iterator[Row]:
    """Prints each row as it is measured, and yields it unless the case's outputs differ."""
    names = [comparison.baseline.name, *(other.name for other in comparison.native_baselines)]
    columns = ["case", "ms", *(f"{name} {unit}" for name in names for unit in ("ms", "speedup"))]
    columns += ["time / direct", "roofline", "relative error"]
    print(format_heading(columns))
    for case in cases:
        with torch.no_grad():
            measurement = comparison.measure(case)
        row = make_row(case, measurement)
        print(format_row(columns, row), flush=True)
        factor = MODEL_TOLERANCE_FACTOR if case.kind in ("prefill", "train") else 1
        factor *= FP8_TOLERANCE_FACTOR if case.weight_format == "fp8" else 1
        error = measurement.relative_error
        if error is None or error <= factor * TOLERANCES[comparison.device.name]:
            yield row
        else:
            print(f"the outputs differ: {case.label}", file=sys.stderr)


def compile_pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text} is not a regular expression: {error}") from error


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./run compare", usage=argparse.SUPPRESS, description=__doc__)
    parser.add_argument("--library", required=True, help="the built libbridge_cpu or _cuda")
    parser.add_argument(
        "--filter", type=compile_pattern, default="", help="a regular expression over case labels"
    )
    suite = parser.add_mutually_exclusive_group()
    suite.add_argument("--pytorch", action="store_true", help="time the PyTorch package instead")
    suite.add_argument("--lm", action="store_true", help="time the lm program instead")
    suite.add_argument("--shapes", action="store_true", help="time other shapes, on CUDA")
    suite.add_argument("--startup", action="store_true", help="time the start of lm on the CPU")
    parser.add_argument("--threads", type=int, default=1, help="for all sides, on the CPU")
    parser.add_argument("--ggml", type=Path, help="the prefix under which ggml is installed")
    parser.add_argument(
        "--compilers",
        type=int,
        default=0,
        help="on CUDA, first compile the baseline's kernels in this many processes",
    )
    parser.add_argument("--output", type=Path, help="write a result file for report.py")
    arguments = parser.parse_args()
    arguments.backend = "cuda" if arguments.library.endswith("cuda.so") else "cpu"
    if arguments.startup and arguments.backend != "cpu":
        parser.error("--startup requires --backend cpu")
    if arguments.shapes and arguments.backend != "cuda":
        parser.error("--shapes requires --backend cuda")
    if arguments.output and not arguments.output.parent.is_dir():
        parser.error(f"--output: {arguments.output.parent} is not a directory")
    return arguments


def format_command(arguments: argparse.Namespace) -> str:
    """The options that determine the results, without local paths."""
    options = ["--backend", "cuda"] if arguments.backend == "cuda" else []
    options += ["--threads", str(arguments.threads)] if arguments.threads > 1 else []
    suites = "pytorch", "lm", "shapes", "startup"
    options += [f"--{suite}" for suite in suites if vars(arguments)[suite]]
    options += ["--ggml", "PREFIX"] if arguments.ggml else []
    options += ["--filter", arguments.filter.pattern] if arguments.filter.pattern else []
    return shlex.join(["./run", "compare", *options])


def make_comparison(arguments: argparse.Namespace, cases: list[Case]) -> Comparison:
    device: Device
    baseline: Baseline
    others = []
    if arguments.backend == "cuda":
        if process_count := arguments.compilers:
            precompile = partial(precompile_partition, cases, process_count)
            with ProcessPoolExecutor(process_count, get_context("spawn")) as pool:
                list(pool.map(precompile, range(process_count)))
        from baseline_fla import FlaBaseline

        device, baseline = CudaDevice(), FlaBaseline()
    else:
        torch.set_num_threads(arguments.threads)
        device, baseline = Device(), TorchBaseline()
        if not (arguments.pytorch or arguments.lm or arguments.startup):
            others = native_baselines.load_installed(arguments.ggml)
    library = ctypes.CDLL(arguments.library)
    library.get_version.restype = library.get_compiler.restype = ctypes.c_char_p
    return Comparison(library, device, device.measure_roofline(library), baseline, others)


def main() -> int:
    arguments = parse_arguments()
    suite = PYTORCH_CASES if arguments.pytorch else LM_CASES if arguments.lm else CASES
    suite = SHAPE_CASES if arguments.shapes else suite
    cases = [case for case in suite[arguments.backend] if arguments.filter.search(case.label)]
    comparison = make_comparison(arguments, cases)
    machine = f"{comparison.device.describe()}; roofline {comparison.roofline.description}"
    print(machine, end="\n\n")
    versions = [f"msgla {comparison.library.get_version().decode()}"]
    measured_rows: Iterable[Row]
    if arguments.startup:
        measured_rows, method = startup.measure_startup(arguments.filter), startup.METHOD
    else:
        measured_rows = compare_cases(comparison, cases)
        method = LM_METHOD if arguments.lm else WORKLOAD_METHOD
        versions.append(f"{comparison.baseline.name} {comparison.baseline.version}")
        versions += [f"{other.name} {other.version}" for other in comparison.native_baselines]
    context = {
        "date": date.today().isoformat(),
        "machine": machine,
        "compiler": comparison.library.get_compiler().decode(),
        "versions": ", ".join(versions),
        "command": format_command(arguments),
        "method": method,
    }
    rows = []
    for row in measured_rows:
        rows.append(row)
        if arguments.output:  # after each row, so that an interrupted run keeps its results
            text = json.dumps({"context": context, "rows": rows}, indent=1)
            arguments.output.write_text(text + "\n")
    return 0 if arguments.startup or len(rows) == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
