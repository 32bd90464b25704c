"""Gated linear attention, with the interface of flash-linear-attention's chunk_gla."""

import functools

import torch
from torch import Tensor

from .library import Library
from .operators import (
    check_float_dtype,
    count_sequences,
    get_host_offsets,
    needs_gradient,
    register_composite,
    register_kernel,
    resolve_dtypes,
)


def gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    return_intermediate_states: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Per head, S = Diag(exp g) S + k^T v and o = scale q S. Returns o, and the final S or None.

    q, k and g are [batch, time, heads, K], and v and o are [batch, time, heads, V]. The states are
    float32, [sequences, heads, K, V], or with V first. `scale` defaults to 1 / sqrt(K).

    With `cu_seqlens` the batch is one row, and sequence i is its tokens cu_seqlens[i] to
    cu_seqlens[i + 1]. A copy in `cu_seqlens_cpu` avoids a device synchronization.
    """
    if return_intermediate_states:
        raise ValueError("return_intermediate_states is True, but msgla implements only False")
    check_float_dtype("g", g)
    if state_v_first and initial_state is not None:
        initial_state = initial_state.mT
    offsets = get_host_offsets(cu_seqlens, cu_seqlens_cpu)
    if all(x.is_meta for x in (q, k, v, g)):
        o, state = _run_on_meta(q, k, v, g, initial_state, offsets)
    else:
        dtype, result_dtype = resolve_dtypes(q=q, k=k, v=v)
        o, state = _gla(*(x.to(dtype) for x in (q, k, v, g)), scale, initial_state, offsets)
        o = o.to(result_dtype)
    if not output_final_state:
        return o, None
    return o, state.mT.contiguous() if state_v_first else state


@functools.cache
def get_library(key_dim: int, value_dim: int, device: torch.device, dtype: torch.dtype) -> Library:
    label = f"gla with heads of {key_dim}x{value_dim}"
    return Library("gla", label, device, dtype, KEY_DIM=str(key_dim), VALUE_DIM=str(value_dim))


def _get_state_shape(q: Tensor, v: Tensor, offsets: Tensor | None) -> tuple[int, ...]:
    return count_sequences(q, offsets), *q.shape[2:], v.shape[3]


def _check_shapes(inputs: list[Tensor], state: Tensor | None, offsets: Tensor | None) -> None:
    """Precedes compiling for these shapes."""
    q, k, v, g = inputs
    for name, x in ("q", q), ("v", v):
        if x.dim() != 4 or 0 in x.shape[2:]:
            raise ValueError(
                f"{name} has shape {list(x.shape)}, not [batch, time, heads, channels]"
            )
    for name, tensor, shape in (
        ("k", k, q.shape),
        ("g", g, q.shape),
        ("v", v, (*q.shape[:3], v.shape[3])),
        ("initial_state, as [sequences, heads, K, V],", state, _get_state_shape(q, v, offsets)),
    ):
        if tensor is not None and tensor.shape != shape:
            raise ValueError(f"{name} has shape {list(tensor.shape)}, but must have {list(shape)}")


def _run_on_meta(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, state: Tensor | None, offsets: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Compiles nothing. The results have their shapes and dtypes, and depend on each input."""
    _check_shapes([q, k, v, g], state, offsets)
    total = torch.stack([x.float().sum() for x in (q, k, v, g, state) if x is not None]).sum()
    return v + total, total.expand(_get_state_shape(q, v, offsets)).contiguous()


@register_kernel("_gla_forward")
def _forward(
    inputs: list[Tensor],
    scale: float,
    library: str,
    activation_bytes: int,
    state: Tensor | None,
    offsets: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """From q, k, v and g, returns o, the final state, and the saved activations, if any."""
    q, _, v, _ = inputs
    state = q.new_empty(_get_state_shape(q, v, offsets), dtype=torch.float32)
    return v.new_empty(v.shape), state, v.new_empty(activation_bytes, dtype=torch.uint8)


@register_kernel("_gla_backward")
def _backward(
    inputs: list[Tensor],
    scale: float,
    library: str,
    activations: Tensor,
    d_o: Tensor,
    d_state: Tensor | None,
    offsets: Tensor | None,
) -> list[Tensor]:
    """Returns the gradients of q, k, v, g and the initial state."""
    q, _, v, _ = inputs
    d_state = q.new_empty(_get_state_shape(q, v, offsets), dtype=torch.float32)
    return [*(x.new_empty(x.shape) for x in inputs), d_state]


@register_composite("gla")
def _gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    offsets: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    inputs = [q, k, v, g]
    _check_shapes(inputs, initial_state, offsets)
    if scale == 0:
        raise ValueError("scale must not be 0")
    key_dim = int(q.shape[3])
    library = get_library(key_dim, int(v.shape[3]), q.device, q.dtype)
    activation_bytes = 0
    if needs_gradient(*inputs, initial_state):
        activation_bytes = library.get_activation_bytes(q, offsets, int(q.shape[2]))
    scale = key_dim**-0.5 if scale is None else scale
    return _forward(inputs, scale, library.name, activation_bytes, initial_state, offsets)[:2]
