"""Truncated backpropagation on continuous streams, and the predictions of a trained classifier."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from classifiers import Classifier
from recordings import Recording, compute_features
from streams import MAX_TEMPO, NO_LABEL, Stream, make_stream
from torch import Tensor, nn
from torch.nn import functional

STEP_COUNT = 1500
STREAM_COUNT = 16
SEGMENT_LENGTH = 61  # frames per step; a prime, so that segments start at every pooling phase


@dataclass(frozen=True)
class Recipe:
    make_model: Callable[..., Any]  # returns a Classifier
    options: dict[str, Any]
    learning_rate: float
    weight_decay: float = 0.1


def train_classifier(
    recipe: Recipe, recordings: Sequence[Recording], step_count: int, seed: int
) -> Any:
    """One seed gives every recipe the same batches.

    Half of the streams are never reset. The others are whenever a segment starts in a pause, so
    that the model also learns to start from the initial state.
    """
    torch.manual_seed(seed)
    frame_count = STREAM_COUNT * step_count * SEGMENT_LENGTH
    min_epoch_length = sum(len(r.power) for r in recordings) / MAX_TEMPO
    stream = make_stream(recordings, math.ceil(frame_count / min_epoch_length), seed, augment=True)
    features, labels, is_pause = (
        values[:frame_count].unflatten(0, (STREAM_COUNT, step_count, SEGMENT_LENGTH))
        for values in (stream.features, stream.labels, stream.is_pause)
    )
    can_reset = torch.arange(STREAM_COUNT) % 2 == 0

    model = recipe.make_model(**recipe.options)
    matrices = [parameter for parameter in model.parameters() if parameter.dim() > 1]
    vectors = [parameter for parameter in model.parameters() if parameter.dim() == 1]
    groups = [{"params": matrices}, {"params": vectors, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
    for step in range(step_count):
        progress = (step + 0.5) / step_count
        for group in optimizer.param_groups:  # linear warmup for a tenth, then linear decay
            group["lr"] = recipe.learning_rate * min(10 * progress, (1 - progress) / 0.9)
        model.reset_streams(can_reset & is_pause[:, step, 0])
        logits = model(features[:, step])
        loss = functional.cross_entropy(
            logits.flatten(0, 1),
            labels[:, step].flatten(),
            ignore_index=NO_LABEL,
            label_smoothing=0.1,
        )
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(matrices + vectors, 1, error_if_nonfinite=True, foreach=True)
        optimizer.step()
    return model.eval()


@torch.no_grad()
def predict_stream(model: Classifier, stream: Stream) -> Tensor:
    """The digit at each recording's last frame. The state is never reset after the first frame."""
    model.reset()
    return model(stream.features[None])[0, stream.last_frames].argmax(1)


def measure_stream_accuracy(model: Classifier, stream: Stream) -> float:
    return stream.compute_accuracy(predict_stream(model, stream))


@torch.no_grad()
def measure_isolated_accuracy(model: Classifier, recordings: Sequence[Recording]) -> float:
    """Each recording starts from the initial state."""
    model.reset()
    power = nn.utils.rnn.pad_sequence([r.power for r in recordings], batch_first=True)
    last_frames = [len(r.power) - 1 for r in recordings]
    predictions = model(compute_features(power))[range(len(recordings)), last_frames].argmax(1)
    return (predictions == torch.tensor([r.digit for r in recordings])).double().mean().item()
