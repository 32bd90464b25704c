"""Trains a spoken-digit classifier, and checks that its int8 firmware gives PyTorch's predictions.

The recordings are those of the Free Spoken Digit Dataset, by Zohar Jackson and its contributors,
under CC BY-SA 4.0: https://github.com/Jakobovski/free-spoken-digit-dataset
"""

import argparse
import sys
from pathlib import Path

import torch
from firmware import build_firmware, run_firmware
from recipes import STACK_RECIPE
from recordings import read_recordings, split_officially
from stream_training import (
    STEP_COUNT,
    measure_isolated_accuracy,
    predict_stream,
    train_classifier,
)
from streams import make_stream

MIN_AGREEMENT = 0.98  # int8 may change a prediction whose two largest logits nearly tie


def run_example(recording_directory: Path, output_directory: Path, step_count: int) -> None:
    if step_count < 1:
        raise ValueError(f"--steps must be at least 1, got {step_count}")
    training, test = split_officially(read_recordings(recording_directory))
    output_directory.mkdir(parents=True, exist_ok=True)
    if any(output_directory.iterdir()):
        raise FileExistsError(f"{output_directory}: is not empty; choose another --out")

    print(f"training on {len(training)} recordings for {step_count} steps", flush=True)
    model = train_classifier(STACK_RECIPE, training, step_count, seed=0)
    accuracy = measure_isolated_accuracy(model, test)
    print(f"PyTorch, each of {len(test)} test recordings alone: {accuracy:.1%}")
    stream = make_stream(test)
    predictions = predict_stream(model, stream)
    print(f"PyTorch, all as one stream: {stream.compute_accuracy(predictions):.1%}", flush=True)

    report = run_firmware(build_firmware(model.stack, stream, output_directory))
    equal_count = int((report.predictions == predictions).sum())
    print(f"firmware, the same stream: {stream.compute_accuracy(report.predictions):.1%}")
    print(f"predictions equal to PyTorch's: {equal_count} of {len(test)}")
    print(f"flash: {report.flash_bytes} bytes; RAM: {report.ram_bytes} bytes")
    print(f"instructions per frame: mean {report.mean_instructions}, max {report.max_instructions}")
    if equal_count < MIN_AGREEMENT * len(test):
        raise RuntimeError(f"fewer than {MIN_AGREEMENT:.0%} of the predictions equal PyTorch's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="a directory of DIGIT_SPEAKER_INDEX.wav")
    parser.add_argument("--out", type=Path, required=True, help="a new or empty directory")
    parser.add_argument("--steps", type=int, default=STEP_COUNT, help="default: %(default)s")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # more do not help a model of this size
    torch.set_flush_denormal(True)
    try:
        run_example(arguments.recordings, arguments.out, arguments.steps)
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
