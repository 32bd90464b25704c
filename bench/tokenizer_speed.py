"""Times msgla's tokenizer and Python's tokenizers on one thread, and checks that the ids agree."""

import argparse
import ctypes
import json
import os
import platform
import statistics
import time
from ctypes import byref, c_char_p, c_size_t, c_void_p, py_object
from datetime import date
from pathlib import Path

import tokenizers
from report import Row, format_heading, format_row

DOCUMENT_COUNT = 9
METHOD = (
    f"Each text is cut into {DOCUMENT_COUNT} documents, which each side encodes once, in turn. "
    "Medians over the documents."
)


def measure_case(library: ctypes.CDLL, directory: Path, path: Path) -> Row:
    """No document repeats, since both sides cache words across calls."""
    ours = c_void_p(library.load_tokenizer(bytes(directory)))
    theirs = tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json")).compile()
    text = path.read_bytes().decode()
    length, token_count = len(text) // DOCUMENT_COUNT, c_size_t()
    rates, speedups = [], []
    for index in range(DOCUMENT_COUNT):
        document = text[index * length : (index + 1) * length]
        encoded = document.encode()
        ctypes.pythonapi.PyUnicode_AsUTF8(py_object(document))  # so that neither side converts it
        start = time.thread_time()
        ids = library.encode_text(ours, encoded, c_size_t(len(encoded)), byref(token_count))
        middle = time.thread_time()
        expected = theirs.encode(document)
        end = time.thread_time()
        if ids[: token_count.value] != list(expected.ids):
            raise SystemExit(f"{directory}: the ids differ in document {index} of {path}")
        rates.append(len(encoded) / (middle - start) / 1e6)
        speedups.append((end - middle) / (middle - start))
    kilobytes = path.stat().st_size // DOCUMENT_COUNT // 1000
    return {
        "case": f"{directory.name}, {path.stem}, {kilobytes} kB",
        "MB/s": round(statistics.median(rates), 1),
        "tokenizers speedup": round(statistics.median(speedups), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help="each with a tokenizer.json")
    parser.add_argument("--texts", type=Path, nargs="+", required=True, help="UTF-8 files")
    parser.add_argument("--library", required=True, help="the built libtokenizer_bridge")
    parser.add_argument("--output", type=Path, help="write a result file for report.py")
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    library = ctypes.CDLL(arguments.library)
    library.get_version.restype = library.get_compiler.restype = c_char_p
    library.load_tokenizer.restype = c_void_p
    library.encode_text.restype = ctypes.POINTER(ctypes.c_int32)

    columns, rows = ["case", "MB/s", "tokenizers speedup"], []
    print(format_heading(columns))
    for directory in arguments.directories:
        for path in arguments.texts:
            rows.append(measure_case(library, directory, path))
            print(format_row(columns, rows[-1]), flush=True)
    if arguments.output:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        names = (line.split(": ")[1] for line in lines if line.startswith("model name"))
        version = library.get_version().decode()
        context = {
            "date": date.today().isoformat(),
            "machine": f"{next(names, platform.machine())}, 1 thread",
            "compiler": library.get_compiler().decode(),
            "versions": f"msgla {version}, tokenizers {tokenizers.__version__}",
            "command": "bench/tokenizer_speed.py DIRECTORY... --texts FILE... --library FILE",
            "method": METHOD,
        }
        arguments.output.write_text(json.dumps({"context": context, "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
