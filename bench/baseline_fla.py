"""The GPU baseline: flash-linear-attention."""

import functools
from collections.abc import Callable
from typing import Any

import fla
import torch
import triton
from baseline_model import EPS, HEAD_COUNT, Baseline, Layer, Shape
from fla.layers import GatedLinearAttention
from fla.models import GLAConfig, GLAForCausalLM
from fla.modules import FusedCrossEntropyLoss, GatedMLP, RMSNorm
from fla.ops.gla import chunk_gla
from lm_program import make_config
from torch import Tensor, nn

PRUNE_CONFIGS = triton.runtime.Autotuner.prune_configs  # FLA rules out some that misbehave


class FlaBaseline:
    name = "FLA"
    version = f"{fla.__version__}, Triton {triton.__version__}, PyTorch {torch.__version__}"

    def __init__(self, partition: int = 0, partition_count: int = 1) -> None:
        """Autotunes over one partition of Triton's configs, so that processes compile in parallel.

        The configs with one warp or four stages take minutes to compile, and are left out.
        """
        torch._dynamo.config.recompile_limit = 256
        tuner = triton.runtime.Autotuner

        def select_configs(
            autotuner: triton.runtime.Autotuner, arguments: object
        ) -> list[triton.Config]:
            allowed = PRUNE_CONFIGS(autotuner, arguments)
            fast_to_compile = [
                c for c in allowed if c.num_warps > 1 and c.num_stages < 4
            ] or allowed
            return fast_to_compile[partition % len(fast_to_compile) :: partition_count]

        tuner.prune_configs = select_configs
        tuner.do_bench = staticmethod(functools.partial(triton.testing.do_bench, warmup=3, rep=15))

    def gla(self, q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
        return chunk_gla(q, k, v, g, state_v_first=True)[0]

    def make_branch(self, hidden: int, head_count: int, index: int, has_conv: bool) -> nn.Module:
        return GatedLinearAttention(
            hidden_size=hidden,
            expand_k=head_count / HEAD_COUNT / 2,
            expand_v=head_count / HEAD_COUNT,
            num_heads=head_count,
            use_short_conv=has_conv,
            norm_eps=EPS,
            layer_idx=index,
        )

    def make_norm(self, hidden: int) -> nn.Module:
        return RMSNorm(hidden, eps=EPS)

    def make_mlp(self, hidden: int, width: int) -> nn.Module:
        return GatedMLP(hidden, intermediate_size=width)

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return FusedCrossEntropyLoss(inplace_backward=True)(logits, targets)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(function, dynamic=False)


class BlockLayer(Layer):
    """With the interface through which FLA's block calls its layer."""

    def forward(self, hidden_states: Tensor, **_: object) -> Any:  # type: ignore[override]
        return super().forward(hidden_states), None, None


def make_transformers_model(baseline: Baseline, shape: Shape) -> nn.Module:
    """FLA's GLA model. Unless the only scale is 1, its layers are replaced by MS-GLA."""
    keys = make_config(shape)
    del keys["model_type"], keys["scales"]
    model = GLAForCausalLM(GLAConfig(**keys))
    for index, block in enumerate(model.model.layers if shape.scales != (1,) else ()):
        block.attn = BlockLayer(baseline, shape, index)
    return model
