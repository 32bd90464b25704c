"""Reads recordings of spoken digits, named as in the Free Spoken Digit Dataset, as mel spectra."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import soundfile
import torch
from torch import Tensor

SAMPLE_RATE = 8000
WINDOW_LENGTH = 256
HOP_LENGTH = 160  # a frame every 20 ms
BAND_COUNT = 20
DIGIT_COUNT = 10
TEST_INDEX_COUNT = 5  # the data set's official split


@dataclass(frozen=True)
class Recording:
    digit: int
    speaker: str
    index: int
    power: Tensor  # [frames, BAND_COUNT]


def read_recordings(directory: Path) -> list[Recording]:
    """Reads each WAV file of `directory` that is not hidden, in the order of their names."""
    paths = [
        path
        for path in sorted(directory.iterdir())
        if path.suffix.lower() == ".wav" and not path.name.startswith(".")
    ]
    if not paths:
        raise ValueError(f"{directory}: has no WAV file; pass the data set's `recordings`")
    return list(map(read_recording, paths))


def read_recording(path: Path) -> Recording:
    name = re.fullmatch(r"([0-9])_(.+)_([0-9]+)", path.stem)
    if name is None:
        raise ValueError(f"{path}: the name must be DIGIT_SPEAKER_INDEX.wav, such as 7_theo_32.wav")
    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            channels = sound.read(dtype="float32", always_2d=True)
            sample_rate, parser_log = sound.samplerate, sound.extra_info
    except soundfile.LibsndfileError as error:
        raise ValueError(f"{path}: {error.error_string}") from None
    if sizes := re.search(r"^data : (\d+) \(should be (\d+)\)", parser_log, re.M):
        raise ValueError(f"{path}: is truncated: it has {sizes[2]} of {sizes[1]} bytes of samples")
    samples = torch.from_numpy(channels).mean(1)
    if sample_rate != SAMPLE_RATE:
        raise ValueError(f"{path}: has a sample rate of {sample_rate} Hz, but needs {SAMPLE_RATE}")
    if len(samples) < WINDOW_LENGTH:
        raise ValueError(f"{path}: has {len(samples)} samples, but needs at least {WINDOW_LENGTH}")
    if not samples.isfinite().all():
        raise ValueError(f"{path}: has a sample that is not finite")
    return Recording(int(name[1]), name[2], int(name[3]), compute_mel_power(samples))


def split_officially(recordings: Sequence[Recording]) -> tuple[list[Recording], list[Recording]]:
    """Returns the training set and the test set."""
    training = [r for r in recordings if r.index >= TEST_INDEX_COUNT]
    test = [r for r in recordings if r.index < TEST_INDEX_COUNT]
    if not training or not test:
        raise ValueError(
            f"there are {len(test)} test recordings, with an index below {TEST_INDEX_COUNT}, and "
            f"{len(training)} others, but each set needs at least 1"
        )
    return training, test


def compute_mel_power(samples: Tensor) -> Tensor:
    windows = samples.unfold(0, WINDOW_LENGTH, HOP_LENGTH) * torch.hann_window(WINDOW_LENGTH)
    return torch.fft.rfft(windows).abs().square() @ _make_mel_filters()


def compute_features(power: Tensor) -> Tensor:
    """Log-mel features, from -1.5 for silence to about 2.5. They use no statistics of the data."""
    return (power + 1e-5).log10() / 2 + 1


@functools.cache
def _make_mel_filters() -> Tensor:
    """[frequency bins, BAND_COUNT]: triangles with equal spacing in mels."""
    mels = (torch.fft.rfftfreq(WINDOW_LENGTH, 1 / SAMPLE_RATE) / 700).log1p()
    positions = mels / mels[-1] * (BAND_COUNT + 1)
    return (1 - (positions[:, None] - torch.arange(1, BAND_COUNT + 1)).abs()).clamp(min=0)
