"""A case on this checkout's PyTorch package, called as its baseline is."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

import torch
from baseline_model import EPS
from inference_cases import Case, PreparedCase
from torch import Tensor


def import_package(name: str) -> ModuleType:
    """From this checkout, even if another version is installed."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples/pytorch/src"))
    return importlib.import_module(name)


class PytorchWorkload:
    """Has the interface of Workload, for the forward and backward pass of a layer or operator."""

    def __init__(self, case: Case, prepared: PreparedCase) -> None:
        package = import_package("msgla_torch")
        inputs = {name: tensor.detach() for name, tensor in prepared.inputs.items()}
        self._dy = inputs.pop("dy")
        if case.kind == "operator+backward":
            q, k, v, g = (case.unpack(tensor).requires_grad_() for tensor in inputs.values())
            self._forward, self._inputs = lambda: package.gla(q, k, v, g)[0], [g, q, k, v]
        else:
            x, self._dy = case.unpack(inputs["x"]).requires_grad_(), case.unpack(self._dy)
            scales = list(map(int, case.shape.split(":")[1].split(",")))
            layer = package.MultiScaleGatedLinearAttention(
                hidden_size=x.shape[-1], scales=scales, norm_eps=EPS
            )
            layer.to(x).load_state_dict(prepared.weights)
            self._forward, self._inputs = lambda: layer(x)[0], [x, *layer.parameters()]

    @torch.enable_grad()
    def run(self) -> None:
        self._out = torch.autograd.grad(self._forward(), self._inputs, self._dy)[0]

    def read(self, name: str, like: Tensor) -> Tensor:
        return self._out.view_as(like)
