"""Compiles each C++ library once, into a cache."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

NATIVE_DIRECTORY = Path(__file__).parent / "native"

# The environment variables from which CMake takes the compilers and their options.
BUILD_VARIABLES = "CXX", "CXXFLAGS", "CUDACXX", "CUDAFLAGS", "CUDAHOSTCXX", "CMAKE_BUILD_TYPE"


def get_cache_directory() -> Path:
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("MSGLA_CACHE") or cache_root / "msgla").expanduser().absolute()


def build_library(
    target: str,
    label: str,
    options: Mapping[str, str],
    config: str | None = None,
    project: Path = NATIVE_DIRECTORY,
) -> Path:
    """Returns the path of a target of the CMake `project`, which it compiles on a cache miss.

    `options` are CMake variables, and `config` is the text of a layer's config.json.
    """
    settings = [os.environ.get(name, "") for name in BUILD_VARIABLES]
    sources = hash_sources(project)
    key = repr((sources, _read_cpu_flags(), settings, sorted(options.items()), config))
    library = get_cache_directory() / f"{target}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.so"
    if library.exists():
        return library
    library.parent.mkdir(parents=True, exist_ok=True)
    # The lock only avoids duplicate work: the rename is atomic without it.
    with FileLock(library.with_suffix(".lock")):
        if not library.exists():
            _log(f"compiling {label}; this happens once")
            start = time.monotonic()
            # CMake would write the cache's path into its scripts, unescaped.
            with (
                tempfile.TemporaryDirectory(prefix="msgla-") as build_directory,
                tempfile.TemporaryDirectory(prefix="staging-", dir=library.parent) as staging,
            ):
                _run_cmake(project, Path(build_directory), options, config)
                copy = shutil.copy(Path(build_directory, f"lib{target}.so"), staging)
                Path(copy).replace(library)
            _log(f"compiled in {time.monotonic() - start:.0f} s, and cached as {library}")
    return library


def _run_cmake(
    project: Path, build_directory: Path, options: Mapping[str, str], config: str | None
) -> None:
    if config is not None:
        (build_directory / "config.json").write_text(config)
        options = {**options, "LAYER_CONFIG": str(build_directory / "config.json")}
    definitions = [f"-D{name}={value}" for name, value in options.items()]
    for arguments in (
        ["-S", str(project), "-B", str(build_directory), *definitions],
        ["--build", str(build_directory)],
    ):
        try:
            subprocess.check_output(["cmake", *arguments], stderr=subprocess.STDOUT, text=True)
        except FileNotFoundError:
            raise RuntimeError("msgla compiles with CMake, but cmake is not on the PATH") from None
        except subprocess.CalledProcessError as error:
            raise RuntimeError(f"msgla could not compile:\n{error.output}") from None


@functools.cache
def hash_sources(project: Path = NATIVE_DIRECTORY) -> str:
    walk = sorted(os.walk(project, followlinks=True))
    files = (Path(directory, name) for directory, _, names in walk for name in sorted(names))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def _read_cpu_flags() -> list[str]:
    """Part of the cache key: the code is built with -march=native, and the cache may be shared."""
    return re.findall(r"^(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.M)[:1]


def _log(line: str) -> None:
    print(f"msgla: {line}", file=sys.stderr, flush=True)
