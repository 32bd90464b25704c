"""Tunes a Stack and a GRU of equal cost alike, and tests each one's best trial over three seeds.

It writes the result files of bench/results into --out. Trained models are cached there by recipe,
recording names and seed, so a second run only measures again.
"""

import argparse
import hashlib
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any, TypeAlias

import torch
from firmware import build_firmware, run_firmware, run_tool
from recipes import TRIALS
from recordings import TEST_INDEX_COUNT, Recording, read_recordings, split_officially
from stream_training import (
    STEP_COUNT,
    Recipe,
    measure_isolated_accuracy,
    measure_stream_accuracy,
    predict_stream,
    train_classifier,
)
from streams import make_stream

Row: TypeAlias = dict[str, Any]

TUNING_STEP_COUNT = 500
VALIDATION_INDICES = range(TEST_INDEX_COUNT, 10)
UNSEEN_SPEAKER_COUNT = 2  # the last ones by name
SEEDS = range(3)
STREAM_EPOCH_COUNT = 10


@dataclass(frozen=True)
class Comparison:
    recordings: Sequence[Recording]
    directory: Path

    def load_or_train(
        self, recipe: Recipe, recordings: Sequence[Recording], step_count: int, seed: int
    ) -> Any:
        names = [(r.digit, r.speaker, r.index) for r in recordings]
        key = recipe.make_model.__name__, recipe.options, recipe.learning_rate, recipe.weight_decay
        digest = hashlib.sha256(repr((key, names, step_count, seed)).encode()).hexdigest()
        path = self.directory / "models" / f"{digest[:16]}.pt"
        if not path.exists():
            model = train_classifier(recipe, recordings, step_count, seed)
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.save(model.state_dict(), path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)
        model = recipe.make_model(**recipe.options)
        model.load_state_dict(torch.load(path))
        return model.eval()

    def list_seen_speakers(self) -> list[str]:
        speakers = sorted({r.speaker for r in self.recordings})
        if len(speakers) < UNSEEN_SPEAKER_COUNT + 2:
            raise ValueError(f"this needs {UNSEEN_SPEAKER_COUNT + 2} speakers, got {speakers}")
        return speakers[:-UNSEEN_SPEAKER_COUNT]

    def score_trial(self, recipe: Recipe) -> tuple[float, float]:
        """Returns the validation accuracies on a held-out speaker and on a stream.

        Each seen speaker is held out once. No unseen speaker or test recording is used.
        """
        speakers = self.list_seen_speakers()
        tuning = [r for r in split_officially(self.recordings)[0] if r.speaker in speakers]
        speaker_accuracies, stream_accuracies = [], []
        for seed, speaker in enumerate(speakers):
            others = [r for r in tuning if r.speaker != speaker]
            training = [r for r in others if r.index not in VALIDATION_INDICES]
            model = self.load_or_train(recipe, training, TUNING_STEP_COUNT, seed)
            held_out = [r for r in tuning if r.speaker == speaker]
            speaker_accuracies.append(measure_isolated_accuracy(model, held_out))
            stream = make_stream([r for r in others if r.index in VALIDATION_INDICES], 4)
            stream_accuracies.append(measure_stream_accuracy(model, stream))
        return mean(speaker_accuracies), mean(stream_accuracies)

    def measure_accuracy(self, recipe: Recipe) -> Row:
        training, test = split_officially(self.recordings)
        speakers = self.list_seen_speakers()
        seen = [r for r in self.recordings if r.speaker in speakers]
        unseen = [r for r in self.recordings if r.speaker not in speakers]
        stream = make_stream(test, STREAM_EPOCH_COUNT)
        models = [self.load_or_train(recipe, training, STEP_COUNT, seed) for seed in SEEDS]
        seen_models = [self.load_or_train(recipe, seen, STEP_COUNT, seed) for seed in SEEDS]
        accuracies = {
            "official split %": [measure_isolated_accuracy(m, test) for m in models],
            "unseen speakers %": [measure_isolated_accuracy(m, unseen) for m in seen_models],
            "stream %": [measure_stream_accuracy(m, stream) for m in models],
        }
        return {
            "parameters": sum(parameter.numel() for parameter in models[0].parameters()),
            "MACs": models[0].count_macs(),
        } | {name: format_accuracies(values) for name, values in accuracies.items()}

    def measure_firmware(self, recipe: Recipe) -> Row:
        training, test = split_officially(self.recordings)
        stream = make_stream(test)
        accuracies, equal_count = [], 0
        for seed in SEEDS:
            model = self.load_or_train(recipe, training, STEP_COUNT, seed)
            report = run_firmware(build_firmware(model.stack, stream, self.directory / "firmware"))
            accuracies.append(stream.compute_accuracy(report.predictions))
            equal_count += int((report.predictions == predict_stream(model, stream)).sum())
        return {
            "stream %": format_accuracies(accuracies),
            "equal to PyTorch": f"{equal_count} of {len(SEEDS) * len(test)}",
            "flash kB": report.flash_bytes / 1000,
            "RAM kB": report.ram_bytes / 1000,
            "mean instructions": report.mean_instructions,
            "max instructions": report.max_instructions,
        }

    def run(self) -> None:
        trial_rows, best_recipes = [], {}
        for name, recipes in TRIALS.items():
            scores = list(map(self.score_trial, recipes))
            best_index = scores.index(max(scores, key=sum))
            best_recipes[name] = recipes[best_index]
            trial_rows += [
                {
                    "case": f"{name} {i + 1}{', chosen' * (i == best_index)}",
                    "held-out speaker %": 100 * speaker_accuracy,
                    "validation stream %": 100 * stream_accuracy,
                }
                for i, (speaker_accuracy, stream_accuracy) in enumerate(scores)
            ]
        host = "One CPU thread", "fp32", f"PyTorch {torch.__version__}"
        self.write_results("trials", host, "The mean over the held-out speakers.", trial_rows)
        rows = [{"case": name} | self.measure_accuracy(r) for name, r in best_recipes.items()]
        self.write_results("accuracy", host, "The mean, and each of three seeds.", rows)

        row = {"case": "msgla, int8"} | self.measure_firmware(best_recipes["msgla"])
        qemu_version = run_tool("qemu-system-arm", "--version").split()[3]
        compiler = f"arm-none-eabi-g++ {run_tool('arm-none-eabi-g++', '-dumpversion').strip()}"
        board = f"Cortex-M7 under QEMU {qemu_version}", f"{compiler} at -O3", "msgla 0.2.0"
        self.write_results("firmware", board, "One pass over the test set as a stream.", [row])

    def write_results(self, name: str, setup: Sequence[str], method: str, rows: list[Row]) -> None:
        context = dict(zip(("machine", "compiler", "versions"), setup, strict=True))
        context |= {"command": "examples/digits/compare_with_gru.py", "method": method}
        text = json.dumps({"context": context, "rows": rows}, indent=1)
        (self.directory / f"digits_{name}.json").write_text(f"{text}\n")
        print(text, flush=True)


def format_accuracies(values: Sequence[float]) -> str:
    return f"{100 * mean(values):.1f} ({', '.join(f'{100 * value:.1f}' for value in values)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="a directory of DIGIT_SPEAKER_INDEX.wav")
    parser.add_argument("--out", type=Path, required=True, help="for the cache and the results")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        Comparison(read_recordings(arguments.recordings), arguments.out).run()
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
