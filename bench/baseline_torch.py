"""The CPU baseline: GLA in plain PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from baseline_model import EPS, HEAD_COUNT, Cache
from torch import Tensor, nn
from torch.nn import functional


def chunked_gla(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, chunk_size: int, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Divides by the decay within a chunk, so a long chunk overflows on strong gates."""
    q, k, v, g = (x.transpose(1, 2) for x in (q * q.shape[-1] ** -0.5, k, v, g))
    if state is None:
        state = q.new_zeros(*q.shape[:2], q.shape[-1], v.shape[-1])
    outputs = []
    for qc, kc, vc, gc in zip(*(x.split(chunk_size, 2) for x in (q, k, v, g)), strict=True):
        decay = gc.cumsum(2).exp()
        queries, keys = qc * decay, kc / decay
        outputs.append(queries @ state + (queries @ keys.mT).tril() @ vc)
        state = (state + keys.mT @ vc) * decay[:, :, -1, :, None]
    return torch.cat(outputs, 2).transpose(1, 2), state


class Branch(nn.Module):
    def __init__(self, baseline: "TorchBaseline", hidden: int, head_count: int, index: int) -> None:
        super().__init__()
        key_width, value_width = (
            hidden // 2 // HEAD_COUNT * head_count,
            hidden // HEAD_COUNT * head_count,
        )
        self.baseline, self.head_count, self.index = baseline, head_count, index
        self.q_proj, self.k_proj, self.v_proj, self.g_proj = (
            nn.Linear(hidden, width, bias=False)
            for width in (key_width, key_width, value_width, value_width)
        )
        self.gk_proj = nn.Sequential(nn.Linear(hidden, 16, bias=False), nn.Linear(16, key_width))
        self.g_norm_swish_gate = nn.RMSNorm(value_width // head_count, EPS)
        self.o_proj = nn.Linear(value_width, hidden, bias=False)

    def forward(self, x: Tensor, past_key_values: Cache | None = None, **_: bool) -> tuple[Tensor]:
        q, k, v, logits = (
            project(x).unflatten(-1, (self.head_count, -1))
            for project in (self.q_proj, self.k_proj, self.v_proj, self.gk_proj)
        )
        cache = Cache() if past_key_values is None else past_key_values
        state = cache[self.index]["recurrent_state"] if self.index < len(cache) else None
        o, state = chunked_gla(
            q, k, v, functional.logsigmoid(logits) / 16, self.baseline.chunk_size, state
        )
        cache.update(self.index, state)
        return (
            self.o_proj(self.g_norm_swish_gate(o).flatten(2) * functional.silu(self.g_proj(x))),
        )


class Norm(nn.RMSNorm):
    def forward(self, x: Tensor, residual: Tensor | None = None, _: bool = False) -> Any:
        """As FLA's: with a residual, it adds that first and returns the sum too."""
        if residual is None:
            return super().forward(x)
        x = x + residual
        return super().forward(x), x


class Mlp(nn.Module):
    def __init__(self, hidden: int, width: int) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(hidden, width, bias=False)
        self.up_proj = nn.Linear(hidden, width, bias=False)
        self.down_proj = nn.Linear(width, hidden, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class TorchBaseline:
    name = "PyTorch"
    version = str(torch.__version__)
    FASTEST_CHUNK_SIZE = 64
    SAFE_CHUNK_SIZE = 8

    def __init__(self) -> None:
        self.chunk_size = self.FASTEST_CHUNK_SIZE

    def gla(self, q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
        return chunked_gla(q, k, v, g, self.chunk_size)[0]

    def make_branch(self, hidden: int, head_count: int, index: int, has_conv: bool) -> nn.Module:
        if has_conv:
            raise NotImplementedError("the PyTorch baseline has no short convolution")
        return Branch(self, hidden, head_count, index)

    def make_norm(self, hidden: int) -> nn.Module:
        return Norm(hidden, EPS)

    def make_mlp(self, hidden: int, width: int) -> nn.Module:
        return Mlp(hidden, width)

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function
