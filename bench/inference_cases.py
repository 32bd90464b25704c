"""Prepares the inference cases: their inputs, their baseline's call, and their roofline."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from baseline_model import (
    ALL,
    BLOCK_COUNT,
    HEAD_COUNT,
    LAST,
    VOCAB_SIZE,
    Baseline,
    Cache,
    LanguageModel,
    Layer,
    Shape,
    list_block_gemms,
    make_log_gate_means,
    randomize_weights,
)
from devices import Device
from torch import Tensor, nn


@dataclass(frozen=True)
class Case:
    workload: str  # as in workloads.cpp, or a command of `./run lm` and a shape
    lengths: tuple[int, ...]
    uses_plain_gla: bool = False  # the baseline runs plain GLA of the same size, so outputs differ
    pytorch: str = ""  # how PyTorch calls both sides: "graph", "eager" or "transformers"
    is_masked: bool = False  # msgla gets padded sequences and a mask, not packed ones

    @property
    def kind(self) -> str:
        return self.workload.split("/")[0]

    @property
    def shape(self) -> str:
        return self.workload.split("/")[1]

    @property
    def weight_format(self) -> str:
        """A weight format, or empty for the backend's default."""
        return "".join(self.workload.split("/")[2:])

    @property
    def is_ragged(self) -> bool:
        return len(set(self.lengths)) > 1

    def make_token_mask(self) -> Tensor:
        """The baseline pads on the right, as a graph cannot capture FLA's packed sequences."""
        return torch.arange(max(self.lengths)) < torch.tensor(self.lengths)[:, None]

    def pack(self, padded: Tensor) -> Tensor:
        """From [sequences, time, ...] to msgla's [tokens, ...], where masked rows are 0."""
        mask = self.make_token_mask().to(padded.device)
        if not self.is_masked:
            return padded[mask]
        rows = torch.zeros_like(padded)
        rows[mask] = padded[mask]
        return rows.flatten(0, 1)

    def unpack(self, rows: Tensor) -> Tensor:
        """The inverse of `pack`. The padding is 0."""
        mask = self.make_token_mask().to(rows.device)
        padded = rows.new_zeros(*mask.shape, *rows.shape[1:])
        padded[mask] = rows[mask.flatten()] if self.is_masked else rows
        return padded

    @property
    def label(self) -> str:
        if self.workload.startswith("decode"):
            shape = f"batch {len(self.lengths)}" + (", mixed phases" if self.is_ragged else "")
        elif self.is_ragged:
            layout = "masked" if self.is_masked else "ragged"
            shape = f"{len(self.lengths)} {layout}, {sum(self.lengths)} tokens"
        else:
            shape = f"{len(self.lengths)}x{self.lengths[0]}"
        if self.pytorch:
            shape += f" from PyTorch, {self.pytorch}"
        return f"{self.workload} {shape}" + (" vs plain GLA" if self.uses_plain_gla else "")


@dataclass
class PreparedCase:
    run_baseline: Callable[[], Tensor] | None
    inputs: Mapping[str, Tensor]
    min_bytes: float
    min_flops: float
    weights: Mapping[str, Tensor] = field(default_factory=dict)
    to_msgla_layout: Callable[[Tensor], Tensor] = lambda output: output
    module: nn.Module | None = None  # that the baseline runs


def prepare_operator(case: Case, shape: str, baseline: Baseline, device: Device) -> PreparedCase:
    key_dim, value_dim = map(int, shape.split("x"))
    mask = case.make_token_mask()
    q, k, v = (torch.randn(*mask.shape, HEAD_COUNT, dim) for dim in (key_dim, key_dim, value_dim))
    g = 2 * torch.rand_like(q) * make_log_gate_means(key_dim)
    q, k, v, g = (x.to(device.dtype) for x in (q, k, v, g))
    return PreparedCase(
        lambda: baseline.gla(q, k, v, g),
        {"q": q[mask], "k": k[mask], "v": v[mask], "log_gate": g[mask]},
        min_bytes=3 * q[mask].nbytes + 2 * v[mask].nbytes,
        min_flops=4 * q[mask].numel() * value_dim,
        to_msgla_layout=lambda output: output[mask],
    )


def make_modules(
    module_type: Callable[..., nn.Module],
    case: Case,
    shape: str,
    baseline: Baseline,
    dtype: torch.dtype,
) -> list[nn.Module]:
    """The module whose weights msgla runs and, if it is another, the one that the baseline runs."""
    parsed = Shape.parse(shape)
    variants = [parsed] + [Shape(parsed.hidden, (1,))] * case.uses_plain_gla
    modules = [module_type(baseline, variant).to(dtype).eval() for variant in variants]
    for module in modules:
        randomize_weights(module)
    return modules


def count_weights_per_token(module: nn.Module) -> float:
    """Weights that a token uses on average, excluding the embeddings and the head."""
    total = 0.0
    for submodule in module.modules():
        if isinstance(submodule, Layer):
            sizes = (sum(p.numel() for p in branch.parameters()) for branch in submodule.branches)
            total += sum(size / scale for size, scale in zip(sizes, submodule.scales, strict=True))
    return total + sum(p.numel() for name, p in module.named_parameters() if ".mlp." in name)


def prepare_layer(case: Case, shape: str, baseline: Baseline, device: Device) -> PreparedCase:
    layers = make_modules(Layer, case, shape, baseline, device.dtype)
    mask = case.make_token_mask()
    x = torch.randn(*mask.shape, Shape.parse(shape).hidden, dtype=device.dtype)
    weight_count = count_weights_per_token(layers[0])
    return PreparedCase(
        lambda: layers[-1](x),
        {"x": case.pack(x)},
        min_bytes=2 * x[mask].nbytes + weight_count * x.itemsize,
        min_flops=2 * weight_count * sum(case.lengths),
        weights=layers[0].state_dict(),
        module=layers[-1],
        to_msgla_layout=case.pack,
    )


def prepare_prefill(case: Case, shape: str, baseline: Baseline, device: Device) -> PreparedCase:
    models = make_modules(LanguageModel, case, shape, baseline, device.dtype)
    mask = case.make_token_mask()
    tokens = torch.randint(VOCAB_SIZE, mask.shape)
    last = (torch.arange(len(mask)), mask.sum(1) - 1) if case.is_ragged else LAST
    weight_count = count_weights_per_token(models[0])
    return PreparedCase(
        lambda: models[-1](tokens, positions=last),
        {"tokens": case.pack(tokens).int()},
        min_bytes=weight_count * device.dtype.itemsize,
        min_flops=2 * weight_count * sum(case.lengths),
        weights=models[0].state_dict(),
        to_msgla_layout=Tensor.float,
    )


def prepare_score(case: Case, shape: str, baseline: Baseline, device: Device) -> PreparedCase:
    """The mean loss on one document. Its tokens are printable bytes, after the id 0."""
    model = make_modules(LanguageModel, case, shape, baseline, device.dtype)[0]
    tokens = torch.randint(ord("!"), ord("~"), case.lengths)
    tokens[0] = 0
    weight_count = count_weights_per_token(model) + model.get_parameter("lm_head.weight").numel()
    return PreparedCase(
        lambda: baseline.compute_loss(model(tokens[None], positions=ALL)[0, :-1], tokens[1:]),
        {"tokens": tokens},
        min_bytes=weight_count * device.dtype.itemsize,
        min_flops=2 * weight_count * len(tokens),
        weights=model.state_dict(),
    )


def prepare_decode(case: Case, shape: str, baseline: Baseline, device: Device) -> PreparedCase:
    """One greedy step. The roofline counts active branches' weights, and state reads and writes."""
    model, plain_gla = make_modules(LanguageModel, case, shape, baseline, device.dtype)
    tokens = torch.randint(VOCAB_SIZE, (len(case.lengths), 1))
    cache = Cache()
    plain_gla(tokens, cache)
    layer = next(submodule for submodule in model.modules() if isinstance(submodule, Layer))
    hidden = layer.fuse.in_features
    widths = (branch.get_parameter("o_proj.weight").shape[1] for branch in layer.branches)
    active_width = sum(width / scale for width, scale in zip(widths, layer.scales, strict=True))
    state_bytes = 4 * BLOCK_COUNT * active_width * hidden / 2 / HEAD_COUNT
    weight_count = count_weights_per_token(model) + VOCAB_SIZE * hidden
    return PreparedCase(
        lambda: plain_gla(tokens, Cache(cache)).argmax(-1),
        {},
        min_bytes=weight_count * device.dtype.itemsize + 2 * state_bytes * len(tokens),
        min_flops=2 * weight_count * len(tokens),
        weights=model.state_dict(),
    )


def prepare_quantized(case: Case) -> PreparedCase:
    """A model in bf16, int8 or int4, with no PyTorch baseline. The roofline counts its GEMMs."""
    block = list_block_gemms(case.shape)
    weight_count = BLOCK_COUNT * sum(
        gemm.output_count * gemm.input_count / gemm.scale for gemm in block
    )
    head_size = VOCAB_SIZE * block[0].input_count
    row_count = len(case.lengths) if case.kind == "decode" else sum(case.lengths)
    bits = {"bf16": 16, "bf16_dot": 16, "int8": 8.25, "int4": 4.5}[case.weight_format]
    return PreparedCase(
        None,
        {},
        (weight_count + head_size) * bits / 8,
        2 * (weight_count * row_count + head_size * len(case.lengths)),
    )
