"""MS-GLA in PyTorch, with the checkpoint's tensor names, around a baseline's GLA."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_COUNT = 4
BLOCK_COUNT = 24
VOCAB_SIZE = 32000
EPS = 1e-6

Positions: TypeAlias = tuple[slice | Tensor, slice | Tensor | int]
ALL: Positions = slice(None), slice(None)
LAST: Positions = slice(None), -1


class Baseline(Protocol):
    """The ops and modules of a baseline. Tensors are [batch, time, heads, channels]."""

    name: str
    version: str

    def gla(self, q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor: ...
    def make_branch(
        self, hidden: int, head_count: int, index: int, has_conv: bool
    ) -> nn.Module: ...
    def make_norm(self, hidden: int) -> nn.Module: ...
    def make_mlp(self, hidden: int, width: int) -> nn.Module: ...
    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor: ...
    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]: ...


class Cache(list[dict[str, Tensor]]):
    """Each plain GLA layer's state, with the interface that FLA's layers call."""

    def update(self, layer_idx: int, recurrent_state: Tensor, **_: object) -> None:
        self[layer_idx : layer_idx + 1] = [{"recurrent_state": recurrent_state}]


class GemmShape(NamedTuple):
    output_count: int
    input_count: int
    scale: int  # tokens per input row


class Shape(NamedTuple):
    hidden: int
    scales: tuple[int, ...]
    has_conv: bool = False  # a short convolution of 4 taps

    @classmethod
    def parse(cls, text: str) -> "Shape":
        """From a text such as "1024:1,2,4" or "1024:1,2,4+conv"."""
        hidden, *scales = map(int, re.findall(r"\d+", text))
        return cls(hidden, tuple(scales), text.endswith("+conv"))


class ModelSizes(NamedTuple):
    block_count: int
    mlp_width: int
    vocab_size: int


def split_heads(branch_count: int) -> list[int]:
    return [
        HEAD_COUNT // branch_count + (b < HEAD_COUNT % branch_count) for b in range(branch_count)
    ]


def compute_mlp_width(hidden: int) -> int:
    return (hidden * 8 // 3 + 255) // 256 * 256


def list_block_gemms(shape: str) -> list[GemmShape]:
    """A block's large GEMMs, for a shape such as "1024:1,2,4"."""
    hidden, scales, _ = Shape.parse(shape)
    gemms = []
    for scale, heads in zip(scales, split_heads(len(scales)), strict=True):
        value_width = hidden // HEAD_COUNT * heads
        gemms += [
            GemmShape(3 * value_width + 16, hidden, scale),
            GemmShape(hidden, value_width, scale),
        ]
    width = compute_mlp_width(hidden)
    return [*gemms, GemmShape(2 * width, hidden, 1), GemmShape(hidden, width, 1)]


def pool(x: Tensor, scales: Sequence[int]) -> list[Tensor]:
    return [x[:, : x.shape[1] // s * s].unflatten(1, (-1, s)).mean(2) for s in scales]


def hold_and_fuse(outputs: list[Tensor], logits: Tensor, scales: Sequence[int]) -> Tensor:
    weights = logits.softmax(-1).split(1, -1)
    terms = [
        weight * functional.pad(y.repeat_interleave(s, 1), (0, 0, s - 1, 0))[:, : logits.shape[1]]
        for y, weight, s in zip(outputs, weights, scales, strict=True)
    ]
    return sum(terms[1:], terms[0])


class Layer(nn.Module):
    """Only plain GLA, whose one scale is 1, takes a cache."""

    def __init__(self, baseline: Baseline, shape: Shape, index: int = 0) -> None:
        super().__init__()
        hidden, scales, has_conv = shape
        branch_count = len(scales)
        heads = split_heads(branch_count)
        self.scales = scales
        self.branches = nn.ModuleList(
            baseline.make_branch(hidden, head_count, index, has_conv) for head_count in heads
        )
        self.fuse = nn.Linear(hidden, branch_count)
        self.pool = baseline.compile(pool)
        self.hold_and_fuse = baseline.compile(hold_and_fuse)

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        if self.scales == (1,):
            return self.branches[0](x, past_key_values=cache, use_cache=cache is not None)[0]
        fine_count = self.scales.count(1)
        pooled = [x] * fine_count + self.pool(x, self.scales[fine_count:])
        outputs = [branch(u)[0] for branch, u in zip(self.branches, pooled, strict=True)]
        return self.hold_and_fuse(outputs, self.fuse(x), self.scales)


class Block(nn.Module):
    def __init__(self, baseline: Baseline, shape: Shape, index: int, mlp: int) -> None:
        super().__init__()
        hidden = shape.hidden
        self.attn_norm = baseline.make_norm(hidden)
        self.attn = Layer(baseline, shape, index)
        self.mlp_norm = baseline.make_norm(hidden)
        self.mlp = baseline.make_mlp(hidden, mlp)

    def forward(self, h: Tensor, cache: Cache | None) -> Tensor:
        z, h = self.mlp_norm(self.attn(self.attn_norm(h), cache), h, True)
        return h + self.mlp(z)


class LanguageModel(nn.Module):
    def __init__(self, baseline: Baseline, shape: Shape, sizes: ModelSizes | None = None) -> None:
        super().__init__()
        hidden = shape.hidden
        depth, mlp, vocab = sizes or (BLOCK_COUNT, compute_mlp_width(hidden), VOCAB_SIZE)
        self.model = nn.Module()
        self.model.embeddings = self._embed = nn.Embedding(vocab, hidden)
        blocks = [Block(baseline, shape, index, mlp) for index in range(depth)]
        self.model.layers = self._blocks = nn.ModuleList(blocks)
        self.model.norm = self._norm = baseline.make_norm(hidden)
        self.lm_head = nn.Linear(hidden, vocab, bias=False)

    def forward(
        self, tokens: Tensor, cache: Cache | None = None, positions: Positions = LAST
    ) -> Tensor:
        """The logits at some positions, which index [batch, time]."""
        h = self._embed(tokens)
        for block in self._blocks:
            h = block(h, cache)
        return self.lm_head(self._norm(h[positions]))


def make_log_gate_means(channel_count: int) -> Tensor:
    """As in trained models, one channel in eight has a mean log-gate of -3."""
    return torch.where(torch.arange(channel_count) % 8 == 0, -3.0, -0.04)


def randomize_weights(module: nn.Module) -> None:
    for name, parameter in module.named_parameters():
        if name.endswith("gk_proj.1.bias"):
            parameter.copy_(16 * make_log_gate_means(len(parameter)))
        elif parameter.dim() > 1:
            parameter.normal_(0, 1 if "embeddings" in name else 0.5 if "conv" in name else 0.02)
