"""Joins recordings into a continuous stream of feature frames, with pauses between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from recordings import BAND_COUNT, Recording, compute_features
from torch import Generator, Tensor

MAX_PAUSE_FRAMES = 10
NO_LABEL = -100  # the default ignore_index of cross_entropy

MIN_TEMPO, MAX_TEMPO = 0.75, 1.3
COSINE_DECIBELS = 10.0, 6.0, 4.0, 3.0  # standard deviations of the terms of a frequency response
MAX_BAND_WARP = 0.08
MIN_NOISE_DECIBELS, MAX_NOISE_DECIBELS = -60, -20


@dataclass(frozen=True)
class Stream:
    features: Tensor  # [frames, BAND_COUNT]
    labels: Tensor  # [frames]: the digit in the last third of each recording, or NO_LABEL
    is_pause: Tensor  # [frames]
    last_frames: Tensor  # [recordings]: the frames whose outputs are the predictions

    def compute_accuracy(self, predictions: Tensor) -> float:
        return (predictions == self.labels[self.last_frames]).double().mean().item()


def make_stream(
    recordings: Sequence[Recording], epoch_count: int = 1, seed: int = 0, *, augment: bool = False
) -> Stream:
    """Each epoch has all `recordings` in a random order, each after a random silent pause."""
    generator = Generator().manual_seed(seed)
    order = torch.cat(
        [torch.randperm(len(recordings), generator=generator) for _ in range(epoch_count)]
    )
    source_lengths = torch.tensor([len(r.power) for r in recordings])
    source_starts = source_lengths.cumsum(0) - source_lengths
    lengths = source_lengths[order]
    if augment:
        lengths = (lengths / _draw_uniform(MIN_TEMPO, MAX_TEMPO, order, generator)).ceil().long()
    pause_lengths = torch.randint(MAX_PAUSE_FRAMES + 1, order.shape, generator=generator)
    ends = (pause_lengths + lengths).cumsum(0)

    # For each frame: its index in `order`, and its offset in that recording, negative in the pause.
    items = torch.repeat_interleave(pause_lengths + lengths)
    offsets = torch.arange(len(items)) - (ends - lengths)[items]
    sources, is_pause = order[items], offsets < 0
    rows = source_starts[sources] + offsets.clamp(min=0) * source_lengths[sources] // lengths[items]
    power = torch.cat([r.power for r in recordings])[rows].masked_fill(is_pause[:, None], 0)
    if augment:
        power = _augment_spectra(power, items, order, generator)
    digits = torch.tensor([r.digit for r in recordings])[sources]
    labels = digits.masked_fill(offsets < 2 * lengths[items] // 3, NO_LABEL)
    return Stream(compute_features(power), labels, is_pause, ends - 1)


def _augment_spectra(power: Tensor, items: Tensor, order: Tensor, generator: Generator) -> Tensor:
    """Gives each recording a random frequency warp, frequency response and noise floor."""
    bands = torch.arange(BAND_COUNT)
    warps = _draw_uniform(1 - MAX_BAND_WARP, 1 + MAX_BAND_WARP, order, generator)
    positions = (warps[:, None] * bands).clamp(max=BAND_COUNT - 1)
    below, above = (power.gather(1, p.long()[items]) for p in (positions, positions.ceil()))
    warped = below.lerp(above, positions.frac()[items])

    cosines = (torch.arange(len(COSINE_DECIBELS))[:, None] * bands * math.pi / bands[-1]).cos()
    weights = torch.randn(len(order), len(COSINE_DECIBELS), generator=generator)
    gains = 10 ** (weights * torch.tensor(COSINE_DECIBELS) @ cosines / 10)
    noise = 10 ** (_draw_uniform(MIN_NOISE_DECIBELS, MAX_NOISE_DECIBELS, order, generator) / 10)
    return warped * gains[items] + noise[items, None] * torch.rand(power.shape, generator=generator)


def _draw_uniform(minimum: float, maximum: float, like: Tensor, generator: Generator) -> Tensor:
    return torch.empty(like.shape).uniform_(minimum, maximum, generator=generator)
