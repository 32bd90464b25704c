"""The layer as operators. `config` is the text of its config.json; `weights` are sorted by name."""

import functools
import json

import torch
from torch import Tensor

from .library import Library
from .operators import count_sequences, needs_gradient, register_composite, register_kernel

_weight_counts: dict[str, int] = {}  # by the library's name


class LayerLibrary(Library):
    def __init__(self, config: str, device: torch.device, dtype: torch.dtype) -> None:
        keys = json.loads(config)
        self.hidden_size = keys["hidden_size"]
        label = f"a layer of width {self.hidden_size} and scales {keys['scales']}"
        super().__init__("layer", label, device, dtype, config)
        self.state_bytes: int = self.operators.get_state_bytes(self.kernels)
        _weight_counts[self.name] = self.operators.count_weights(self.kernels)


_load_library = functools.cache(LayerLibrary)


def get_library(config: str, x: Tensor) -> LayerLibrary:
    library = _load_library(config, x.device, x.dtype)
    _check_input_shape(x, library.hidden_size)
    return library


def _check_input_shape(x: Tensor, hidden_size: int) -> None:
    if x.dim() != 3 or x.shape[2] != hidden_size:
        raise ValueError(
            f"hidden_states has shape {list(x.shape)}, not [batch, time, {hidden_size}]"
        )


def run_on_meta(x: Tensor, weights: list[Tensor], hidden_size: int) -> Tensor:
    """Compiles nothing. The result has the output's shape and dtype, and depends on each input."""
    _check_input_shape(x, hidden_size)
    return sum((weight.sum() for weight in weights), x)


@register_kernel("_layer_advance", mutates=["state"])
def _advance(
    x: Tensor,
    weights: list[Tensor],
    library: str,
    state: Tensor,
    mask: Tensor | None,
    grid: bool,
    offsets: Tensor | None,
) -> Tensor:
    return x.new_empty(x.shape)


@register_kernel("_layer_forward")
def _forward(
    x: Tensor,
    weights: list[Tensor],
    library: str,
    activation_bytes: int,
    state: Tensor | None,
    mask: Tensor | None,
    grid: bool,
    offsets: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the output, the final state, and the saved activations, with a copy of the weights.

    Without a `state`, the initial state is zero and the final one is empty.
    """
    final_state = x.new_empty(0 if state is None else state.shape, dtype=torch.uint8)
    return x.new_empty(x.shape), final_state, x.new_empty(activation_bytes, dtype=torch.uint8)


@register_kernel("_layer_backward")
def _backward(
    x: Tensor,
    activations: Tensor,
    dy: Tensor,
    has_bf16_gradients: bool,
    library: str,
    state: Tensor | None,
    mask: Tensor | None,
    grid: bool,
    offsets: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Returns the gradient of `x`, and those of the weights, flattened and concatenated."""
    dtype = torch.bfloat16 if has_bf16_gradients else torch.float32
    return x.new_empty(x.shape), x.new_empty(_weight_counts[library], dtype=dtype)


@register_composite("layer_state")
def create_state(x: Tensor, config: str, offsets: Tensor | None = None) -> Tensor:
    """Returns the initial state of each sequence of `x`, as a row of opaque bytes."""
    state_bytes = get_library(config, x).state_bytes
    return x.new_zeros(count_sequences(x, offsets), state_bytes, dtype=torch.uint8)


@register_composite("layer_with_cache", mutates=["state"])
def run_with_state(
    x: Tensor,
    weights: list[Tensor],
    config: str,
    state: Tensor,
    mask: Tensor | None,
    grid: bool,
    offsets: Tensor | None,
) -> Tensor:
    """Continues the sequences of `state`, which it updates in place. It has no backward pass."""
    return _advance(x, weights, get_library(config, x).name, state, mask, grid, offsets)


@register_composite("layer_from_state")
def run_from_state(
    x: Tensor,
    weights: list[Tensor],
    config: str,
    state: Tensor | None,
    mask: Tensor | None = None,
    grid: bool = False,
    offsets: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the output and the final state. `state` is not modified, and has no gradient."""
    library = get_library(config, x)
    activation_bytes = library.get_activation_bytes(x, offsets)
    return _forward(x, weights, library.name, activation_bytes, state, mask, grid, offsets)[:2]


@register_composite("layer")
def run_layer(
    x: Tensor,
    weights: list[Tensor],
    config: str,
    mask: Tensor | None = None,
    grid: bool = False,
    offsets: Tensor | None = None,
) -> Tensor:
    """Each sequence has a zero initial state."""
    if needs_gradient(x, *weights):
        return run_from_state(x, weights, config, None, mask, grid, offsets)[0]
    return run_with_state(x, weights, config, create_state(x, config, offsets), mask, grid, offsets)
