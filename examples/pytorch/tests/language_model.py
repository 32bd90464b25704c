"""The language model of the tests, whose layer is that of support.py, and `./run lm` on it."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import torch
from msgla_torch.hf import MSGLAConfig, MSGLAForCausalLM
from support import HIDDEN_SIZE
from torch import Tensor

ROOT = Path(__file__).parents[3]
TEXT = ROOT / "LICENSE"
CONFIG: dict[str, Any] = {
    "model_type": "ms_gla",
    "hidden_size": HIDDEN_SIZE,
    "num_hidden_layers": 2,
    "intermediate_size": 96,
    "vocab_size": 256,
    "tie_word_embeddings": True,
}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


def make_model() -> MSGLAForCausalLM:
    """Its weights are large enough that each prediction depends on the context."""
    return MSGLAForCausalLM(MSGLAConfig(**CONFIG, initializer_range=0.2)).eval()


def read_text_ids() -> Tensor:
    """[1, time]"""
    return torch.tensor([list(TEXT.read_bytes())])


def run_json_lines(*command: object) -> list[Any]:
    output = subprocess.check_output(list(map(str, command)), env=os.environ | LOOPBACK, text=True)
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def run_lm(directory: Path, *arguments: object) -> dict[str, Any]:
    (report,) = run_json_lines(ROOT / "run", "lm", directory, *arguments, "--json")
    return report
