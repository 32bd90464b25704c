"""Training with a cache, against a token-by-token recurrence in float64 that autograd derives."""

from dataclasses import dataclass, field
from typing import Any

import pytest
import torch
from msgla_torch import Cache, Stack
from support import HIDDEN_SIZE, Target, assert_all_close, assert_close, run_backward
from torch import Tensor
from torch.nn import functional


@dataclass
class BranchState:
    matrix: Tensor = field(default_factory=lambda: torch.zeros(()))  # [batch, heads, K, V]
    held: Tensor = field(default_factory=lambda: torch.zeros(()))  # [batch, hidden]
    window: list[Tensor] = field(default_factory=list)

    def detach(self) -> "BranchState":
        window = [token.detach() for token in self.window]
        return BranchState(self.matrix.detach(), self.held.detach(), window)


def update_branch(branch: Any, head_count: int, state: BranchState) -> None:
    pooled, state.window = torch.stack(state.window).mean(0), []
    q, k, v, gate, logits = (
        branch[f"{name}_proj"](pooled).unflatten(1, (head_count, -1))
        for name in ("q", "k", "v", "g", "gk")
    )
    decay = (functional.logsigmoid(logits) / 16).exp()
    state.matrix = decay[..., None] * state.matrix + k[..., None] * v[..., None, :]
    output = (q[..., None] * state.matrix).sum(2) / q.shape[2] ** 0.5
    gated = branch["g_norm_swish_gate"](output) * functional.silu(gate)
    state.held = branch["o_proj"](gated.flatten(1))


def run_reference(layer: Any, x: Tensor, states: list[BranchState]) -> Tensor:
    outputs = []
    for token in x.unbind(1):
        weights, y = layer.fuse(token).softmax(1), torch.zeros_like(token)
        for b, state in enumerate(states):
            state.window.append(token)
            if len(state.window) == layer.scales[b]:
                update_branch(layer.branches[b], layer.scale_num_heads[b], state)
            y = y + weights[:, b, None] * state.held
        outputs.append(y)
    return torch.stack(outputs, 1)


def test_gradients_stop_at_the_cached_state(target: Target) -> None:
    """The splits cover each pooling phase. All backward passes follow all forward passes."""
    layer, x = target.make_layer(layer_idx=0), target.make_input(2, 27, HIDDEN_SIZE)
    reference = target.make_layer().to("cpu", torch.float64)
    reference.load_state_dict(layer.state_dict())
    reference_x = x.detach().cpu().double().requires_grad_()
    lengths, cache = [1, 5, 5, 5, 1, 1, 9], Cache()
    outputs = [layer(part, None, cache, use_cache=True)[0] for part in x.split(lengths, 1)]
    assert_close(torch.cat(outputs, 1), layer(x)[0], target.output_tolerance)

    states = [BranchState() for _ in layer.scales]
    for y, part in zip(outputs, reference_x.split(lengths, 1), strict=True):
        states = [state.detach() for state in states]
        expected_y = run_reference(reference, part, states)
        # A branch that completes no window has no gradient in the reference, and 0 in the layer.
        expected_y = expected_y + 0 * sum(weight.sum() for weight in reference.parameters())
        expected = run_backward(expected_y, [reference_x, *reference.parameters()])
        actual = run_backward(y, [x, *layer.parameters()])
        flat = [torch.cat([t.flatten() for t in tensors[2:]]) for tensors in (actual, expected)]
        assert_all_close(
            [*actual[:2], flat[0]], [*expected[:2], flat[1]], target.gradient_tolerance
        )


@pytest.mark.parametrize("split", [4, 5, 6, 7])
def test_a_stack_trains_on_from_an_inference_state(split: int) -> None:
    """The gradient of the inputs after a split is the unsplit stream's, and 0 before it."""
    model = Stack(hidden_size=HIDDEN_SIZE, num_hidden_layers=2, input_size=13, output_size=3)
    x, cache = torch.randn(2, 16, 13, requires_grad=True), Cache()
    with torch.no_grad():
        model(x[:, :split], cache=cache)
    y, dx = run_backward(model(x[:, split:], cache=cache), [x])
    expected_y, expected_dx = run_backward(model(x)[:, split:], [x])
    assert_all_close([y, dx[:, split:]], [expected_y, expected_dx[:, split:]], 1e-4)
    assert not dx[:, :split].any()


def test_reset_sequences_restarts_only_those_selected(target: Target) -> None:
    layer, x = target.make_layer(layer_idx=1), target.make_input(2, 9, HIDDEN_SIZE)
    cache = layer(x[:, :3], use_cache=True)[2]
    cache.reset_sequences(torch.tensor([False, True]))
    y = layer(x[:, 3:], None, cache, use_cache=True)[0]
    assert_all_close(y, [layer(x)[0][0, 3:], layer(x[:, 3:])[0][1]], target.output_tolerance)
