"""A language model in NumPy's fp64, token by token. It shares no code with the library.

Of a config's options it knows the pooling and the fusion; the others must have their defaults.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


class ForwardResult(NamedTuple):
    log_probabilities: Array  # [tokens, vocab]
    routes: Array  # [layers, tokens, branches]
    log_gates: list[list[Array]]  # [layer][branch]: [tokens, key channels]; 0 between updates


def read_tensors(path: Path) -> dict[str, Array]:
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        data = content[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
        if entry["dtype"] == "BF16":
            data = (np.frombuffer(data, "<u2").astype("<u4") << 16).tobytes()
        tensors[name] = np.frombuffer(data, "<f4").astype(np.float64).reshape(entry["shape"])
    return tensors


def silu(x: Array) -> Array:
    return x / (1 + np.exp(-x))


def log_softmax(x: Array) -> Array:
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


class Model:
    def __init__(self, directory: Path) -> None:
        self.config = json.loads((directory / "config.json").read_text())
        self.tensors = read_tensors(directory / "model.safetensors")
        self.is_plain_gla = self.config["model_type"] == "gla"
        self.scales: list[int] = [1] if self.is_plain_gla else self.config["scales"]
        self.tokenizer = None
        if (directory / "tokenizer.json").exists():
            from tokenizers import Tokenizer

            self.tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text).ids if self.tokenizer else list(text.encode())

    def decode(self, tokens: list[int]) -> str:
        if self.tokenizer:
            return self.tokenizer.decode(tokens)
        return bytes(tokens).decode(errors="replace")

    def linear(self, x: Array, name: str) -> Array:
        return x @ self.tensors[f"{name}.weight"].T + self.tensors.get(f"{name}.bias", 0)

    def norm(self, x: Array, name: str) -> Array:
        rms = np.sqrt((x * x).mean(-1, keepdims=True) + self.config["norm_eps"])
        return x / rms * self.tensors[f"{name}.weight"]

    def run_branch(self, x: Array, name: str, scale: int) -> tuple[Array, Array]:
        """Each token's held output, and its log-gates."""
        windows = x[: len(x) // scale * scale].reshape(-1, scale, x.shape[1])
        u = windows[:, -1] if self.config.get("pool_mode") == "last" else windows.mean(1)
        value_dim = len(self.tensors[f"{name}.g_norm_swish_gate.weight"])
        head_count = len(self.tensors[f"{name}.v_proj.weight"]) // value_dim
        q, k, v, g = (
            self.linear(u, f"{name}.{part}_proj").reshape(len(u), head_count, -1) for part in "qkvg"
        )
        logits = self.linear(self.linear(u, f"{name}.gk_proj.0"), f"{name}.gk_proj.1")
        gates = -np.logaddexp(0, -logits) / 16
        decay = np.exp(gates).reshape(k.shape)
        state = np.zeros((head_count, k.shape[2], value_dim))
        o = np.empty_like(v)
        for i in range(len(u)):
            state = decay[i, :, :, None] * state + k[i, :, :, None] * v[i, :, None]
            o[i] = (q[i, :, None] @ state)[:, 0] / np.sqrt(k.shape[2])
        o = self.norm(o, f"{name}.g_norm_swish_gate") * silu(g)
        y = self.linear(o.reshape(len(u), -1), f"{name}.o_proj")
        held = np.concatenate([np.zeros((scale - 1, x.shape[1])), y.repeat(scale, 0)])
        token_gates = np.zeros((len(x), gates.shape[1]))
        token_gates[scale - 1 :: scale] = gates
        return held[: len(x)], token_gates

    def run(self, tokens: list[int], ablated_branch: int | None = None) -> ForwardResult:
        """From a zero state, and without the output of `ablated_branch`."""
        embeddings = self.tensors["model.embeddings.weight"]
        h = embeddings[tokens]
        routes, log_gates = [], []
        for layer in range(self.config["num_hidden_layers"]):
            block = f"model.layers.{layer}"
            x = self.norm(h, f"{block}.attn_norm")
            if self.is_plain_gla or self.config["fuse_mode"] == "mean":
                weights = np.full((len(x), len(self.scales)), 1 / len(self.scales))
            else:
                weights = np.exp(log_softmax(self.linear(x, f"{block}.attn.fuse")))
            gates = []
            for b, scale in enumerate(self.scales):
                name = f"{block}.attn" if self.is_plain_gla else f"{block}.attn.branches.{b}"
                held, branch_gates = self.run_branch(x, name, scale)
                gates.append(branch_gates)
                if b != ablated_branch:
                    h = h + weights[:, b, None] * held
            routes.append(weights)
            log_gates.append(gates)
            z = self.norm(h, f"{block}.mlp_norm")
            gate, up = (self.linear(z, f"{block}.mlp.{part}_proj") for part in ("gate", "up"))
            h = h + self.linear(silu(gate) * up, f"{block}.mlp.down_proj")
        logits = self.norm(h, "model.norm") @ self.tensors.get("lm_head.weight", embeddings).T
        return ForwardResult(log_softmax(logits), np.array(routes), log_gates)
