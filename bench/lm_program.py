"""A case on `./run lm`, with its model saved as a Hugging Face directory."""

import json
import re
import statistics
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy
import torch
from baseline_model import BLOCK_COUNT, EPS, HEAD_COUNT, VOCAB_SIZE, Shape, compute_mlp_width
from inference_cases import Case, PreparedCase
from torch import Tensor

COMMANDS = "generate", "score", "lm-train"
RUN_COUNT = 3
# A GPU loads its kernels during the first document, which the baseline's time leaves out.
DOCUMENT_COUNTS = {"cpu": 1, "cuda": 32}
RUN_SCRIPT = Path(__file__).parents[1] / "run"


def time_lm(case: Case, prepared: PreparedCase, device: str) -> tuple[float, Tensor | None]:
    """Returns the seconds that lm reports per generated token, document or step, and the loss."""
    token_count = sum(case.lengths)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        save_model(case.shape, prepared.weights, directory)
        command = [str(RUN_SCRIPT), "lm", name, case.kind.removeprefix("lm-"), "--backend", device]
        command += ["--threads", str(torch.get_num_threads())] if device == "cpu" else []
        if case.kind == "lm-train":
            return time_training_step(command, case, directory), None
        if case.kind == "generate":
            command += ["--prompt", "a", "--temperature", "0", "--max-tokens", str(token_count)]
        else:
            (directory / "text").write_bytes(bytes(prepared.inputs["tokens"][1:].tolist()))
            command += [*[str(directory / "text")] * DOCUMENT_COUNTS[device], "--json"]
        outputs, speeds = zip(*(run_lm(command) for _ in range(RUN_COUNT)), strict=True)
    if case.kind == "generate":
        return 1 / statistics.median(speeds), None
    loss = torch.tensor(json.loads(outputs[0])["mean_nll"], device=device)
    return token_count / statistics.median(speeds), loss


def run_lm(command: list[str]) -> tuple[str, float]:
    """The output, and the tokens per second."""
    process = subprocess.run(command, capture_output=True, text=True)
    speed = re.search(r"([0-9.]+) tokens/s$", process.stderr)
    if process.returncode != 0 or speed is None:
        raise RuntimeError(f"lm reported no speed:\n{process.stderr}")
    return process.stdout, float(speed[1])


def time_training_step(command: list[str], case: Case, directory: Path) -> float:
    """The mean seconds between lm's first two progress lines. The first step loads the kernels."""
    tokens = directory / "tokens.npy"
    numpy.save(tokens, numpy.random.default_rng(0).integers(VOCAB_SIZE, size=2**20, dtype="int32"))
    options = [str(tokens), "--out", str(directory / "trained"), "--steps", "10000"]
    options += ["--batch", str(len(case.lengths)), "--context", str(case.lengths[0])]
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        lines, reports = [], []
        for line in process.stderr:
            lines.append(line)
            if match := re.match(r"step (\d+)/.* ([0-9.]+) tokens/s", line):
                step = int(match[1])
                reports.append((step, step * sum(case.lengths) / float(match[2])))
            if len(reports) == 2:
                process.kill()  # any other signal would make it save
                (first_step, first_seconds), (last_step, last_seconds) = reports
                return (last_seconds - first_seconds) / (last_step - first_step)
    raise RuntimeError(f"lm reported no speed:\n{''.join(lines)}")


def save_model(shape: str, weights: Mapping[str, Tensor], directory: Path) -> None:
    from safetensors.torch import save_file

    (directory / "config.json").write_text(json.dumps(make_config(Shape.parse(shape))))
    (directory / "tokenizer.json").write_text(json.dumps(make_byte_tokenizer()))
    # The baseline's model has a second, private name for most tensors.
    weights = {name: tensor for name, tensor in weights.items() if not name.startswith("_")}
    save_file(weights, directory / "model.safetensors")


def make_config(shape: Shape) -> dict[str, object]:
    return {
        "model_type": "ms_gla",
        "hidden_size": shape.hidden,
        "scales": shape.scales,
        "num_heads": HEAD_COUNT,
        "num_hidden_layers": BLOCK_COUNT,
        "intermediate_size": compute_mlp_width(shape.hidden),
        "vocab_size": VOCAB_SIZE,
        "use_short_conv": shape.has_conv,
        "norm_eps": EPS,
        "eos_token_id": None,
    }


def make_byte_tokenizer() -> dict[str, object]:
    """A text without spaces becomes the id 0, then its bytes. Other ids fill the vocabulary."""
    pieces = ["▁", *(f"<0x{byte:02X}>" for byte in range(1, 256)), "<0x00>"]
    pieces += (f"[{index}]" for index in range(len(pieces), VOCAB_SIZE))
    normalizers = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    decoders = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocab, "merges": []},
    }
