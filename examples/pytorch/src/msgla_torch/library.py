"""Loads the operators' implementations, and the kernels of one config, device and dtype."""

import ctypes
import functools
import hashlib
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int64, c_size_t, c_void_p
from pathlib import Path

import torch
from torch import Tensor

from .build import NATIVE_DIRECTORY, build_library
from .operators import count_sequences

BACKENDS = {
    ("cpu", torch.float32): "Cpu",
    ("cuda", torch.float32): "CudaF32",
    ("cuda", torch.bfloat16): "Cuda",
}


@functools.cache
def load_operators() -> ctypes.CDLL:
    """Loading native/operators registers the private operators' implementations."""
    options = {
        "TORCH_DIRECTORY": str(Path(torch.__file__).parent),
        "TORCH_VERSION": f"{torch.__version__} {torch.version.git_version}",
    }
    label = f"the operators for PyTorch {torch.__version__}"
    path = build_library("operators", label, options, project=NATIVE_DIRECTORY / "operators")
    operators = ctypes.CDLL(str(path))
    operators.get_activation_bytes.restype = c_size_t
    operators.get_state_bytes.restype = operators.count_weights.restype = c_int64
    return operators


class Library:
    """A target of native/CMakeLists.txt. The private operators find it by its `name`."""

    def __init__(
        self,
        target: str,
        label: str,
        device: torch.device,
        dtype: torch.dtype,
        config: str | None = None,
        **options: str,
    ) -> None:
        if (device.type, dtype) not in BACKENDS:
            raise TypeError(f"msgla has no kernels for {dtype} on {device}")
        # The name is in graphs that torch.compile caches on disk, so each process needs the same.
        key = repr((config, options, device, dtype))
        self.name = f"{target}-{hashlib.sha256(key.encode()).hexdigest()[:20]}"
        options["BACKEND"] = BACKENDS[device.type, dtype]
        if device.type == "cuda":
            major, minor = torch.cuda.get_device_capability(device)
            suffix = "a" if major == 9 else ""  # for wgmma
            options["MSGLA_CUDA_ARCHITECTURES"] = f"{major}{minor}{suffix}-real"
        with ThreadPoolExecutor(1) as pool:  # on first use, both compile at once
            operators = pool.submit(load_operators)
            path = build_library(target, f"{label} for {device.type}, in {dtype}", options, config)
        self.operators = operators.result()
        get_kernels = ctypes.CDLL(str(path)).get_kernels
        get_kernels.restype = c_void_p
        self.kernels = c_void_p(get_kernels())
        register_kernels = getattr(self.operators, f"register_{target}_kernels")
        is_bf16 = ctypes.c_bool(dtype == torch.bfloat16)
        register_kernels(self.name.encode(), self.kernels, str(device).encode(), is_bf16)
        self._get_size_coefficients = functools.cache(self._fit_size_coefficients)

    def get_activation_bytes(self, x: Tensor, offsets: Tensor | None, head_count: int = 1) -> int:
        """For `x`, [batch, time, ...]. It is linear, so torch.compile can keep it symbolic."""
        min_bytes, per_token, per_sequence = self._get_size_coefficients(head_count)
        token_count = x.shape[0] * x.shape[1]
        return min_bytes + per_token * token_count + per_sequence * count_sequences(x, offsets)

    def _fit_size_coefficients(self, head_count: int) -> tuple[int, int, int]:
        """A linear upper bound of the activations' size, which is linear except for rounding."""

        def get_size(token_count: int, sequence_count: int) -> int:
            counts = token_count, sequence_count, head_count
            return self.operators.get_activation_bytes(self.kernels, *counts)

        step = 1 << 24
        per_token = (get_size(4 * step, 1) - get_size(3 * step, 1)) // step + 2
        per_sequence = (get_size(4 * step, 1 + step) - get_size(4 * step, 1)) // step + 2
        return get_size(1, 1), per_token, per_sequence + per_token
