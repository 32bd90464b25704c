"""The operator against its recurrence in fp64."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import pytest
import torch
from msgla_torch import gla
from support import (
    KEY_DIM,
    VALUE_DIM,
    Target,
    assert_all_close,
    assert_close,
    make_strided,
    make_unaligned,
    run_backward,
)
from torch import Tensor


def run_recurrence(inputs: Sequence[Tensor], state: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    q, k, v, g, state = (x.cpu().double() for x in (*inputs, state))
    rows = [v[:, :0]]
    for t in range(q.shape[1]):
        state = g[:, t, :, :, None].exp() * state + k[:, t, :, :, None] * v[:, t, :, None]
        rows.append(scale * torch.einsum("bhk,bhkv->bhv", q[:, t], state)[:, None])
    return torch.cat(rows, 1), state


def flatten_results(o: Tensor, state: Tensor | None) -> Tensor:
    assert state is not None
    return torch.cat([o.flatten().to(state.dtype), state.flatten()])


def make_state(target: Target, sequence_count: int) -> Tensor:
    return torch.randn(
        sequence_count, 3, KEY_DIM, VALUE_DIM, device=target.device, requires_grad=True
    )


@pytest.mark.parametrize("time", [1, 150])
def test_outputs_states_and_gradients(target: Target, time: int) -> None:
    inputs, state = target.make_gla_inputs(2, time), make_state(target, 2)
    expected = run_backward(flatten_results(*run_recurrence(inputs, state, 0.7)), [*inputs, state])
    results = gla(*inputs, scale=0.7, initial_state=state, output_final_state=True)
    assert_all_close(
        run_backward(flatten_results(*results), [*inputs, state]), expected, target.gla_tolerance
    )
    with torch.no_grad():
        results = gla(*inputs, scale=0.7, initial_state=state, output_final_state=True)
    assert_close(flatten_results(*results), expected[0], target.output_tolerance)


def test_defaults_and_gates_in_float32(target: Target) -> None:
    q, k, v, g = inputs = target.make_gla_inputs(2, 70)
    o, state = gla(q, k, v, g.float())
    assert state is None
    assert o.dtype == q.dtype
    expected, _ = run_recurrence(inputs, torch.zeros(2, 3, KEY_DIM, VALUE_DIM), KEY_DIM**-0.5)
    assert_all_close(run_backward(o, inputs), run_backward(expected, inputs), target.gla_tolerance)


def test_packed_sequences_with_v_first(target: Target) -> None:
    offsets = [0, 3, 3, 80, 90]
    inputs, state = target.make_gla_inputs(1, 90), make_state(target, 4)
    separate = [
        run_recurrence([x[:, first:end] for x in inputs], state[i : i + 1], KEY_DIM**-0.5)
        for i, (first, end) in enumerate(pairwise(offsets))
    ]
    expected = flatten_results(
        torch.cat([o for o, _ in separate], 1), torch.cat([s.mT for _, s in separate])
    )
    results = gla(
        *inputs,
        initial_state=state.mT,
        output_final_state=True,
        state_v_first=True,
        cu_seqlens=torch.tensor(offsets, device=target.device),
    )
    assert_all_close(
        run_backward(flatten_results(*results), [*inputs, state]),
        run_backward(expected, [*inputs, state]),
        target.gla_tolerance,
    )


def test_zero_tokens_keep_the_initial_state(target: Target) -> None:
    state = make_state(target, 2)
    o, final = gla(*target.make_gla_inputs(2, 0), initial_state=state, output_final_state=True)
    assert o.shape == (2, 0, 3, VALUE_DIM)
    assert final is not None
    assert_all_close(run_backward(final, [state]), run_backward(state * 1, [state]), 0)


def test_strided_and_unaligned_inputs(target: Target) -> None:
    q, k, v, g = inputs = target.make_gla_inputs(2, 33)
    head_major = v.transpose(1, 2).contiguous().transpose(1, 2)
    o, _ = gla(make_strided(q), make_unaligned(k), head_major, g)
    assert_all_close(run_backward(o, inputs), run_backward(gla(*inputs)[0], inputs), 0)


def test_the_output_gradient_may_alias_an_input(target: Target) -> None:
    inputs = target.make_gla_inputs(2, 9)
    o, v = gla(*inputs)[0], inputs[2].detach()
    expected = torch.autograd.grad(o, inputs, v.clone(), retain_graph=True)
    assert_all_close(torch.autograd.grad(o, inputs, v), expected, 0)


def test_the_meta_device_gives_shapes_without_compiling(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delattr("msgla_torch.library.build_library")
    q, k, g, v = inputs = [
        torch.empty(1, 9, 2, dim, dtype=torch.bfloat16, device="meta", requires_grad=True)
        for dim in (5, 5, 5, 7)
    ]
    initial_state = torch.empty(3, 2, 7, 5, device="meta", requires_grad=True)
    offsets = torch.tensor([0, 2, 4, 9], device="meta")
    o, state = gla(q, k, v, g, None, initial_state, True, state_v_first=True, cu_seqlens=offsets)
    assert state is not None
    assert (o.shape, o.dtype) == (v.shape, torch.bfloat16)
    assert (state.shape, state.dtype) == (initial_state.shape, torch.float32)
    o.sum().backward()
    assert all(x.grad is not None and x.grad.is_meta for x in [*inputs, initial_state])
    with pytest.raises(ValueError, match="g has shape"):
        gla(q, k, v, g[..., :1])


def test_invalid_arguments(target: Target) -> None:
    inputs: dict[str, Any] = dict(zip("qkvg", target.make_gla_inputs(1, 9), strict=True))
    q, k, v, g = inputs.values()
    state = make_state(target, 1)
    cases: list[tuple[dict[str, Any], type[Exception], str]] = [
        ({"q": q[0]}, ValueError, r"q has shape \[9, 3, 16\]"),
        ({"k": k[:, :8]}, ValueError, "k has shape"),
        ({"v": v[:, :, :2]}, ValueError, "v has shape"),
        ({"g": g[..., :1]}, ValueError, "g has shape"),
        ({"q": q.double()}, TypeError, "q is torch.float64"),
        ({"k": k.half()}, TypeError, "k is torch.float16, but q"),
        ({"g": g.int()}, TypeError, "g is torch.int32"),
        ({"q": q.to("meta")}, ValueError, "q is on meta"),
        ({"v": v.to("meta" if target.device == "cpu" else "cpu")}, ValueError, "v is on"),
        ({"initial_state": state.mT}, ValueError, "initial_state.* has shape"),
        ({"initial_state": state.half()}, TypeError, "initial_state.* is torch.float16"),
        ({"scale": 0}, ValueError, "scale"),
        ({"return_intermediate_states": True}, ValueError, "return_intermediate_states is True"),
        ({"cu_seqlens": torch.tensor([[0, 9], [0, 9]])}, ValueError, r"has shape \[2, 2\]"),
        ({"cu_seqlens": torch.tensor([0.0, 9.0])}, TypeError, "cu_seqlens is"),
        ({"cu_seqlens": torch.tensor([9])}, ValueError, "cu_seqlens has shape"),
        ({"cu_seqlens": torch.tensor([0, 10])}, RuntimeError, "from 0 to 9"),
        ({"cu_seqlens": torch.tensor([0, 5, 4, 9])}, RuntimeError, "must be non-decreasing"),
    ]
    for change, error, message in cases:
        with pytest.raises(error, match=message):
            gla(**(inputs | change))
    with pytest.raises(RuntimeError, match="cu_seqlens must be all 0"):
        gla(*target.make_gla_inputs(1, 0), cu_seqlens=torch.tensor([0, 5]))
    with pytest.raises(ValueError, match="batch size must be 1"):
        gla(*target.make_gla_inputs(2, 9), cu_seqlens=torch.tensor([0, 18]))
