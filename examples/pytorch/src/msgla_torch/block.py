"""The decoder block and the initial values that all models share."""

import inspect
import math
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from .module import MultiScaleGatedLinearAttention

_LAYER_KEYS = inspect.signature(MultiScaleGatedLinearAttention).parameters


class Block(nn.Module):
    """`config` is from `resolve_config`, so no default of the layer's constructor applies."""

    def __init__(self, config: dict[str, Any], layer_index: int | None = None) -> None:
        super().__init__()
        hidden = config["hidden_size"]
        width = config["intermediate_size"] or 256 * math.ceil(
            int(hidden * config["hidden_ratio"] * 2 / 3) / 256
        )
        self.attn_norm = nn.RMSNorm(hidden, config["norm_eps"])
        self.attn = MultiScaleGatedLinearAttention(
            **{key: value for key, value in config.items() if key in _LAYER_KEYS},
            gate_fn=config["hidden_act"],
            layer_idx=layer_index,
        )
        self.mlp_norm = nn.RMSNorm(hidden, config["norm_eps"])
        shapes = {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
        self.mlp = nn.ModuleDict(
            {f"{name}_proj": nn.Linear(*shape, bias=False) for name, shape in shapes.items()}
        )

    def forward(self, h: Tensor, **layer_arguments: Any) -> Tensor:
        h = h + self.attn(self.attn_norm(h), **layer_arguments)[0]
        z = self.mlp_norm(h)
        gate, up, down = self.mlp.values()
        return h + down(functional.silu(gate(z)) * up(z))


def initialize_parameters(model: nn.Module) -> None:
    """Draws from the distributions of the C++ InitialValues."""
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1 or name == "input_proj.bias":
            nn.init.normal_(parameter, std=0.02)
        elif name.endswith("bias"):
            nn.init.zeros_(parameter)
