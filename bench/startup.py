"""Measures the time to first token and the peak memory of `lm generate`, for the 340M model."""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from baseline_model import LanguageModel, Shape
from baseline_torch import TorchBaseline
from lm_program import RUN_COUNT, save_model
from report import Row, format_heading, format_row

ROOT = Path(__file__).parents[1]
BUILD_DIRECTORY = ROOT / "build/bench-startup"
METHOD = (
    f"Medians of {RUN_COUNT} runs of `generate --max-tokens 1`, with the files in the page cache."
)
CASES = {  # the weight format in memory, and whether the directory is packed
    "packed int8": ("int8", True),
    "packed int4": ("int4", True),
    "BF16 checkpoint as bf16": ("bf16", False),
    "BF16 checkpoint as int8": ("int8", False),
    "BF16 checkpoint as int4": ("int4", False),
}


def build_lm(checkpoint: Path, weight_format: str) -> Path:
    """Builds the program itself, because the checks of `./run lm` would be timed with it."""
    target = f"lm_cpu_{weight_format}"
    options = ["-DMSGLA_BUILD_TESTS=OFF", f"-DMSGLA_LM_CONFIG={checkpoint}/config.json"]
    for arguments in (
        ["-S", str(ROOT), "-B", str(BUILD_DIRECTORY), "--preset", "cpu", *options],
        ["--build", str(BUILD_DIRECTORY), "--target", target],
    ):
        subprocess.run(["cmake", *arguments], stdout=sys.stderr, check=True)
    return BUILD_DIRECTORY / "examples/lm" / target


def time_first_token(program: Path, model: Path) -> tuple[float, float]:
    """Returns milliseconds and peak MB. GNU time keeps this process's memory out of the peak."""
    command = ["time", "--format=%M", str(program), str(model), "generate", "--prompt", "a"]
    command += ["--max-tokens", "1", "--threads", str(torch.get_num_threads())]
    start = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return (time.perf_counter() - start) * 1e3, int(process.stderr.split()[-1]) * 1024 / 1e6


def measure_startup(pattern: re.Pattern[str]) -> list[Row]:
    columns = ["case", "ms", "peak MB"]
    print(format_heading(columns))
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as name:
        checkpoint = Path(name)
        model = LanguageModel(TorchBaseline(), Shape(1024, (1, 2, 4))).bfloat16()
        save_model("1024:1,2,4", model.state_dict(), checkpoint)
        for label in filter(pattern.search, CASES):
            weight_format, is_packed = CASES[label]
            program = build_lm(checkpoint, weight_format)
            directory = checkpoint / weight_format if is_packed else checkpoint
            if is_packed:
                options = ["--weights", weight_format, "--out", str(directory)]
                subprocess.run([program, name, "quantize", *options], stdout=sys.stderr, check=True)
            runs = [time_first_token(program, directory) for _ in range(RUN_COUNT)]
            milliseconds, megabytes = map(statistics.median, zip(*runs, strict=True))
            rows.append({"case": label, "ms": round(milliseconds), "peak MB": round(megabytes)})
            print(format_row(columns, rows[-1]), flush=True)
    return rows
