"""How calls are timed on each device, and its measured roofline."""

import ctypes
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

Call = Callable[[], object]
ROUND_COUNT = 9


@dataclass(frozen=True)
class Roofline:
    bytes_per_second: float
    flops_per_second: float
    description: str
    int8_ops_per_second: float = 0


class Device:
    """The CPU. `CudaDevice` overrides what differs."""

    name = "cpu"
    dtype = torch.float32
    stream = 0
    slow_call_seconds = 0.25  # a slower call runs once per round
    period = 4  # other rounds have a multiple of this many calls, to cover all window offsets

    def __init__(self) -> None:
        torch.set_flush_denormal(True)

    def describe(self) -> str:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        names = (line.split(": ")[1] for line in lines if line.startswith("model name"))
        instruction_set = torch.backends.cpu.get_cpu_capability()
        return f"{next(names, 'CPU')}, {instruction_set}, {torch.get_num_threads()} thread(s)"

    def capture(self, call: Call) -> Call:
        return call

    def synchronize(self) -> None:
        """Waits for all enqueued work."""

    def time_calls(self, calls: Sequence[Call], use_graph: bool = True) -> list[float]:
        """The median seconds of each call. Rounds interleave them, so drift affects all equally."""
        calls = [self.capture(call) if use_graph else call for call in calls]
        call_counts = list(map(self._choose_call_count, calls))
        rounds = [list(map(self._time_round, calls, call_counts)) for _ in range(ROUND_COUNT)]
        return [statistics.median(times) for times in zip(*rounds, strict=True)]

    def measure_roofline(self, library: ctypes.CDLL) -> Roofline:
        rates = (ctypes.c_double * 4)()
        library.measure_cpu_roofline(torch.get_num_threads(), rates)
        bandwidth, fp32, int8, sgemm = rates
        description = (
            f"{bandwidth / 1e9:.0f} GB/s, {fp32 / 1e9:.0f} GFLOP/s in fp32 "
            f"({sgemm / 1e9:.0f} in Eigen's sgemm), {int8 / 1e9:.0f} GOP/s in int8"
        )
        return Roofline(bandwidth, fp32, description, int8)

    def warm_up(self, call: Call, call_count: int) -> None:
        """Lets the previous call's threads stop spinning, then warms this call's caches."""
        if call_count > 1:
            time.sleep(0.05 * (torch.get_num_threads() > 1))
            self._time_mean(call, call_count * torch.get_num_threads())

    def _time_round(self, call: Call, call_count: int) -> float:
        self.warm_up(call, call_count)
        return self._time_mean(call, call_count)

    def _choose_call_count(self, call: Call) -> int:
        seconds = min(self._time_mean(call, 1) for _ in range(2))
        if seconds > self.slow_call_seconds:
            return 1
        return self.period * max(1, round(0.01 / self.period / seconds))

    def _time_mean(self, call: Call, call_count: int) -> float:
        self.synchronize()
        start = time.perf_counter()
        for _ in range(call_count):
            call()
        self.synchronize()
        return (time.perf_counter() - start) / call_count


class CudaDevice(Device):
    """Calls are replayed from a CUDA graph, which removes Python's overhead."""

    name = "cuda"
    dtype = torch.bfloat16
    slow_call_seconds = 0.05
    period = 32  # at scale 8, with a state write on every fourth update

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self.stream = self._stream.cuda_stream
        torch.cuda.set_stream(self._stream)

    def describe(self) -> str:
        return f"{torch.cuda.get_device_name()}, bf16"

    def measure_roofline(self, library: ctypes.CDLL) -> Roofline:
        size = 4096
        matrix = torch.randn(size, size, device=self.name, dtype=self.dtype)
        source = torch.ones(2**28, device=self.name, dtype=self.dtype)
        target = torch.empty_like(source)
        copy_seconds, gemm_seconds = self.time_calls(
            [lambda: torch.neg(source, out=target), lambda: matrix @ matrix.T]
        )
        bandwidth, flops = 2 * source.nbytes / copy_seconds, 2 * size**3 / gemm_seconds
        return Roofline(
            bandwidth, flops, f"{bandwidth / 1e12:.1f} TB/s, {flops / 1e12:.0f} TFLOP/s"
        )

    def warm_up(self, call: Call, call_count: int) -> None:
        """A GPU needs no warm-up between rounds."""

    def capture(self, call: Call) -> Call:
        call()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            call()
        return graph.replay

    def synchronize(self) -> None:
        self._stream.synchronize()
