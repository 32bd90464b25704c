"""Detects changes to a layer's submodules that its kernels, which read only the weights, ignore."""

from typing import Any, NamedTuple

from torch import nn

from . import lora


class SubmoduleSpec(NamedTuple):
    """A submodule as the layer constructed it."""

    name: str
    module_type: type[nn.Module]
    children: dict[str, "SubmoduleSpec"]
    absent_parameters: list[str]  # such as the bias of a Linear that has none
    eps: float | None


def describe_submodules(module: nn.Module, prefix: str = "") -> dict[str, SubmoduleSpec]:
    return {
        key: SubmoduleSpec(
            prefix + key,
            type(child),
            describe_submodules(child, f"{prefix}{key}."),
            [name for name, parameter in child._parameters.items() if parameter is None],
            child.__dict__.get("eps"),
        )
        for key, child in module.named_children()
    }


def check_submodules(module: nn.Module, specs: dict[str, SubmoduleSpec]) -> None:
    """Runs in every call, since a hook may be added at any time; so it avoids `__getattr__`."""
    for key, spec in specs.items():
        child: Any = module._modules.get(key)
        find_change = _find_lora_change if lora.is_lora_linear(child) else _find_ignored_change
        if change := find_change(child, spec):
            raise RuntimeError(
                f"submodule {spec.name} {change}, which would have no effect: the layer never "
                "calls its submodules. Remove the change, merge it into the weight, or apply it "
                "with torch.nn.utils.parametrize"
            )
        if spec.children:
            check_submodules(child, spec.children)


def _find_ignored_change(module: Any, spec: SubmoduleSpec) -> str | None:
    # torch.nn.utils.parametrize makes a subclass that inherits `forward`.
    module_type = type(module)
    if getattr(module_type, "forward", None) is not spec.module_type.forward:
        return f"is replaced by {module_type.__module__}.{module_type.__name__}"
    if hook := _find_hook(module):
        return hook
    if spec.children and len(module._modules) != len(spec.children):
        return f"has {len(module._modules)} children instead of {len(spec.children)}"
    for name in spec.absent_parameters:
        if module._parameters.get(name) is not None:
            return f"has an added {name}"
    if spec.eps is not None and module.eps != spec.eps:
        return f"has eps {module.eps} instead of {spec.eps}"
    return None


def _find_lora_change(wrapper: Any, spec: SubmoduleSpec) -> str | None:
    for adapter in lora.get_applied_adapters(wrapper):
        if option := lora.find_unsupported_option(wrapper, adapter):
            return f"has a LoRA adapter with {option}"
        if hook := _find_hook(wrapper.lora_A[adapter]) or _find_hook(wrapper.lora_B[adapter]):
            return hook
    return _find_hook(wrapper) or _find_ignored_change(wrapper.base_layer, spec)


def _find_hook(module: Any) -> str | None:
    if "forward" in module.__dict__:
        return "has a replaced forward method"
    if module._forward_pre_hooks:
        return "has a forward pre-hook, as from prune or weight_norm"
    if module._forward_hooks or module._backward_hooks or module._backward_pre_hooks:
        return "has a forward or backward hook"
    return None
