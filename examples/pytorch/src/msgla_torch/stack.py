"""A model on feature vectors, whose saved directory the C++ Stack and msgla_embed run."""

import copy
import json
import os
import tempfile
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from .block import Block, initialize_parameters
from .cache import Cache
from .config import RULES, resolve_config

_CONFIG_KEYS = {*RULES, *(rule["alias"] for rule in RULES.values() if "alias" in rule)}


class Stack(nn.Module):
    """An optional input projection, decoder blocks, a norm, and an optional output projection.

    The arguments are the keys of config.json, with its defaults; `vocab_size` is always 0.
    """

    def __init__(self, **config: Any) -> None:
        super().__init__()
        if unknown_keys := config.keys() - _CONFIG_KEYS:
            raise TypeError(f"Stack takes the keys of config.json, not {min(unknown_keys)}")
        self._config = config = resolve_config({"vocab_size": 0} | config)
        if config["num_hidden_layers"] is None:
            raise ValueError("num_hidden_layers is missing, but a Stack needs it")
        for key, expected in ("model_type", "ms_gla"), ("vocab_size", 0):
            if config[key] != expected:
                raise ValueError(f"{key} is {config[key]!r}, but a Stack needs {expected!r}")

        hidden = config["hidden_size"]
        input_size, output_size = config["input_size"], config["output_size"]
        self.input_width = input_size or hidden
        self.output_width = output_size or hidden
        self.input_proj = nn.Linear(input_size, hidden) if input_size else nn.Identity()
        layers = nn.ModuleList(Block(config, i) for i in range(config["num_hidden_layers"]))
        norm = nn.RMSNorm(hidden, config["norm_eps"])
        self.model = nn.ModuleDict({"layers": layers, "norm": norm})
        self.output_proj = nn.Linear(hidden, output_size) if output_size else nn.Identity()
        initialize_parameters(self)
        self._tensor_shapes = {name: list(t.shape) for name, t in self.state_dict().items()}

    @property
    def config(self) -> dict[str, Any]:
        """A copy of what `save_pretrained` writes as config.json, with every default explicit."""
        return {key: copy.copy(value) for key, value in self._config.items() if value is not None}

    def forward(
        self,
        x: Tensor,
        attention_mask: Tensor | None = None,
        cache: Cache | None = None,
        cu_seqlens: Tensor | None = None,
    ) -> Tensor:
        """From `x`, [batch, time, input_width], to [batch, time, output_width].

        In `attention_mask`, [batch, time], 0 marks padding, which is never read and gives 0.
        A `cache` is continued, and gradients stop at it; an empty one is the initial state.
        `cu_seqlens` packs sequences into one row.
        """
        if x.dim() != 3 or x.shape[2] != self.input_width:
            raise ValueError(f"x must be [batch, time, {self.input_width}], got {list(x.shape)}")
        is_padding = None
        if attention_mask is not None:
            if attention_mask.shape != x.shape[:2]:
                raise ValueError(
                    f"attention_mask must be {list(x.shape[:2])}, got {list(attention_mask.shape)}"
                )
            is_padding = (attention_mask == 0)[..., None]
            x = x.masked_fill(is_padding, 0)
        h = self.input_proj(x)
        for block in self.model["layers"]:
            h = block(
                h,
                attention_mask=attention_mask,
                past_key_values=cache,
                use_cache=cache is not None,
                cu_seqlens=cu_seqlens,
            )
        y = self.output_proj(self.model["norm"](h))
        return y if is_padding is None else y.masked_fill(is_padding, 0)

    def save_pretrained(self, directory: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Writes config.json, and model.safetensors in float32.

        As with `save` in C++, `directory` must be absent or empty unless `replace` is true. No file
        is replaced until both are on the disk.
        """
        directory = Path(directory)
        tensors = {name: t.float().cpu().contiguous() for name, t in self.state_dict().items()}
        self._check_tensors(tensors, f"{directory}: was not saved")
        directory.mkdir(parents=True, exist_ok=True)
        if not replace and any(directory.iterdir()):
            raise FileExistsError(f"{directory}: is not empty; pass replace=True to overwrite it")
        config_path, weights_path = directory / "config.json", directory / "model.safetensors"
        config_bytes = f"{json.dumps(self.config, indent=2)}\n".encode()
        contents = {weights_path: save(tensors, {"format": "pt"}), config_path: config_bytes}
        with tempfile.TemporaryDirectory(prefix="partial-", dir=directory) as staging:
            for path, content in contents.items():
                _write_durably(Path(staging, path.name), content)
            # A crash between the renames must not leave new weights with another config.
            if config_path.exists() and config_path.read_bytes() != config_bytes:
                config_path.unlink()
            for path in contents:
                Path(staging, path.name).replace(path)

    @classmethod
    def from_pretrained(cls, directory: str | os.PathLike[str]) -> Self:
        """Reads a directory from `save_pretrained` or the C++ `save`, as float32 on the CPU."""
        config_path = Path(directory, "config.json")
        try:
            stored = json.loads(config_path.read_bytes())
            if not isinstance(stored, dict):
                raise ValueError("is not a JSON object")
            model = cls(**resolve_config(stored))
        except ValueError as error:
            raise ValueError(f"{config_path}: {error}") from None

        weights_path = Path(directory, "model.safetensors")
        tensors = _read_tensors(weights_path)
        # As in C++, the heads' norm may have its fused or its unfused name.
        names = {_rename_to_unfused_norm(name): name for name in model._tensor_shapes}
        tensors = {names.get(_rename_to_unfused_norm(name), name): t for name, t in tensors.items()}
        model._check_tensors(tensors, str(weights_path))
        model.load_state_dict(tensors)
        return model

    def _check_tensors(self, tensors: dict[str, Tensor], error_prefix: str) -> None:
        for name in sorted(tensors.keys() | self._tensor_shapes.keys()):
            shape = list(tensors[name].shape) if name in tensors else "missing"
            expected_shape = self._tensor_shapes.get(name, "no such tensor")
            if shape != expected_shape:
                raise ValueError(
                    f"{error_prefix}: tensor {name} is {shape}, but the config has {expected_shape}"
                )
            if not torch.isfinite(tensors[name]).all():
                raise ValueError(f"{error_prefix}: tensor {name} is not finite")


def _rename_to_unfused_norm(name: str) -> str:
    return name.replace("g_norm_swish_gate.", "g_norm.")


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        with safe_open(path, "pt") as file:
            if (file.metadata() or {}).get("format") == "msgla":
                raise ValueError(f"{path}: is packed for the CPU backend; use the original")
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path}: {error}") from None


def _write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
