"""The layer against recorded runs of the paper's code."""

import json
import os
from pathlib import Path

import pytest
import torch
from msgla_torch import MultiScaleGatedLinearAttention
from safetensors.torch import load_file
from support import Target, assert_close

DATA = os.environ.get("MSGLA_TEST_DATA")
CASES = sorted(Path(DATA, "layers").iterdir()) if DATA else []


@pytest.mark.skipif(not DATA, reason="MSGLA_TEST_DATA is not set")
@pytest.mark.parametrize("directory", CASES, ids=[directory.name for directory in CASES])
def test_recorded_layer(target: Target, directory: Path) -> None:
    config = json.loads((directory / "config.json").read_bytes())
    del config["model_type"]
    layer = MultiScaleGatedLinearAttention(**config)
    layer.load_state_dict(load_file(directory / "model.safetensors"))
    layer.to(target.device, target.dtype)
    case = load_file(directory / "case.safetensors", target.device)
    x, mask = case["x"].to(target.dtype).requires_grad_(), case.get("mask")

    with torch.no_grad():
        assert_close(layer(x, mask)[0], case["y"], target.output_tolerance, "y")
    assert_close(layer(x, mask)[0], case["y"], target.output_tolerance, "y in training")
    layer.padding = "grid"
    y = layer(x, mask)[0]
    assert_close(y, case.get("y_grid", case["y"]), target.output_tolerance, "y on the grid")
    if target.dtype != torch.float32:
        return  # rounding the inputs moves some of these gradients by a third
    y.backward(case["dy"])
    for name, tensor in ("dx", x), *layer.named_parameters("grad"):
        assert tensor.grad is not None
        assert_close(tensor.grad, case[name], target.gradient_tolerance, name)
