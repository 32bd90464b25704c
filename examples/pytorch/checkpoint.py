"""Reads and writes train.py's checkpoint directories."""

import json
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

import torch
from msgla_torch.hf import MSGLAConfig, MSGLAForCausalLM
from msgla_torch.hf.tokenizer import BYTE_VOCABULARY
from safetensors.torch import load_file, save_file
from torch import Tensor

EMBEDDINGS_NAME, HEAD_NAME = "model.embeddings.weight", "lm_head.weight"
WEIGHT_FILE_NAME = re.compile(
    r"\.(safetensors|pt|pth|ckpt|distcp|gguf|ggml|onnx|h5|keras|msgpack)(\.|$)"
    r"|(model|weight|checkpoint|ckpt).*\.(bin|npz|pkl|zip|tar|tgz)(\.|$)"
    r"|^(?!.*(train|val|test|token|data)).*\.bin$",
    re.IGNORECASE,
)


def read_config(directory: Path) -> MSGLAConfig:
    path = directory / "config.json"
    try:
        # As in C++, a config without num_hidden_layers is a single layer.
        return MSGLAConfig(**{"num_hidden_layers": None} | json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise SystemExit(f"{path}: {error}") from None


def is_byte_model(directory: Path, vocab_size: int) -> bool:
    """Whether it has no tokenizer.json, or that of `create_byte_tokenizer`."""
    path = directory / "tokenizer.json"
    return vocab_size == len(BYTE_VOCABULARY) and (
        not path.exists() or json.loads(path.read_bytes())["model"]["vocab"] == BYTE_VOCABULARY
    )


def read_weights(
    directory: Path, is_tied: bool, inputs: Collection[Path]
) -> dict[str, Tensor] | None:
    """None if the directory has no weights in any format. The files `inputs` are not weights."""
    if (directory / "adapter_config.json").exists():
        raise SystemExit(f"{directory}: has a PEFT adapter; save the result of merge_and_unload()")
    index = directory / "model.safetensors.index.json"
    if os.path.lexists(directory / "model.safetensors"):
        shards = {"model.safetensors"}
    elif os.path.lexists(index):
        shards = set(json.loads(index.read_bytes())["weight_map"].values())
    else:
        excluded = {path.resolve() for path in inputs}
        for path in *directory.glob("*"), *directory.glob("*/*"):
            is_checkpoint = path.is_dir() and path.name.startswith(("checkpoint", "ckpt"))
            if (is_checkpoint or WEIGHT_FILE_NAME.search(path.name)) and (
                path.resolve() not in excluded
            ):
                raise SystemExit(
                    f"{directory}: has no model.safetensors, but has {path}; give a directory "
                    "with that file to fine-tune, or one without weights to train from scratch"
                )
        return None
    tensors = {name: t for shard in shards for name, t in load_file(directory / shard).items()}
    if is_tied and (head := tensors.pop(HEAD_NAME, None)) is not None:
        embeddings = tensors.setdefault(EMBEDDINGS_NAME, head)
        if embeddings is not head and not torch.equal(embeddings.float(), head.float()):
            raise SystemExit(
                f"{directory}: tensor lm_head.weight differs from model.embeddings.weight, but "
                "tie_word_embeddings is true; set it to false to use both tensors"
            )
    return tensors


def load_weights(model: MSGLAForCausalLM, tensors: dict[str, Tensor]) -> None:
    """`tensors` are from `read_weights`, which drops a tied head."""
    if model.config.tie_word_embeddings and EMBEDDINGS_NAME in tensors:
        tensors = tensors | {HEAD_NAME: tensors[EMBEDDINGS_NAME]}
    model.load_state_dict(tensors)


def create_output_directory(source: Path, output_directory: Path) -> None:
    """Copies the config and tokenizer. Of several runs with one output directory, one succeeds."""
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        (output_directory / "config.json").touch(exist_ok=False)
    except FileExistsError:
        raise SystemExit(f"{output_directory}: another run writes to it") from None
    for name in "config.json", "generation_config.json", "tokenizer*", "special_tokens_map.json":
        for path in filter(Path.is_file, source.glob(name)):
            shutil.copyfile(path, output_directory / path.name)


def write_weights(tensors: dict[str, Tensor], is_tied: bool, output_directory: Path) -> None:
    """Replaces model.safetensors atomically. A tied head is stored only as the embeddings."""
    tensors = {name: t for name, t in tensors.items() if not (is_tied and name == HEAD_NAME)}
    temporary_path = output_directory / "model.safetensors.partial"
    save_file(tensors, temporary_path, {"format": "pt"})
    shutil.copymode(output_directory / "config.json", temporary_path)  # safetensors sets 0600
    with temporary_path.open("rb") as file:
        os.fsync(file.fileno())
    temporary_path.replace(output_directory / "model.safetensors")
