"""The module: its batches, its cache, and its errors."""

import copy
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import pytest
import torch
from msgla_torch import Cache, MultiScaleGatedLinearAttention, layer_operator
from support import (
    HIDDEN_SIZE,
    Target,
    assert_all_close,
    assert_close,
    make_strided,
    make_unaligned,
    run_backward,
)
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.utils.checkpoint import checkpoint


def test_matches_float32_on_the_cpu(target: Target) -> None:
    """Also from float32 weights under autocast, which on the CPU only rounds the results."""
    layer = target.make_layer().bfloat16().to(target.dtype)
    x = target.make_input(2, 136, HIDDEN_SIZE).bfloat16().to(target.dtype)
    reference, reference_x = copy.deepcopy(layer).to("cpu", torch.float32), x.cpu().float()
    expected = run_backward(reference(reference_x)[0], [reference_x, *reference.parameters()])
    actual = run_backward(layer(x)[0], [x, *layer.parameters()])
    assert_all_close(actual, expected, target.gradient_tolerance)

    layer.float()
    for dtype in torch.bfloat16, torch.float16:
        with torch.autocast(target.device, dtype):
            y = layer(x.float())[0]
        assert y.dtype == dtype
        assert_all_close(run_backward(y, [x, *layer.parameters()]), expected, 5e-2)


def test_packed_sequences_match_separate_calls(target: Target) -> None:
    offsets = [0, 3, 3, 80, 90]
    layer, x = target.make_layer(), target.make_input(1, 90, HIDDEN_SIZE)
    inputs = [x, *layer.parameters()]
    separate = torch.cat([layer(x[:, first:end])[0] for first, end in pairwise(offsets)], 1)
    cu_seqlens = torch.tensor(offsets, device=target.device)
    actual = run_backward(layer(x, cu_seqlens=cu_seqlens)[0], inputs)
    assert_all_close(actual, run_backward(separate, inputs), target.gradient_tolerance)
    with torch.no_grad():
        assert_close(layer(x, cu_seqlens=cu_seqlens)[0], separate, target.output_tolerance)


def test_padding_is_skipped_and_never_read(target: Target) -> None:
    layer, x = target.make_layer(), target.make_input(3, 41, HIDDEN_SIZE)
    inputs = [x, *layer.parameters()]
    mask = (torch.rand(3, 41) < torch.tensor([[0.7], [0.0], [0.9]])).to(target.device)
    y = layer(x.masked_fill(~mask[..., None], torch.nan), mask.long())[0]
    assert not y[~mask].any()
    unpadded = torch.cat(
        [layer(row[row_mask][None])[0][0] for row, row_mask in zip(x, mask, strict=True)]
    )
    assert_all_close(
        run_backward(y[mask], inputs), run_backward(unpadded, inputs), target.gradient_tolerance
    )


@torch.no_grad()
def test_decoding_continues_a_prefill(target: Target) -> None:
    layer, x = target.make_layer(layer_idx=2), target.make_input(2, 300, HIDDEN_SIZE)
    mask = torch.ones(2, 300, device=target.device)
    mask[0, :3] = 0
    cache: Cache | None = None
    outputs = []
    for first, end in pairwise([0, 281, 281, *range(282, 293), 300]):
        snapshot = copy.deepcopy(cache)
        y, attentions, cache = layer(x[:, first:end], mask[:, :end], cache, use_cache=True)
        outputs.append(y)
    assert attentions is None
    assert_close(torch.cat(outputs, 1), layer(x, mask)[0], target.output_tolerance)
    assert_close(layer(x[:, 292:], mask, snapshot, use_cache=True)[0], outputs[-1], 0)


def test_strided_and_unaligned_inputs(target: Target) -> None:
    layer, x = target.make_layer(), target.make_input(2, 33, HIDDEN_SIZE)
    mask = torch.rand(2, 33, device=target.device) < 0.8
    expected = run_backward(layer(x, mask)[0], [x, *layer.parameters()])
    for transform in make_strided, make_unaligned:
        for weight in layer.parameters():
            weight.data = transform(weight.data)
        y = layer(transform(x), transform(mask))[0]
        assert_all_close(run_backward(y, [x, *layer.parameters()]), expected, 0)


def test_saved_activations_are_independent(target: Target) -> None:
    """They can be read twice, moved to any address, or recomputed."""
    layer, x = target.make_layer(), target.make_input(2, 40, HIDDEN_SIZE)
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, torch.clone):
        moved = layer(x)[0]
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, make_unaligned):
        unaligned = layer(x)[0]
    y, recomputed = layer(x)[0], checkpoint(layer, x, use_reentrant=False)[0]
    layer(2 * x)
    gradients = [
        torch.autograd.grad(output.sum(), [x, *layer.parameters()], retain_graph=True)
        for output in (y, y, moved, unaligned, recomputed)
    ]
    for other in gradients[1:]:
        assert_all_close(other, gradients[0], 0)


def test_large_host_buffers_are_reused_only_when_free() -> None:
    cpu = Target("cpu", torch.float32, 0, 0)
    layer, x = cpu.make_layer(), cpu.make_input(1, 4, HIDDEN_SIZE)
    library, weights = layer_operator.get_library(layer.config_json, x).name, layer.weights()

    @torch.no_grad()
    def allocate_activations() -> torch.Tensor:
        arguments = x, weights, library, 48 << 20, None, None, False, None
        return torch.ops.msgla._layer_forward(*arguments)[2]

    view = allocate_activations()[:9]
    address = view.data_ptr()
    other = allocate_activations()
    assert other.data_ptr() != address
    del view
    assert allocate_activations().data_ptr() == address


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("time", [1, 9, 40])
@torch.no_grad()
def test_inference_reads_the_current_weights(target: Target, dtype: torch.dtype, time: int) -> None:
    """The CPU reads the weights in place in the short calls. No version counter sees the writes."""
    layer, x = target.make_layer().to(dtype), target.make_input(2, time, HIDDEN_SIZE).float()

    def run_layer(requires_grad: bool) -> torch.Tensor:
        with torch.set_grad_enabled(requires_grad):
            arguments = x.to(target.dtype), layer.weights(), layer.config_json
            return torch.ops.msgla.layer(*arguments)

    before = run_layer(False)
    for weight in layer.parameters():
        weight.data.mul_(1.25)
    after = run_layer(False)
    assert (after - before).norm() > before.norm() / 4
    assert_close(after, run_layer(True), target.output_tolerance)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_gradients_have_the_dtype_of_their_weights(target: Target, dtype: torch.dtype) -> None:
    layer, x = target.make_layer().to(dtype), target.make_input(1, 20, HIDDEN_SIZE).to(dtype)
    reference = copy.deepcopy(layer).float()
    actual = run_backward(layer(x)[0], [x, *layer.parameters()])
    with torch.autocast(target.device, dtype):
        expected = run_backward(reference(x)[0], [x, *reference.parameters()])
    assert {tensor.dtype for tensor in actual} == {dtype}
    assert_all_close(actual, [tensor.to(dtype) for tensor in expected], 0)


def test_a_second_derivative_is_an_error(target: Target) -> None:
    layer, x = target.make_layer(), target.make_input(1, 4, HIDDEN_SIZE)
    (dx,) = torch.autograd.grad(layer(x)[0].sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="_layer_backward is not implemented"):
        dx.sum().backward()


def test_weight_updates_take_effect(target: Target) -> None:
    layer, x = target.make_layer(), target.make_input(1, 20, HIDDEN_SIZE)
    before = layer(x)[0]
    outputs = [layer.get_submodule(f"branches.{b}.o_proj") for b in range(3)]
    for output in outputs:
        output.get_parameter("weight").data.mul_(2)
    assert_close(layer(x)[0], 2 * before, target.output_tolerance)
    for output in outputs:
        parametrize.register_parametrization(output, "weight", torch.nn.Threshold(100, 0))
    assert not layer(x)[0].any()


class LoraLinear(nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x) + 1


IGNORED_CHANGES: dict[str, Callable[[Any], object]] = {
    "q_proj is replaced by .*Sequential": lambda b: b.update({"q_proj": nn.Sequential(b.q_proj)}),
    "o_proj is replaced by .*LoraLinear": lambda b: b.update({"o_proj": LoraLinear(16, 64, False)}),
    "k_proj has a replaced forward": lambda b: setattr(b.k_proj, "forward", abs),
    "k_proj has a forward pre-hook": lambda b: b.k_proj.register_forward_pre_hook(print),
    "v_proj has a forward pre-hook": lambda b: prune.l1_unstructured(b.v_proj, "weight", 0.5),
    "gk_proj has a forward or": lambda b: b.gk_proj.register_forward_hook(print),
    "gk_proj.0 has .* backward hook": lambda b: b.gk_proj[0].register_full_backward_hook(print),
    "g_proj has .* backward hook": lambda b: b.g_proj.register_full_backward_pre_hook(print),
    "gk_proj has 3 children": lambda b: b.gk_proj.append(nn.ReLU()),
    "o_proj has an added bias": lambda b: b.update({"o_proj": nn.Linear(16, 64)}),
    "g_norm_swish_gate has eps 1 ": lambda b: setattr(b.g_norm_swish_gate, "eps", 1),
}


@pytest.mark.parametrize("message", IGNORED_CHANGES)
def test_an_ignored_change_of_a_submodule_is_an_error(message: str) -> None:
    cpu = Target("cpu", torch.float32, 0, 0)
    layer, x = cpu.make_layer(), cpu.make_input(1, 4, HIDDEN_SIZE)
    layer(x)
    IGNORED_CHANGES[message](layer.branches[1])
    with pytest.raises(RuntimeError, match=f"submodule branches.1.{message}"):
        layer(x)


class ResettableCache(Cache):
    """Like flash-linear-attention's, it holds None for each layer after reset()."""

    def reset(self) -> None:
        self._layers = [None] * len(self)  # type: ignore[list-item]

    def update(self, recurrent_state: torch.Tensor, layer_idx: int, **_: object) -> None:
        self._layers[layer_idx:] = [{"recurrent_state": recurrent_state}]


@torch.no_grad()
def test_a_reset_cache_has_a_zero_state(target: Target) -> None:
    layer, x, cache = (
        target.make_layer(layer_idx=0),
        target.make_input(2, 9, HIDDEN_SIZE),
        ResettableCache(),
    )
    expected = layer(x, None, cache, use_cache=True)[0]
    cache.reset()
    assert_close(layer(x, None, cache, use_cache=True)[0], expected, 0)


def test_results_do_not_depend_on_the_thread_count() -> None:
    cpu = Target("cpu", torch.float32, 0, 0)
    layer, x = cpu.make_layer(), cpu.make_input(2, 600, HIDDEN_SIZE)
    default_count, results = torch.get_num_threads(), []
    for thread_count in 1, 3:
        torch.set_num_threads(thread_count)
        results.append(run_backward(layer(x)[0], [x, *layer.parameters()]))
    torch.set_num_threads(default_count)
    assert_all_close(results[0], results[1], 0)


def test_invalid_arguments(target: Target) -> None:
    layer, x = target.make_layer(layer_idx=0), target.make_input(2, 9, HIDDEN_SIZE)
    other_device = "meta" if target.device == "cpu" else "cpu"
    y, _, cache = checkpoint(layer, x[:1], use_cache=True, use_reentrant=False)
    cases: list[tuple[dict[str, Any], type[Exception], str]] = [
        ({"hidden_states": x[0]}, ValueError, r"has shape \[9, 64\]"),
        ({"hidden_states": x[..., 1:]}, ValueError, r"not \[batch, time, 64\]"),
        ({"hidden_states": x.double()}, TypeError, "hidden_states is torch.float64"),
        ({"hidden_states": x.half()}, TypeError, "but hidden_states is torch.float16"),
        ({"attention_mask": x.new_ones(2, 10)}, ValueError, "attention_mask has shape"),
        (
            {"attention_mask": torch.ones(2, 9, device=other_device)},
            ValueError,
            "attention_mask is on",
        ),
        ({"past_key_values": Cache()}, ValueError, "needs use_cache"),
        ({"past_key_values": cache, "use_cache": True}, ValueError, "cached state has shape"),
    ]
    for change, error, message in cases:
        with pytest.raises(error, match=message):
            layer(**({"hidden_states": x} | change))
    with pytest.raises(RuntimeError, match="checkpointing cannot recompute"):
        y.sum().backward()
    with pytest.raises(ValueError, match="layer_idx"):
        target.make_layer()(x, use_cache=True)
    layer.fuse.to(other_device)
    with pytest.raises(ValueError, match=r"fuse\.bias is on"):
        layer(x)


@pytest.mark.parametrize(
    "option",
    [
        {"scales": [1, 1, 2]},
        {"scale_num_heads": [2, 2, 1]},
        {"expand_k": 0.03},
        {"feature_map": "relu>; int x"},
        {"gate_fn": "gelu"},
        {"fuse_mode": "max"},
        {"norm_eps": 0},
        {"clamp_min": 1},
        {"padding": "left"},
    ],
)
def test_invalid_config(option: dict[str, Any]) -> None:
    with pytest.raises(ValueError, match=next(iter(option))):
        MultiScaleGatedLinearAttention(hidden_size=HIDDEN_SIZE, **option)
