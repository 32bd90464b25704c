"""The files that train.py reads and writes."""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoint import create_output_directory, is_byte_model, read_config, read_weights
from msgla_torch.hf import create_byte_tokenizer
from safetensors.torch import save_file
from token_file import read_tokens

IDS = np.arange(1, 201)
UINT16_IDS = IDS.astype("<u2").tobytes()


def encode_npy(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def encode_llmc_header(magic_number: int, token_count: int) -> bytes:
    return np.array([magic_number, 1, token_count, *[0] * 253], "<i4").tobytes()


READABLE_FILES = {
    "text.txt": bytes(IDS.tolist()),
    "ids.BIN": UINT16_IDS,
    "int64.npy": encode_npy(IDS),
    "rows.NPY": encode_npy(np.asfortranarray(IDS.reshape(4, 50), ">u2")),
    "gpt2.bin": encode_llmc_header(20240520, 200) + UINT16_IDS,
    "llama.bin": encode_llmc_header(20240801, 200) + IDS.astype("<u4").tobytes(),
}
REJECTED_FILES = {
    "uint32.bin": (IDS.astype("<u4").tobytes(), "elements are wider"),
    "int64.bin": (IDS.astype("<i8").tobytes(), "elements are wider"),
    "uint16.tokens": (UINT16_IDS, "elements are wider"),
    "large.bin": (UINT16_IDS + b"\0\1", "token 256 is outside"),
    "negative.npy": (encode_npy(IDS - 101), "token -100 is outside"),
    "float.npy": (encode_npy(IDS / 2), "has dtype float64"),
    "truncated.bin": (encode_llmc_header(20240520, 201) + UINT16_IDS, "header says 201"),
    "text.txt.gz": (gzip.compress(bytes(IDS.tolist())), "is gzip"),
    "utf16.txt": ("some text".encode("utf-16"), "is UTF-16"),
}


@pytest.mark.parametrize("name", READABLE_FILES)
def test_token_files_are_read(tmp_path: Path, name: str) -> None:
    (tmp_path / name).write_bytes(READABLE_FILES[name])
    assert read_tokens(tmp_path / name, 256, True, 2).tolist() == IDS.tolist()


@pytest.mark.parametrize("name", REJECTED_FILES)
def test_token_files_are_rejected_with_the_cause(tmp_path: Path, name: str) -> None:
    content, message = REJECTED_FILES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SystemExit, match=f"{name}: .*{message}"):
        read_tokens(tmp_path / name, 256, True, 2)


@pytest.mark.parametrize(
    "name", ["model.pt", "model.bin", "model.gguf", "checkpoint-500/x", "run/model.safetensors"]
)
def test_weights_in_an_unknown_file_are_an_error(tmp_path: Path, name: str) -> None:
    for other_name in "config.json", "train.bin", "book.bin":
        (tmp_path / other_name).touch()
    assert read_weights(tmp_path, False, [tmp_path / "book.bin"]) is None
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    with pytest.raises(SystemExit, match=Path(name).parts[0]):
        read_weights(tmp_path, False, [tmp_path / "book.bin"])


def test_only_the_current_shards_are_read(tmp_path: Path) -> None:
    for name, value in ("model-1", 1), ("model-old", 2):
        save_file({"w": torch.tensor(value)}, tmp_path / f"{name}.safetensors")
    index = {"weight_map": {"w": "model-1.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert read_weights(tmp_path, False, []) == {"w": 1}
    save_file({"w": torch.tensor(3)}, tmp_path / "model.safetensors")
    assert read_weights(tmp_path, False, []) == {"w": 3}


def test_a_tied_head_must_equal_the_embeddings(tmp_path: Path) -> None:
    path, embeddings = tmp_path / "model.safetensors", {"model.embeddings.weight": torch.ones(1)}
    save_file(embeddings | {"lm_head.weight": torch.ones(1)}, path)
    assert read_weights(tmp_path, True, []) == embeddings
    save_file(embeddings | {"lm_head.weight": torch.zeros(1)}, path)
    with pytest.raises(SystemExit, match=r"lm_head\.weight differs"):
        read_weights(tmp_path, True, [])


def test_an_unmerged_adapter_is_an_error(tmp_path: Path) -> None:
    save_file({"w": torch.tensor(1)}, tmp_path / "model.safetensors")
    (tmp_path / "adapter_config.json").touch()
    with pytest.raises(SystemExit, match="merge_and_unload"):
        read_weights(tmp_path, False, [])


def test_a_saved_byte_tokenizer_still_means_bytes(tmp_path: Path) -> None:
    assert is_byte_model(tmp_path, 256)
    assert not is_byte_model(tmp_path, 257)
    create_byte_tokenizer().save_pretrained(tmp_path)
    assert is_byte_model(tmp_path, 256)
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": {"vocab": {"a": 0}}}))
    assert not is_byte_model(tmp_path, 256)


def test_one_run_gets_the_output_directory(tmp_path: Path) -> None:
    for name in "config.json", "generation_config.json":
        (tmp_path / name).write_text(name)
    create_output_directory(tmp_path, tmp_path / "out")
    assert (tmp_path / "out/generation_config.json").read_text() == "generation_config.json"
    with pytest.raises(SystemExit, match="another run"):
        create_output_directory(tmp_path, tmp_path / "out")


def test_the_config_follows_the_library_rules(tmp_path: Path) -> None:
    stored = {"num_hidden_layers": 2.0, "elementwise_affine": None, "rms_norm_eps": 0.25}
    (tmp_path / "config.json").write_text(json.dumps(stored))
    expected = {"elementwise_affine": False, "norm_eps": 0.25, "scale_num_heads": [2, 1, 1]}
    assert read_config(tmp_path).to_dict().items() >= expected.items()
    (tmp_path / "config.json").write_text(json.dumps(stored | {"attnres_block_size": 2}))
    with pytest.raises(SystemExit, match="attnres_block_size is 2, but msgla implements only null"):
        read_config(tmp_path)
