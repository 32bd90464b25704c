"""Runs one case on msgla and on its baselines: checks that the outputs agree, then times them."""

import ctypes
import gc
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from baseline_model import Baseline
from baseline_torch import TorchBaseline
from bridge import Workload
from devices import Call, Device, Roofline
from inference_cases import Case, PreparedCase
from lm_program import COMMANDS, time_lm
from native_baselines import NativeBaseline, PreparedCall, prepare_call
from pytorch_workload import PytorchWorkload
from suites import prepare_case
from torch import Tensor
from transformers_cases import prepare_transformers_case

DIRECT = "direct"  # the C++ layer, operator or lm, where a case reaches its kernels by another path


@dataclass
class Measurement:
    seconds: dict[str, float]  # of "msgla", of each baseline that supports the case, and of DIRECT
    relative_error: float | None
    roofline_seconds: float


def compute_expected(prepared: PreparedCase, baseline: Baseline) -> Tensor:
    assert prepared.run_baseline is not None
    if isinstance(baseline, TorchBaseline):
        baseline.chunk_size = TorchBaseline.SAFE_CHUNK_SIZE
    expected = prepared.to_msgla_layout(prepared.run_baseline())
    if isinstance(baseline, TorchBaseline):
        baseline.chunk_size = TorchBaseline.FASTEST_CHUNK_SIZE
    return expected


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual.float() - expected.float()).norm() / expected.float().norm())


@dataclass
class Comparison:
    library: ctypes.CDLL
    device: Device
    roofline: Roofline
    baseline: Baseline
    native_baselines: list[NativeBaseline]

    def measure(self, case: Case) -> Measurement:
        gc.collect()
        torch.cuda.empty_cache()
        if case.pytorch == "transformers":
            return self._measure_transformers(case)
        prepared = prepare_case(case, self.baseline, self.device)
        measure = self._measure_lm if case.kind in COMMANDS else self._measure_workload
        return Measurement(*measure(case, prepared), self._compute_roofline_seconds(case, prepared))

    def _measure_workload(
        self, case: Case, prepared: PreparedCase
    ) -> tuple[dict[str, float], float | None]:
        with ExitStack() as stack:
            direct = self._open_workload(case.workload, case, prepared, stack)
            workload = PytorchWorkload(case, prepared) if case.pytorch else direct
            native_calls = {
                baseline.name: call
                for baseline in self.native_baselines
                if (call := prepare_call(baseline, case, prepared, stack))
            }
            error = self._compute_max_error(case, prepared, workload, list(native_calls.values()))
            calls: dict[str, Call] = {"msgla": workload.run}
            if prepared.run_baseline:
                calls[self.baseline.name] = prepared.run_baseline
            calls |= {name: call for name, (call, _) in native_calls.items()}
            if case.kind == "blocks":
                calls[DIRECT] = self._open_workload(
                    f"layer/{case.shape}", case, prepared, stack
                ).run
            elif case.pytorch:
                calls[DIRECT] = direct.run
            functions = list(calls.values())
            if case.kind == "train" and self.device.name == "cuda":  # both would not fit in memory
                times = self.device.time_calls(functions[:1], use_graph=False)
                stack.close()
                times += self.device.time_calls(functions[1:])
            else:
                times = self.device.time_calls(functions, use_graph=case.pytorch != "eager")
        return dict(zip(calls, times, strict=True)), error

    def _measure_lm(
        self, case: Case, prepared: PreparedCase
    ) -> tuple[dict[str, float], float | None]:
        assert prepared.run_baseline is not None
        seconds, loss = time_lm(case, prepared, self.device.name)
        error = None
        if loss is not None:
            error = compute_relative_error(loss, compute_expected(prepared, self.baseline))
        (baseline_seconds,) = self.device.time_calls([prepared.run_baseline])
        return {"msgla": seconds, self.baseline.name: baseline_seconds}, error

    def _measure_transformers(self, case: Case) -> Measurement:
        prepared, run, step_count, logits = prepare_transformers_case(
            case, self.baseline, self.device
        )
        calls = {"msgla": run}
        if prepared.run_baseline:
            calls[self.baseline.name] = prepared.run_baseline
        times = self.device.time_calls(list(calls.values()), use_graph=False)
        seconds = {name: time / step_count for name, time in zip(calls, times, strict=True)}
        if self.device.name == "cpu":
            seconds[DIRECT] = time_lm(case, prepared, self.device.name)[0]
        error = compute_relative_error(*logits) if logits else None
        return Measurement(seconds, error, self._compute_roofline_seconds(case, prepared))

    def _open_workload(
        self, name: str, case: Case, prepared: PreparedCase, stack: ExitStack
    ) -> Workload:
        workload = stack.enter_context(
            Workload(
                self.library,
                name,
                case.lengths,
                prepared.weights,
                self.device.stream,
                case.is_masked,
            )
        )
        for array_name, tensor in prepared.inputs.items():
            workload.write(array_name, tensor)
        return workload

    def _compute_max_error(
        self,
        case: Case,
        prepared: PreparedCase,
        workload: Workload | PytorchWorkload,
        native_calls: list[PreparedCall],
    ) -> float | None:
        """The largest relative error against the baselines that compute the same function."""
        if case.uses_plain_gla or prepared.run_baseline is None or case.kind == "train":
            return None
        outputs = [compute_expected(prepared, self.baseline)]
        outputs += [output for _, output in native_calls if output is not None]
        workload.run()
        actual = workload.read("out", outputs[0])
        errors = [compute_relative_error(actual, output) for output in outputs]
        return float(torch.tensor(errors).max())  # unlike max(), this propagates NaN

    def _compute_roofline_seconds(self, case: Case, prepared: PreparedCase) -> float:
        roofline = self.roofline
        is_integer = case.weight_format.startswith("int")
        peak = roofline.int8_ops_per_second if is_integer else roofline.flops_per_second
        return max(prepared.min_bytes / roofline.bytes_per_second, prepared.min_flops / peak)
