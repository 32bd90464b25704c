"""Reads train.py's input: text for a model of bytes, or token ids as .bin or .npy."""

from pathlib import Path

import numpy as np

# The magic numbers of files that are neither plain text nor raw token ids.
FOREIGN_FORMATS = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\x00": "xz",
    b"PK\x03\x04": "zip, as .npz and .pt are",
    b"PAR1\x15": "Parquet",
    b"ARROW1": "Arrow",
    b"version https://git-lfs": "a Git LFS pointer",
} | {b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)}

# llm.c's header is 256 int32 values: a magic number that gives the ids' type, a version, a count.
LLMC_HEADER_BYTES = 1024
LLMC_DTYPES = {20240520: "<u2", 20240801: "<u4"}


def read_tokens(path: Path, vocab_size: int, is_byte_model: bool, min_count: int) -> np.ndarray:
    """Maps the file as a 1-D array of at least `min_count` ids, all below `vocab_size`."""
    try:
        tokens = map_tokens(path, vocab_size, is_byte_model)
        if len(tokens) < min_count:
            raise ValueError(f"has {len(tokens)} tokens, but needs {min_count}")
        for token in tokens.max(), tokens.min():
            if not 0 <= token < vocab_size:
                raise ValueError(f"token {token} is outside the vocabulary of {vocab_size} tokens")
    except (OSError, ValueError) as error:
        raise SystemExit(f"{path}: {error}") from None
    return tokens


def map_tokens(path: Path, vocab_size: int, is_byte_model: bool) -> np.ndarray:
    with path.open("rb") as file:
        header = file.read(32)
    for magic_number, name in FOREIGN_FORMATS.items():
        if header.startswith(magic_number):
            raise ValueError(f"is {name}, not plain text or token ids")
    if header.startswith(b"\x93NUMPY"):
        array = np.load(path, mmap_mode="r")
        if array.dtype.kind not in "iu":
            raise ValueError(f"has dtype {array.dtype}, but token ids must be integers")
        return array.reshape(-1)
    if llmc_dtype := LLMC_DTYPES.get(int.from_bytes(header[:4], "little")):
        tokens = np.memmap(path, llmc_dtype, "r", LLMC_HEADER_BYTES)
        if len(tokens) != (count := int.from_bytes(header[8:12], "little")):
            raise ValueError(f"has {len(tokens)} tokens, but its llm.c header says {count}")
        return tokens

    if path.suffix.lower() == ".bin":
        dtype = "<u4" if vocab_size > 65536 else "<u2"
    elif not is_byte_model:
        raise ValueError("this model does not read bytes, so give token ids as .bin or .npy")
    elif header.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ValueError("is UTF-16; save it as UTF-8")
    else:
        dtype = "u1"
    tokens = np.memmap(path, dtype, "r")
    # The high halves of wider elements appear as zeros at the odd indices.
    if tokens[::2].any() and len(tokens) > 1 and not tokens[1::2].any():
        raise ValueError(
            f"read as {tokens.dtype}, every second token is 0, so its elements are wider; "
            f"save them as {tokens.dtype} or as .npy"
        )
    return tokens
