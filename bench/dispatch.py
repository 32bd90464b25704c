"""Times examples/plugin with msgla_dispatch and with -march=native, and prints a result file."""

import argparse
import ctypes
import json
import re
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
TARGETS = "completer", "completer_native"
ROUND_COUNT = 300
# The prompt, and the number of bytes to generate.
CASES = {"prefill, 128 bytes": (b"It was a night. " * 8, 0), "decode, 32 bytes": (b"I", 32)}


class Completer:
    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path))
        self.library.completer_create.restype = ctypes.c_void_p
        self.library.completer_continue.restype = ctypes.c_char_p
        self.library.completer_get_instruction_set.restype = ctypes.c_char_p

    def time_call(self, prompt: bytes, size: int) -> float:
        """In milliseconds of CPU time. Each call has a new state."""
        handle = ctypes.c_void_p(self.library.completer_create())
        text = ctypes.create_string_buffer(size)
        start = time.thread_time()
        error = self.library.completer_continue(handle, prompt, text, size)
        seconds = time.thread_time() - start
        if error:
            raise RuntimeError(error.decode())
        self.library.completer_destroy(handle)
        return 1e3 * seconds


def build_libraries(directory: Path) -> None:
    def run_cmake(*arguments: str | Path) -> None:
        subprocess.run(["cmake", *arguments], stdout=sys.stderr, check=True)

    run_cmake("-S", ROOT / "examples/plugin", "-B", directory, "-DCMAKE_BUILD_TYPE=Release")
    run_cmake("--build", directory, "--target", *TARGETS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-directory", type=Path, default=ROOT / "build/plugin")
    directory = parser.parse_args().build_directory.resolve()
    build_libraries(directory)
    dispatched, native = (Completer(directory / f"lib{target}.so") for target in TARGETS)

    rows = []
    for case, arguments in CASES.items():
        times = [
            (dispatched.time_call(*arguments), native.time_call(*arguments))
            for _ in range(ROUND_COUNT)
        ]
        ms, native_ms = map(min, zip(*times, strict=True))
        rows.append(
            {"case": case, "ms": ms, "native ms": native_ms, "native speedup": native_ms / ms}
        )

    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    variant = dispatched.library.completer_get_instruction_set().decode()
    version = subprocess.check_output(["c++", "-dumpfullversion"], text=True).strip()
    context = {
        "machine": f"{cpu}, {variant}",
        "compiler": f"GCC {version} at -O3",
        "versions": "msgla 0.2.0",
        "command": "python3 bench/dispatch.py",
        "method": f"the demo model in int8; the best of {ROUND_COUNT} interleaved calls.",
    }
    print(json.dumps({"context": context, "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
