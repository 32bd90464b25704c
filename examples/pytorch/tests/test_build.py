"""Compiling on first use."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Importing PyTorch would only slow this down.
LOAD_SCRIPT = """
import ctypes, importlib.util, runpy
directory = importlib.util.find_spec("msgla_torch").submodule_search_locations[0]
build_library = runpy.run_path(directory + "/build.py")["build_library"]
ctypes.CDLL(build_library("gla", "a test", {"KEY_DIM": "1", "VALUE_DIM": "1"})).get_kernels
"""


def load_library(cache: Path, **environment: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "MSGLA_CACHE": str(cache), **environment}
    return subprocess.run(
        [sys.executable, "-c", LOAD_SCRIPT], env=environment, capture_output=True, text=True
    )


def test_concurrent_processes_compile_once(tmp_path: Path) -> None:
    cache = tmp_path / 'a "cache"; ${b} #'
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(load_library, [cache] * 3))
    assert [run.returncode for run in runs] == [0, 0, 0]
    assert sum("msgla: compiling a test" in run.stderr for run in runs) == 1
    later = load_library(cache)
    assert (later.returncode, later.stderr) == (0, "")


def test_a_failure_names_its_cause_and_caches_nothing(tmp_path: Path) -> None:
    assert "no-such-compiler" in load_library(tmp_path, CXX="no-such-compiler").stderr
    assert "cmake is not on the PATH" in load_library(tmp_path, PATH=str(tmp_path)).stderr
    assert {file.suffix for file in tmp_path.iterdir()} <= {".lock"}
