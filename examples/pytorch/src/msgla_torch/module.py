"""The layer as an nn.Module, a drop-in replacement for that of the paper's code."""

import json
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from . import layer_operator, lora
from .cache import Cache
from .config import RULES, resolve_config
from .operators import get_host_offsets, needs_gradient, resolve_dtypes
from .submodules import check_submodules, describe_submodules

GATE_RANK = 16


class MultiScaleGatedLinearAttention(nn.Module):
    """The arguments, and the names in the state_dict, are those of the paper's code.

    The submodules only hold the parameters: PEFT's LoRA applies, but a hook or another
    wrapper on them is an error.

    `mode` is ignored. Padding is dropped before pooling, so it does not change a sequence's
    output; with padding="grid", pooling windows are aligned to token positions instead.
    """

    def __init__(
        self,
        mode: str = "chunk",
        hidden_size: int = 1024,
        expand_k: float = 0.5,
        expand_v: float = 1.0,
        num_heads: int = 4,
        scales: Sequence[int] = (1, 2, 4),
        scale_num_heads: Sequence[int] | None = None,
        feature_map: str | None = None,
        use_short_conv: bool = False,
        conv_size: int = 4,
        use_output_gate: bool = True,
        gate_fn: str = "swish",
        elementwise_affine: bool | None = True,
        norm_eps: float = 1e-5,
        clamp_min: float | None = None,
        fuse_norm: bool = True,
        pool_mode: str = "avg",
        fuse_mode: str = "softmax",
        layer_idx: int | None = None,
        padding: Literal["skip", "grid"] = "skip",
    ) -> None:
        arguments = dict(locals())
        super().__init__()
        _check_choice("mode", mode, "chunk", "fused_chunk", "fused_recurrent")
        _check_choice("gate_fn", gate_fn, *RULES["hidden_act"]["enum"])
        _check_choice("padding", padding, "skip", "grid")
        # fuse_norm only names a tensor, so it must not cause another compilation.
        config = resolve_config(
            {
                key: bool(value) if RULES[key]["type"] == "boolean" else value
                for key, value in arguments.items()
                if key in RULES and key != "fuse_norm"
            }
        )
        self.config_json = json.dumps(config)
        self.hidden_size = hidden_size = config["hidden_size"]
        self.scales = config["scales"]
        self.scale_num_heads = config["scale_num_heads"]
        self.layer_idx = layer_idx
        self.padding = padding
        key_dim = int(hidden_size * config["expand_k"]) // config["num_heads"]
        value_dim = int(hidden_size * config["expand_v"]) // config["num_heads"]

        def make_branch(head_count: int) -> nn.Module:
            key_width, value_width = head_count * key_dim, head_count * value_dim
            widths = {"q": key_width, "k": key_width, "v": value_width}
            submodules: dict[str, nn.Module] = {}
            gate_widths = {"g": value_width} if use_output_gate else {}
            for name, width in (widths | gate_widths).items():
                submodules[f"{name}_proj"] = nn.Linear(hidden_size, width, bias=False)
            for name, width in widths.items() if use_short_conv else ():
                submodules[f"{name}_conv1d"] = nn.Conv1d(
                    width, width, config["conv_size"], groups=width, bias=False
                )
            submodules["gk_proj"] = nn.Sequential(
                nn.Linear(hidden_size, GATE_RANK, bias=False), nn.Linear(GATE_RANK, key_width)
            )
            submodules["o_proj"] = nn.Linear(value_width, hidden_size, bias=False)
            is_fused = fuse_norm and use_output_gate and gate_fn == "swish"
            norm = nn.RMSNorm(value_dim, config["norm_eps"], bool(elementwise_affine))
            submodules["g_norm_swish_gate" if is_fused else "g_norm"] = norm
            return nn.ModuleDict(submodules)

        self.branches = nn.ModuleList(map(make_branch, self.scale_num_heads))
        self.fuse = nn.Linear(hidden_size, len(self.scales))
        with torch.no_grad():
            self.fuse.weight.zero_()
            self.fuse.bias.zero_()[0] = 1

        self._paths = [name.split(".") for name in sorted(dict(self.named_parameters()))]
        self._submodule_specs = describe_submodules(self)

    def weights(self) -> list[Tensor]:
        """The operators' `weights` argument. Attribute lookup would take five times as long."""
        check_submodules(self, self._submodule_specs)
        weights = []
        for *path, name in self._paths:
            module: Any = self
            for submodule_name in path:
                module = module._modules[submodule_name]
            # A parametrization, or FSDP, replaces the parameter by an attribute.
            weight = module._parameters.get(name)
            if weight is None and lora.is_lora_linear(module):
                weight = lora.compute_adapted_parameter(module, name)
            weights.append(getattr(module, name) if weight is None else weight)
        return weights

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        past_key_values: Cache | None = None,
        use_cache: bool | None = False,
        output_attentions: bool | None = False,
        cu_seqlens: Tensor | None = None,
        cu_seqlens_cpu: Tensor | None = None,
        **_: object,
    ) -> tuple[Tensor, None, Cache | None]:
        """Returns the output, [batch, time, hidden] as the input, None, and the cache.

        In `attention_mask`, [batch, time], 0 marks padding; with a cache it may cover earlier
        tokens too. `cu_seqlens` packs sequences into one row, as in `gla`. Gradients stop at the
        cached state, so training with a cache is truncated backpropagation.
        """
        weights = self.weights()
        if hidden_states.is_meta and all(weight.is_meta for weight in weights):
            y = layer_operator.run_on_meta(hidden_states, weights, self.hidden_size)
            return y, None, past_key_values
        dtype, result_dtype = resolve_dtypes(
            hidden_states=hidden_states, **{"the layer": weights[0]}
        )
        x = hidden_states.to(dtype)
        mask = None if attention_mask is None else attention_mask.bool()
        grid = self.padding == "grid"
        offsets = get_host_offsets(cu_seqlens, cu_seqlens_cpu)
        if not use_cache:
            _require(past_key_values is None, "past_key_values needs use_cache=True")
            y = layer_operator.run_layer(x, weights, self.config_json, mask, grid, offsets)
            return y.to(result_dtype), None, None

        if self.layer_idx is None:
            raise ValueError("use_cache needs a layer_idx in the constructor, got None")
        cache = Cache() if past_key_values is None else past_key_values
        entry = cache[self.layer_idx] if self.layer_idx < len(cache) else None
        state = None if entry is None else entry["recurrent_state"]  # FLA's reset() leaves None
        if state is None:
            state = layer_operator.create_state(x, self.config_json, offsets)
        mask = None if mask is None else get_recent_mask(mask, x.shape[1])
        arguments = x, weights, self.config_json, state, mask, grid, offsets
        if needs_gradient(x, *weights):
            y, state = layer_operator.run_from_state(*arguments)
        else:
            y = layer_operator.run_with_state(*arguments)
        cache.update(recurrent_state=state, layer_idx=self.layer_idx, offset=x.shape[1])
        return y.to(result_dtype), None, cache


def get_recent_mask(mask: Tensor, token_count: int) -> Tensor:
    """Drops the columns of the tokens that a cache has already read."""
    has_earlier_tokens = mask.dim() == 2 and mask.shape[1] > token_count
    return mask[:, mask.shape[1] - token_count :] if has_earlier_tokens else mask


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _check_choice(name: str, value: object, *choices: object) -> None:
    _require(value in choices, f"{name} must be one of {choices}, got {value!r}")
