"""Repeats the paper's comparison at small scale, and varies one choice at a time."""

import argparse
import csv
import fcntl
import hashlib
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import recall_task
from study_table import format_table

ROOT = Path(__file__).parents[2]
# A model of bytes, with scales 1, 2, 4 and 2, 1, 1 heads.
BASE_CONFIG = ROOT / "examples/lm/demo-model/config.json"
VARIANTS: dict[str, dict[str, object]] = {
    "gla": {"model_type": "gla", "scales": None, "scale_num_heads": None},
    "1,2": {"scales": [1, 2], "scale_num_heads": [2, 2]},
    "1,4": {"scales": [1, 4], "scale_num_heads": [2, 2]},
    "2,4": {"scales": [2, 4], "scale_num_heads": [2, 2]},
    "1,2,4": {},
    "1,2,4,8": {"scales": [1, 2, 4, 8], "scale_num_heads": [1, 1, 1, 1]},
    "heads-1,2,1": {"scale_num_heads": [1, 2, 1]},
    "heads-1,1,2": {"scale_num_heads": [1, 1, 2]},
    "last-token": {"pool_mode": "last"},
    "mean-fusion": {"fuse_mode": "mean"},
}
LONG_TOKEN_COUNT = 32768  # tokens that are scored both with a carried state and in windows
SETTINGS = ("text", "valid", "backend", "steps", "batch", "context", "recall_batch", "lr")


def compute_checksum(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def lock_directory(directory: Path) -> None:
    """Creates the directory, and locks it until the process ends."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        fcntl.flock(os.open(directory, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit(f"study: {directory} is in use by another study")


class Study:
    """Keeps `study.json` up to date, so that a second call does only the runs that are missing."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.path: Path = args.out / "study.json"
        self.lock = threading.Lock()
        self.stopping = threading.Event()
        settings = {name: getattr(args, name) for name in SETTINGS}
        settings |= {"recall_context": recall_task.CONTEXT, "long": LONG_TOKEN_COUNT}
        self.results: dict[str, Any] = {"settings": settings, "runs": []}
        lock_directory(args.out)
        if self.path.exists():
            self.results = json.loads(self.path.read_text())
            for name, value in settings.items():
                if (earlier := self.results["settings"][name]) != value:
                    sys.exit(f"study: {self.path} was made with {name} {earlier}, not {value}")
        elif any(args.out.iterdir()):
            sys.exit(f"study: {args.out} is not empty, and holds no study")
        checksums = self.results.setdefault("checksums", {})
        for name in ("text", "valid"):
            checksum = compute_checksum(settings[name])
            if checksums.setdefault(name, checksum) != checksum:
                sys.exit(f"study: {settings[name]} has changed since {self.path} was made")
        self.save()
        self.recall_text = args.out / "recall.txt"
        self.recall_questions = args.out / "recall.jsonl"
        recall_task.write_files(self.recall_text, self.recall_questions)

    def save(self) -> None:
        order = list(VARIANTS)
        self.results["runs"].sort(key=lambda run: (order.index(run["variant"]), run["seed"]))
        temporary_path = self.path.with_suffix(".partial")
        with temporary_path.open("w") as file:
            print(json.dumps(self.results, indent=1), file=file, flush=True)
            os.fsync(file.fileno())
        temporary_path.replace(self.path)

    def run_lm(self, directory: Path, *arguments: object) -> str:
        if self.stopping.is_set():
            raise InterruptedError
        options = ["--backend", self.args.backend, "--threads", self.args.threads]
        command = [str(part) for part in (ROOT / "run", "lm", directory, *arguments, *options)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def train(self, config_directory: Path, task: str, seed: int, *arguments: object) -> Path:
        """Resumes a run that was stopped; one that had finished takes no further step."""
        output_directory = config_directory.parent / f"{task}-{seed}"
        mode = "--resume" if (output_directory / "training.safetensors").exists() else "--overwrite"
        recipe = ["--steps", self.args.steps, "--lr", self.args.lr, "--seed", seed]
        self.run_lm(config_directory, "train", *arguments, *recipe, "--out", output_directory, mode)
        return output_directory

    def measure(self, config_directory: Path, seed: int) -> dict[str, float]:
        args = self.args
        windows = ["--batch", args.batch, "--context", args.context]
        model = self.train(
            config_directory, "text", seed, args.text, *windows, "--valid", args.valid
        )
        with (model / "log.csv").open() as log:
            last_step = list(csv.DictReader(log))[-1]
        score_arguments = ["score", args.valid, "--max-tokens", LONG_TOKEN_COUNT, "--json"]
        carried = json.loads(self.run_lm(model, *score_arguments))
        windowed = json.loads(self.run_lm(model, *score_arguments, "--window", args.context))

        windows = ["--batch", args.recall_batch, "--context", recall_task.CONTEXT]
        model = self.train(config_directory, "recall", seed, self.recall_text, *windows)
        recall = json.loads(self.run_lm(model, "choice", self.recall_questions, "--json"))
        return {
            "valid_nll": float(last_step["valid_loss"]),
            "carried_nll": carried["mean_nll"],
            "windows_nll": windowed["mean_nll"],
            "recall_accuracy": recall["accuracy"],
        }

    def run_variant(self, variant: str) -> None:
        """A variant's runs share one build directory, so they run sequentially."""
        config_directory = self.args.out / variant / "config"  # a directory without weights
        config_directory.mkdir(parents=True, exist_ok=True)
        config = json.loads(BASE_CONFIG.read_text()) | VARIANTS[variant]
        (config_directory / "config.json").write_text(json.dumps(config, indent=1))
        with self.lock:
            completed_seeds = {
                run["seed"] for run in self.results["runs"] if run["variant"] == variant
            }
        for seed in sorted(set(range(self.args.seeds)) - completed_seeds):
            run = {"variant": variant, "seed": seed, **self.measure(config_directory, seed)}
            with self.lock:
                self.results["runs"].append(run)
                self.save()
                self.show_progress()

    def show_progress(self) -> None:
        expected = {(name, seed) for name in self.args.only for seed in range(self.args.seeds)}
        completed_count = len(
            expected & {(run["variant"], run["seed"]) for run in self.results["runs"]}
        )
        bar = "#" * (30 * completed_count // len(expected))
        end = "\r" if sys.stderr.isatty() and completed_count < len(expected) else "\n"
        print(
            f"[{bar:30}] {completed_count} of {len(expected)} runs",
            end=end,
            file=sys.stderr,
            flush=True,
        )

    def run(self) -> None:
        self.show_progress()
        with ThreadPoolExecutor(self.args.jobs) as pool:
            try:
                list(pool.map(self.run_variant, dict.fromkeys(self.args.only)))
            except KeyboardInterrupt:
                self.stopping.set()
                raise


def parse_positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_existing_file(text: str) -> str:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text}: there is no such file")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./run study", usage=argparse.SUPPRESS, description=__doc__)
    add = parser.add_argument
    add("text", type=parse_existing_file, help="the text to train on")
    add(
        "valid",
        type=parse_existing_file,
        help=f"a held-out text, best of {LONG_TOKEN_COUNT} bytes or more",
    )
    add("--out", type=Path, required=True, help="the directory for study.json and the models")
    add("--backend", choices=["cpu", "cuda"], default="cpu")
    add("--steps", type=parse_positive, default=3000, help="of each training (%(default)s)")
    add("--batch", type=parse_positive, default=16, help="windows of text in a step (%(default)s)")
    add("--context", type=parse_positive, default=1024, help="bytes in such a window (%(default)s)")
    add("--recall-batch", type=parse_positive, default=64, help="windows of recall (%(default)s)")
    add("--lr", type=float, default=3e-3, help="the peak learning rate (%(default)s)")
    add("--seeds", type=parse_positive, default=3, help="runs of each variant (%(default)s)")
    names = " ".join(VARIANTS)
    add("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS), metavar="NAME", help=names)
    add(
        "--jobs",
        type=parse_positive,
        default=os.cpu_count(),
        help="variants at a time (%(default)s)",
    )
    add("--threads", type=parse_positive, default=1, help="of each job on the CPU (%(default)s)")
    return parser.parse_args()


def get_failure_cause(failure: subprocess.CalledProcessError) -> str:
    """The one line that lm gives, without the build's progress. A failed build keeps its output."""
    errors: str = failure.stderr.rstrip()
    last_line = errors.rpartition("\n")[2]
    if last_line.startswith("lm: "):
        return last_line.removeprefix("lm: ")
    return f"status {failure.returncode}\n{errors}"


def main() -> None:
    try:
        study = Study(parse_arguments())
        study.run()
    except subprocess.CalledProcessError as error:
        sys.exit(f"study: {error.cmd[3]} failed for {error.cmd[2]}: {get_failure_cause(error)}")
    except OSError as error:
        sys.exit(f"study: {error}")
    except KeyboardInterrupt:
        sys.exit("study: stopped; the same command continues it")
    print(format_table(study.results))


if __name__ == "__main__":
    main()
