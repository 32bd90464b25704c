"""msgla's workloads, called through bridge.cpp."""

import ctypes
from collections.abc import Mapping, Sequence
from ctypes import c_char_p, c_size_t, c_void_p

import torch

FillTensor = ctypes.CFUNCTYPE(None, c_char_p, c_void_p, c_size_t)


class Workload:
    """A context manager. Inputs and outputs have the names that workloads.cpp gives them."""

    def __init__(
        self,
        library: ctypes.CDLL,
        name: str,
        lengths: Sequence[int],
        weights: Mapping[str, torch.Tensor],
        cuda_stream: int,
        is_masked: bool = False,
    ) -> None:
        def fill(tensor: bytes, values: int, count: int) -> None:
            array = (ctypes.c_float * count).from_address(values)
            torch.frombuffer(array, dtype=torch.float32).copy_(weights[tensor.decode()].flatten())

        self._library = library
        self._handle = c_void_p()
        self._call(
            "open",
            ctypes.byref(self._handle),
            name.encode(),
            (ctypes.c_int * len(lengths))(*lengths),
            len(lengths),
            torch.get_num_threads(),
            c_void_p(cuda_stream),
            is_masked,
            FillTensor(fill) if weights else None,
        )
        self._run = library.workload_run  # looked up once: some runs take a microsecond
        self._run.restype = c_char_p

    def __enter__(self) -> "Workload":
        return self

    def __exit__(self, *_: object) -> None:
        self._call("close", self._handle)

    def run(self) -> None:
        if message := self._run(self._handle):
            raise RuntimeError(message.decode())

    def write(self, name: str, tensor: torch.Tensor) -> None:
        self._copy("write", name, tensor.contiguous())

    def read(self, name: str, like: torch.Tensor) -> torch.Tensor:
        tensor = like.new_empty(like.shape)
        self._copy("read", name, tensor)
        return tensor

    def _copy(self, action: str, name: str, tensor: torch.Tensor) -> None:
        address = c_void_p(tensor.data_ptr())
        self._call(action, self._handle, name.encode(), address, c_size_t(tensor.nbytes))

    def _call(self, action: str, *arguments: object) -> None:
        function = getattr(self._library, f"workload_{action}")
        function.restype = c_char_p
        if message := function(*arguments):
            raise RuntimeError(message.decode())
