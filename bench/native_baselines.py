"""The optional CPU baselines, ggml and ONNX Runtime, and the cases that each supports."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from baseline_ggml import GgmlBaseline
from baseline_model import list_block_gemms
from inference_cases import Case, PreparedCase
from torch import Tensor

# A call to time, and the output of its first run if that should equal msgla's.
PreparedCall = tuple[Callable[[], Any], Tensor | None]


class NativeBaseline(Protocol):
    name: str
    version: str

    def prepare_gla(self, inputs: Sequence[Tensor], stack: ExitStack) -> PreparedCall:
        """One sequence of q, k, v and log-gates, each [time, heads, channels]."""


def load_installed(ggml_prefix: Path | None) -> list[NativeBaseline]:
    baselines: list[NativeBaseline] = [GgmlBaseline(ggml_prefix)] if ggml_prefix else []
    if find_spec("onnxruntime") and find_spec("onnx"):
        from baseline_onnx import OnnxBaseline

        baselines.append(OnnxBaseline())
    return baselines


def prepare_call(
    baseline: NativeBaseline, case: Case, prepared: PreparedCase, stack: ExitStack
) -> PreparedCall | None:
    if case.kind == "operator":
        return baseline.prepare_gla(list(prepared.inputs.values()), stack)
    if case.weight_format and isinstance(baseline, GgmlBaseline):
        is_decode = case.kind == "decode"
        row_count = len(case.lengths) if is_decode else sum(case.lengths)
        gemms = list_block_gemms(case.shape)
        return baseline.prepare_gemms(gemms, case.weight_format, row_count, is_decode, stack), None
    return None
