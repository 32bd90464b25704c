"""Builds a Stack and a test stream into int8 firmware for a Cortex-M7, and runs it under QEMU."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch
from msgla_torch import Stack
from streams import Stream
from torch import Tensor

PROJECT = Path(__file__).resolve().parent
TOOLCHAIN = PROJECT.parent / "embedded/board/cortex-m7.cmake"
QEMU = "qemu-system-arm -M mps2-an500 -display none -semihosting -icount shift=0 -kernel"


@dataclass(frozen=True)
class FirmwareReport:
    predictions: Tensor  # [recordings]
    flash_bytes: int  # without the test stream
    ram_bytes: int  # static data, and the stack's high-water mark
    mean_instructions: int  # per frame
    max_instructions: int  # the mean of the most expensive pooling phase


def build_firmware(stack: Stack, stream: Stream, directory: Path) -> Path:
    """Writes `directory`/model and the stream, builds in `directory`/build, and returns the ELF."""
    stack.save_pretrained(directory / "model", replace=True)
    _write_csv(directory / "frames.csv", stream.features)
    _write_csv(directory / "last_frames.csv", stream.last_frames[:, None])
    build = directory / "build"
    options = "-DCMAKE_BUILD_TYPE=Release", f"-DDIGITS_INPUTS={directory.resolve()}"
    run_tool("cmake", "-S", PROJECT, "-B", build, "--toolchain", TOOLCHAIN, *options)
    run_tool("cmake", "--build", build)
    return build / "firmware"


def run_firmware(program: Path) -> FirmwareReport:
    output = run_tool(*QEMU.split(), program)
    (digits,) = _find_fields(r"predictions: (\d+)", output)
    mean, maximum = _find_fields(r"mean (\d+),.* worst phase (\d+)", output)
    (stack_bytes,) = _find_fields(r"stack: (\d+)", output)

    sections = re.findall(r"^\.(\S+) +(\d+)", run_tool("arm-none-eabi-size", "-A", program), re.M)
    sizes = {name: int(size) for name, size in sections}
    symbols = run_tool("arm-none-eabi-nm", "--print-size", "--radix=d", program)
    stream_sizes = re.findall(r" (\d+) \w \S*test_(?:last_)?frames", symbols)
    flash_sections = "vectors", "text", "rodata", "ARM.exidx", "init_array", "data"
    return FirmwareReport(
        torch.tensor(list(map(int, digits))),
        sum(sizes.get(name, 0) for name in flash_sections) - sum(map(int, stream_sizes)),
        sizes.get("data", 0) + sizes["bss"] + int(stack_bytes),
        int(mean),
        int(maximum),
    )


def run_tool(*command: str | Path) -> str:
    """Returns the standard output and error."""
    try:
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    except FileNotFoundError:
        raise RuntimeError(f"{command[0]} is not on the PATH; see docs/firmware.md") from None
    except subprocess.CalledProcessError as error:
        raise RuntimeError(f"{command[0]} failed:\n{error.output}") from None


def _write_csv(path: Path, rows: Tensor) -> None:
    """A C++ initializer list. Each float32 is written exactly."""
    path.write_text("".join(f"{', '.join(map(str, row))},\n" for row in rows.tolist()))


def _find_fields(pattern: str, output: str) -> tuple[str, ...]:
    match = re.search(pattern, output)
    if match is None:
        raise RuntimeError(f"the firmware's output does not match {pattern!r}:\n{output}")
    return match.groups()
