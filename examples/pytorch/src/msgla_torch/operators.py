"""The operators' registration, and the dtypes in which they compute."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from .build import hash_sources

FLOAT_DTYPES = torch.float32, torch.bfloat16, torch.float16

_library = torch.library.Library("msgla", "FRAGMENT")

# torch.compile caches graphs on disk, and they contain the sizes of activations and states.
torch.compiler.config.cache_key_tag += f" msgla {hash_sources()}"

Function = Callable[..., Any]


def register_kernel(name: str, mutates: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Defines a private operator of native/operators, from its implementation on fake tensors.

    Its last argument is the offsets. The host reads those, so a CUDA graph would freeze their
    values. Calls with offsets therefore go to the operator `name`_packed, which torch.compile
    excludes from its CUDA graphs.
    """

    def define_kernel(name: str, function: Function, *tags: torch.Tag) -> Function:
        operator = _define_operator(name, function, mutates, *tags)

        def run_fake(*arguments: Any) -> Any:
            first = arguments[0][0] if isinstance(arguments[0], list) else arguments[0]
            if isinstance(first, FakeTensor):
                return function(*arguments)
            # Only some real tensors are on the meta device; the kernel's error names one.
            return operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *arguments)

        torch.library.register_fake(operator, run_fake, lib=_library)
        return operator

    def register(function: Function) -> Function:
        plain = define_kernel(name, function)
        packed = define_kernel(f"{name}_packed", function, torch.Tag.cudagraph_unsafe)
        return lambda *arguments: (plain if arguments[-1] is None else packed)(*arguments)

    return register


def register_composite(name: str, mutates: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Registers a public operator: a function that loads a library and calls its private operators.

    Dynamo cannot trace that function. Eager calls need no dispatch to reach it.
    """

    def register(function: Function) -> Function:
        operator = _define_operator(name, function, mutates)
        _library.impl(name, function, "CompositeImplicitAutograd")
        is_compiling = torch.compiler.is_compiling
        return lambda *arguments: (operator if is_compiling() else function)(*arguments)

    return register


def _define_operator(
    name: str, function: Function, mutates: Sequence[str], *tags: torch.Tag
) -> Any:
    schema = torch.library.infer_schema(function, mutates_args=mutates, op_name=name)
    _library.define(schema, tags=[torch.Tag.pt2_compliant_tag, *tags])
    return getattr(torch.ops.msgla, name).default


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def resolve_dtypes(**tensors: Tensor) -> tuple[torch.dtype, torch.dtype]:
    """Returns the compute and result dtypes. The tensors' dtypes may differ only under autocast."""
    first_name, first = next(iter(tensors.items()))
    device = first.device.type
    if device not in ("cpu", "cuda"):
        raise ValueError(f"{first_name} is on {first.device}, but must be on the CPU or on CUDA")
    is_autocast = torch.is_autocast_enabled(device)
    for name, tensor in tensors.items():
        check_float_dtype(name, tensor)
        if tensor.dtype != first.dtype and not is_autocast:
            raise TypeError(f"{name} is {tensor.dtype}, but {first_name} is {first.dtype}")
    result_dtype = torch.get_autocast_dtype(device) if is_autocast else first.dtype
    is_fp32 = device == "cpu" or result_dtype == torch.float32
    return torch.float32 if is_fp32 else torch.bfloat16, result_dtype


def check_float_dtype(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in FLOAT_DTYPES:
        raise TypeError(f"{name} is {tensor.dtype}, but must be float32, bfloat16 or float16")


def get_host_offsets(cu_seqlens: Tensor | None, cu_seqlens_cpu: Tensor | None) -> Tensor | None:
    offsets = cu_seqlens if cu_seqlens_cpu is None else cu_seqlens_cpu
    if offsets is None:
        return None
    if offsets.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"cu_seqlens is {offsets.dtype}, but must be int32 or int64")
    if offsets.dim() == 2:
        offsets = offsets.squeeze(0)  # flame passes [1, sequences + 1]
    if offsets.dim() != 1 or offsets.shape[0] < 2:
        raise ValueError(f"cu_seqlens has shape {list(offsets.shape)}, not [sequences + 1]")
    return offsets if offsets.is_meta else offsets.to("cpu", torch.int32)


def count_sequences(x: Tensor, offsets: Tensor | None) -> int:
    return x.shape[0] if offsets is None else offsets.shape[0] - 1
