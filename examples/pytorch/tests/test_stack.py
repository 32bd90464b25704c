"""Stack, and its saved directories in PyTorch and in C++."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import pytest
import torch
from msgla_torch import Cache, Stack
from safetensors.torch import load_file, save_file
from support import HIDDEN_SIZE, assert_all_close, assert_close, run_backward

TESTS = Path(__file__).parent
ROOT = TESTS.parents[2]
CONFIG = {"hidden_size": HIDDEN_SIZE, "num_hidden_layers": 2, "input_size": 13, "output_size": 3}


def make_stack(**options: Any) -> Stack:
    """No parameter keeps its initial value, and the residuals are small enough for eps to count."""
    model = Stack(**CONFIG | options)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
    return model


def read_files(directory: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_saved_directory_gives_the_same_outputs_in_cpp(tmp_path: Path) -> None:
    model, x = make_stack(), torch.randn(1, 37, 13)
    model.save_pretrained(tmp_path / "model")
    program = tmp_path / "run_stack"
    options = "-std=c++20", f"-I{ROOT / 'include'}", "-isystem/usr/include/eigen3", f"-o{program}"
    subprocess.check_call([os.environ.get("CXX", "g++"), *options, TESTS / "run_stack.cpp"])
    output = subprocess.check_output([program, tmp_path / "model"], input=x.numpy().tobytes())
    actual = torch.frombuffer(bytearray(output), dtype=torch.float32).view(1, 37, 3)
    assert_close(actual, model(x), 2e-5)


@pytest.mark.parametrize("omitted_key", [None, "input_size", "output_size"])
def test_from_pretrained_restores_the_model(tmp_path: Path, omitted_key: str | None) -> None:
    model = make_stack(**({omitted_key: None} if omitted_key else {}))
    model.save_pretrained(tmp_path)
    loaded, x = Stack.from_pretrained(str(tmp_path)), torch.randn(2, 9, model.input_width)
    assert loaded.config == model.config == json.loads((tmp_path / "config.json").read_text())
    assert loaded(x).shape == (2, 9, HIDDEN_SIZE if omitted_key == "output_size" else 3)
    assert torch.equal(loaded(x), model(x))


def test_from_pretrained_takes_either_name_of_the_norm(tmp_path: Path) -> None:
    model, x = make_stack(), torch.randn(1, 9, 13)
    model.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(model.config | {"fuse_norm": False, "a": 1}))
    assert torch.equal(Stack.from_pretrained(tmp_path)(x), model(x))


def test_cache_and_packing_match_whole_sequences() -> None:
    model, x, cache = make_stack(), torch.randn(2, 11, 13), Cache()
    with torch.no_grad():
        expected = model(x)
        parts = [model(part, cache=cache) for part in x.split([5, 1, 5], 1)]
        packed = model(x.view(1, 22, 13), cu_seqlens=torch.tensor([0, 11, 22]))
    assert_all_close([torch.cat(parts, 1), packed.view(2, 11, 3)], [expected, expected], 2e-5)


def test_padding_is_never_read_and_gives_zero() -> None:
    model, x = make_stack(), torch.randn(1, 11, 13)
    mask = torch.arange(11)[None] % 4 != 0
    expected = run_backward(model(x[mask][None])[0], model.parameters())
    y = model(x.masked_fill(~mask[..., None], torch.nan), mask)
    assert not y[~mask].any()
    assert_all_close(run_backward(y[mask], model.parameters()), expected, 1e-4)


def test_invalid_arguments_are_named() -> None:
    with pytest.raises(TypeError, match="not hiden_size"):
        Stack(hiden_size=8)
    with pytest.raises(ValueError, match="num_hidden_layers is missing"):
        Stack(hidden_size=8)
    with pytest.raises(ValueError, match="input_size is 13, but that needs vocab_size 0, not 256"):
        make_stack(vocab_size=256)
    with pytest.raises(ValueError, match=r"x must be \[batch, time, 13\], got \[4, 13\]"):
        make_stack()(torch.zeros(4, 13))


def test_save_replaces_only_on_request_and_never_with_an_invalid_model(tmp_path: Path) -> None:
    make_stack().save_pretrained(tmp_path)
    original_files, model = read_files(tmp_path), make_stack(output_size=5)
    with pytest.raises(FileExistsError, match="replace=True"):
        model.save_pretrained(tmp_path)
    diverged = make_stack()
    diverged.get_parameter("output_proj.bias").data[1] = torch.inf
    with pytest.raises(ValueError, match=r"output_proj\.bias is not finite"):
        diverged.save_pretrained(tmp_path, replace=True)
    assert read_files(tmp_path) == original_files

    model.save_pretrained(tmp_path, replace=True)
    assert read_files(tmp_path).keys() == original_files.keys()
    assert Stack.from_pretrained(tmp_path).output_width == 5


def test_invalid_directories_are_rejected_with_their_cause(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match=r"config\.json: vocab_size is 256, but a Stack needs 0"):
        Stack.from_pretrained(ROOT / "examples/lm/demo-model")
    make_stack().save_pretrained(tmp_path)
    path = tmp_path / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(tensors | {"input_proj.bias": torch.zeros(2)}, path)
    with pytest.raises(ValueError, match=r"input_proj\.bias is \[2\], but the config has \[64\]"):
        Stack.from_pretrained(tmp_path)
    save_file(tensors, path, {"format": "msgla"})
    with pytest.raises(ValueError, match="is packed"):
        Stack.from_pretrained(tmp_path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"model\.safetensors: "):
        Stack.from_pretrained(tmp_path)
