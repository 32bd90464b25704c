"""The two streaming classifiers, each as large as one budget of multiply-accumulates allows."""

import itertools
from collections.abc import Callable
from typing import Any

import msgla_torch
import torch
from recordings import BAND_COUNT, DIGIT_COUNT
from torch import Tensor, nn

MAX_MACS = 22_000  # mean multiply-accumulates per frame


class Classifier(nn.Module):
    """From [streams, frames, BAND_COUNT] to logits. Each call continues the last one's state."""

    def reset(self) -> None:
        """Resets all streams. The next call may have any number of them."""
        raise NotImplementedError

    def reset_streams(self, is_selected: Tensor) -> None:
        raise NotImplementedError

    def count_macs(self) -> int:
        raise NotImplementedError


class StackClassifier(Classifier):
    """`config` has the keys of config.json.

    The initial values of a Stack suit a wide language model. Here each matrix has a standard
    deviation of `weight_gain` / sqrt(inputs), and the gates' biases run from `min_gate_bias` to 0.
    """

    def __init__(self, weight_gain: float, min_gate_bias: float, **config: Any) -> None:
        super().__init__()
        self.stack = msgla_torch.Stack(input_size=BAND_COUNT, output_size=DIGIT_COUNT, **config)
        for name, parameter in self.stack.named_parameters():
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=weight_gain / parameter[0].numel() ** 0.5)
            elif "gk_proj" in name:
                parameter.data.uniform_(min_gate_bias, 0)
        self.reset()

    def forward(self, features: Tensor) -> Tensor:
        return self.stack(features, cache=self.cache)

    def reset(self) -> None:
        self.cache = msgla_torch.Cache()

    def reset_streams(self, is_selected: Tensor) -> None:
        self.cache.reset_sequences(is_selected)

    def count_macs(self) -> int:
        total = _count_matrix_elements(self)
        for block in self.stack.model["layers"]:
            layer = block.attn
            for branch, scale, head_count in zip(
                layer.branches, layer.scales, layer.scale_num_heads, strict=True
            ):
                weight_count = _count_matrix_elements(branch)
                state_size = branch.k_proj.out_features * branch.v_proj.out_features // head_count
                total += (weight_count + 2 * state_size) // scale - weight_count
        return total


class GruClassifier(Classifier):
    """An optional ReLU layer of `projection_size`, GRU layers, and a linear output."""

    def __init__(
        self, hidden_size: int, layer_count: int, projection_size: int = 0, dropout: float = 0
    ) -> None:
        super().__init__()
        projection = [nn.Linear(BAND_COUNT, projection_size), nn.ReLU()] if projection_size else []
        self.input_proj = nn.Sequential(*projection)
        self.gru = nn.GRU(projection_size or BAND_COUNT, hidden_size, layer_count, batch_first=True)
        self.output_proj = nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden_size, DIGIT_COUNT))
        self.state: Tensor | None = None

    def forward(self, features: Tensor) -> Tensor:
        outputs, state = self.gru(self.input_proj(features), self.state)
        self.state = state.detach()
        return self.output_proj(outputs)

    def reset(self) -> None:
        self.state = None

    def reset_streams(self, is_selected: Tensor) -> None:
        if self.state is not None:
            self.state = self.state.masked_fill(is_selected[:, None], 0)

    def count_macs(self) -> int:
        return _count_matrix_elements(self)


def make_stack(**options: Any) -> StackClassifier:
    """With the widest MLP, in multiples of 8, that the budget allows."""
    return _fit_budget(lambda i: StackClassifier(intermediate_size=8 * i, **options))


def make_gru(**options: Any) -> GruClassifier:
    """With the largest hidden size that the budget allows."""
    return _fit_budget(lambda hidden_size: GruClassifier(hidden_size, **options))


def _fit_budget(make_model: Callable[[int], Any]) -> Any:
    with torch.random.fork_rng([]):
        limit = next(i for i in itertools.count(1) if make_model(i).count_macs() > MAX_MACS)
    return make_model(limit - 1)


def _count_matrix_elements(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters() if parameter.dim() > 1)
