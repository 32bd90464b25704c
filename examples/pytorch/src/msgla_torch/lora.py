"""Applies PEFT's LoRA to a projection that the kernels read as a weight: W + sum(scaling * B A)."""

from typing import Any

import torch
from torch import Tensor, nn


def is_lora_linear(module: object) -> bool:
    """By name, so that PEFT is not imported. A subclass may compute something else."""
    module_type = type(module)
    return module_type.__name__ == "Linear" and module_type.__module__ == "peft.tuners.lora.layer"


def get_applied_adapters(module: Any) -> list[str]:
    """The adapters whose outputs the wrapper's `forward` would add to that of its base layer."""
    if module.disable_adapters or module.merged:
        return []
    return [adapter for adapter in module.active_adapters if adapter in module.lora_A]


def find_unsupported_option(module: Any, adapter: str) -> str | None:
    """Names an option of LoraConfig under which the adapter is not a low-rank term of W."""
    dropout = module.lora_dropout[adapter]
    if isinstance(dropout, nn.Dropout) and dropout.training and dropout.p > 0:
        return f"lora_dropout={dropout.p}"
    if adapter in module.lora_variant:
        return type(module.lora_variant[adapter]).__name__
    if module.lora_B[adapter].bias is not None:
        return "lora_bias=True"
    return "fan_in_fan_out=True" if module.fan_in_fan_out else None


def compute_adapted_parameter(module: Any, name: str) -> Tensor:
    """The weight or bias, rounded to its dtype as by merging. Autograd reaches A and B."""
    if module.disable_adapters and module.merged:
        module.unmerge()  # as the wrapper's `forward` does
    parameter = getattr(module.base_layer, name)
    adapters = get_applied_adapters(module) if name == "weight" else []
    if not adapters:
        return parameter
    weight = parameter.float()
    with torch.autocast(weight.device.type, enabled=False):
        for adapter in adapters:
            a, b = module.lora_A[adapter].weight.float(), module.lora_B[adapter].weight.float()
            weight = weight.addmm(b, a, alpha=module.scaling[adapter])
    return weight.to(parameter.dtype)
