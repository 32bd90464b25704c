"""A CPU baseline: ggml's GLA operator and its GEMMs, called through its C interface."""

import ctypes
import itertools
import math
import sys
import timeit
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from baseline_model import BLOCK_COUNT, VOCAB_SIZE, GemmShape
from torch import Tensor

TYPES = {"F32": 0, "Q4_0": 2, "Q8_0": 8, "Q4_K": 12, "IQ4_XS": 23, "BF16": 30}
POOLING_PERIOD = 4
TRIAL_BLOCK_COUNT = 4  # of the models that select the fastest storage
DISTINCT_ROW_COUNT = 16  # of a random matrix, as some types are slow to quantize


class Storage(NamedTuple):
    type_name: str
    is_repacked: bool = False


# The counterparts of each weight format. ggml rounds the inputs of a BF16 GEMM, as bf16_dot does.
STORAGES = {
    "bf16": [Storage("BF16")],
    "bf16_dot": [Storage("BF16")],
    "int8": [Storage("Q8_0")],
    "int4": [Storage("Q4_0", True), Storage("Q4_K", True), Storage("Q4_K"), Storage("IQ4_XS")],
}

SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "version": (c_char_p,),
    "free": (None, c_void_p),
    "nbytes": (c_size_t, c_void_p),
    "new_graph": (c_void_p, c_void_p),
    "new_tensor_3d": (c_void_p, c_void_p, c_int, c_int64, c_int64, c_int64),
    "mul_mat": (c_void_p,) * 4,
    "gated_linear_attn": (*(c_void_p,) * 7, c_float),
    "build_forward_expand": (None, c_void_p, c_void_p),
    "quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p),
    "backend_cpu_init": (c_void_p,),
    "backend_cpu_reg": (c_void_p,),
    "backend_cpu_buffer_type": (c_void_p,),
    "backend_cpu_set_n_threads": (None, c_void_p, c_int),
    "backend_get_device": (c_void_p, c_void_p),
    "backend_reg_get_proc_address": (c_void_p, c_void_p, c_char_p),
    "backend_alloc_ctx_tensors_from_buft": (c_void_p,) * 3,
    "backend_buffer_free": (None, c_void_p),
    "backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "backend_graph_compute": (c_int, c_void_p, c_void_p),
    "backend_tensor_alloc": (c_int, c_void_p, c_void_p, c_void_p),
    "get_data": (c_void_p, c_void_p),
    "log_set": (None, c_void_p, c_void_p),
}
IGNORE_LOG = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)(lambda *_: None)


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class GgmlBaseline:
    """Each call registers its allocations with `stack`, which frees them."""

    name = "ggml"

    def __init__(self, prefix: Path) -> None:
        ctypes.CDLL(str(prefix / "lib/libggml-base.so"))
        library = ctypes.CDLL(str(prefix / "lib/libggml-cpu.so"))
        self._c: dict[str, Any] = {}
        for name, (result, *arguments) in {**SIGNATURES, "init": (c_void_p, InitParams)}.items():
            self._c[name] = function = library[f"ggml_{name}"]
            function.restype, function.argtypes = result, arguments
        self._c["log_set"](IGNORE_LOG, None)
        self.version = self._c["version"]().decode()
        self._backend = self._c["backend_cpu_init"]()
        self._c["backend_cpu_set_n_threads"](self._backend, torch.get_num_threads())

    def prepare_gla(
        self, inputs: Sequence[Tensor], stack: ExitStack
    ) -> tuple[Callable[[], Any], Tensor]:
        """Its heads are square, so each of ours is several. Its gates come exponentiated."""
        q, k, v, log_gate = inputs
        size = q.shape[-1]
        q, k, g = (x.repeat_interleave(v.shape[-1] // size, 1) for x in (q, k, log_gate.exp()))
        arguments = (k, v.reshape(q.shape), q, g, torch.zeros(1, 1, q[0].numel() * size))
        context = self._create_context(stack)
        tensors = [self._create_tensor(context, "F32", x.shape) for x in arguments]
        result = self._c["gated_linear_attn"](context, *tensors, size**-0.5)
        self._allocate(context, stack)
        for tensor, values in zip(tensors, arguments, strict=True):
            self._set_tensor(tensor, values.contiguous())
        call = partial(
            self._c["backend_graph_compute"], self._backend, self._build_graph(context, [result])
        )
        call()
        out = torch.empty_like(inputs[2])
        self._c["backend_tensor_get"](result, out.data_ptr(), 0, out.nbytes)
        return call, out

    def prepare_gemms(
        self,
        block: Sequence[GemmShape],
        weight_format: str,
        row_count: int,
        is_decode: bool,
        stack: ExitStack,
    ) -> Callable[[], Any]:
        """A model's GEMMs alone, in the fastest counterpart of `weight_format`."""
        head = GemmShape(VOCAB_SIZE, block[0].input_count, 1)

        def prepare(storage: Storage, block_count: int, stack: ExitStack) -> Callable[[], Any]:
            gemms = [*list(block) * block_count, head]
            return self._prepare_graphs(gemms, storage, row_count, is_decode, stack)

        def time_trial(storage: Storage) -> float:
            with ExitStack() as trial_stack:
                call = prepare(storage, TRIAL_BLOCK_COUNT, trial_stack)
                seconds = min(timeit.repeat(call, number=POOLING_PERIOD**is_decode, repeat=3))
            print(f"ggml trial: {storage}, {seconds * 1e3:.1f} ms", file=sys.stderr)
            return seconds

        storages = STORAGES[weight_format]
        fastest = min(storages, key=time_trial) if len(storages) > 1 else storages[0]
        return prepare(fastest, BLOCK_COUNT, stack)

    def _prepare_graphs(
        self,
        gemms: Sequence[GemmShape],
        storage: Storage,
        row_count: int,
        is_decode: bool,
        stack: ExitStack,
    ) -> Callable[[], Any]:
        """The last of `gemms` is the head. A coarse branch runs only as often as ours does."""
        head = gemms[-1]
        stored, context = self._create_context(stack), self._create_context(stack)
        matrices = [
            self._create_tensor(stored, storage.type_name, (1, p.output_count, p.input_count))
            for p in gemms
        ]
        self._allocate(stored, stack, repacked=storage.is_repacked)
        values = {p: self._make_random_weight(p, storage.type_name) for p in set(gemms)}
        for matrix, gemm in zip(matrices, gemms, strict=True):
            self._set_tensor(matrix, values[gemm])

        row_counts = {
            p: row_count if is_decode else 1 if p is head else row_count // p.scale for p in values
        }
        inputs = {
            p: self._create_tensor(context, "F32", (1, row_counts[p], p.input_count))
            for p in values
        }
        outputs = {
            p: self._create_tensor(context, "F32", (1, row_counts[p], p.output_count))
            for p in values
        }
        buffer = self._allocate(context, stack)
        results = []
        for matrix, gemm in zip(matrices, gemms, strict=True):
            results.append(self._c["mul_mat"](context, matrix, inputs[gemm]))
            shared = self._c["get_data"](outputs[gemm])  # as in a model, blocks reuse it
            self._c["backend_tensor_alloc"](buffer, results[-1], shared)
        graphs = [
            self._build_graph(
                context, [r for r, p in zip(results, gemms, strict=True) if t % p.scale == 0]
            )
            for t in range(POOLING_PERIOD if is_decode else 1)
        ]
        for gemm, tensor in inputs.items():
            self._set_tensor(tensor, torch.randn(row_counts[gemm], gemm.input_count))
        graph_cycle = itertools.cycle(graphs)
        return lambda: self._c["backend_graph_compute"](self._backend, next(graph_cycle))

    def _create_context(self, stack: ExitStack) -> int:
        context = self._c["init"](InitParams(2**24, None, True))
        stack.callback(self._c["free"], context)
        return context

    def _create_tensor(self, context: int, type_name: str, shape: Sequence[int]) -> int:
        return self._c["new_tensor_3d"](context, TYPES[type_name], *reversed(shape))

    def _allocate(self, context: int, stack: ExitStack, repacked: bool = False) -> int:
        buffer_type = self._c["backend_cpu_buffer_type"]()
        if repacked:
            address = self._c["backend_reg_get_proc_address"](
                self._c["backend_cpu_reg"](), b"ggml_backend_dev_get_extra_bufts"
            )
            get_extra_buffer_types = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address)
            buffer_type = (
                get_extra_buffer_types(self._c["backend_get_device"](self._backend))[0]
                or buffer_type
            )
        buffer = self._c["backend_alloc_ctx_tensors_from_buft"](context, buffer_type)
        stack.callback(self._c["backend_buffer_free"], buffer)
        return buffer

    def _make_random_weight(self, gemm: GemmShape, type_name: str) -> Tensor:
        values = 0.02 * torch.randn(DISTINCT_ROW_COUNT, gemm.input_count)
        stored = torch.empty(values.nbytes, dtype=torch.uint8)
        byte_count = self._c["quantize_chunk"](
            TYPES[type_name], values.data_ptr(), stored.data_ptr(), 0, *values.shape, None
        )
        return stored[:byte_count].repeat(math.ceil(gemm.output_count / DISTINCT_ROW_COUNT))

    def _set_tensor(self, tensor: int, values: Tensor) -> None:
        self._c["backend_tensor_set"](tensor, values.data_ptr(), 0, self._c["nbytes"](tensor))

    def _build_graph(self, context: int, results: Sequence[int]) -> int:
        graph = self._c["new_graph"](context)
        for result in results:
            self._c["build_forward_expand"](graph, result)
        return graph
