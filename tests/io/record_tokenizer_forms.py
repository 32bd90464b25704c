"""Writes tokenizer_forms.json: what Python's `tokenizers` gives for each form of tokenizer.json.

Run it with tokenizers 0.23, the version of transformers 5. The vocabulary is made up.
"""

import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

Json = dict[str, Any]

MERGES = ["b ▁", "▁ ▁", "a b", "▁ ab", "▁ a", "b c"]  # the first two cross words
PIECES = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁abc"]
PIECES += [merge.replace(" ", "") for merge in MERGES]
TEXTS = [
    "",
    " ",
    "ab cb a",
    " ab",
    "  a   b ",
    "▁abé\n",
    "a</s>ab</s> ab<s>",
    "</s>ab",
    "[NOTE]a [NOTE] a[NOTE]",
    "b a c ba c",
    "a \u3000<l> a<r>\n\u00a0 a <r>",
    "a \n<n> \n a",
    "<r> \t a",
]


def make_added_token(token_id: int, content: str, *true_options: str) -> Json:
    options = "single_word", "lstrip", "rstrip", "normalized", "special"
    return {"id": token_id, "content": content} | {name: name in true_options for name in options}


def make_replace(pattern: str, content: str, kind: str = "String") -> Json:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def make_metaspace(**options: object) -> Json:
    return {"type": "Metaspace", "replacement": "▁", **options}


def make_sequence(list_key: str, *steps: Json) -> Json:
    return {"type": "Sequence", list_key: steps}


def make_template(*names: str) -> Json:
    items = [
        {"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}}
        for name in names
    ]
    tokens = {name: {"id": name, "ids": [PIECES.index(name)], "tokens": []} for name in PIECES[1:3]}
    return {"type": "TemplateProcessing", "single": items, "pair": [], "special_tokens": tokens}


ESCAPE_SPACES = make_replace(" ", "▁")
PREPEND = make_sequence("normalizers", {"type": "Prepend", "prepend": "▁"}, ESCAPE_SPACES)
DECODERS = make_replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
NO_STRIP = {"decoder": make_sequence("decoders", *DECODERS)}
BASE = {
    "added_tokens": [
        *(make_added_token(i, PIECES[i], "special") for i in range(3)),
        make_added_token(len(PIECES), "[NOTE]", "normalized"),
        make_added_token(len(PIECES) + 1, "a c", "normalized"),
        make_added_token(len(PIECES) + 2, "<l>", "lstrip"),
        make_added_token(len(PIECES) + 3, "<r>", "rstrip"),
        make_added_token(len(PIECES) + 4, "<n>", "lstrip", "rstrip", "normalized"),
        make_added_token(len(PIECES) + 5, "\t"),
    ],
    "post_processor": make_template("<s>", "A"),
    "decoder": make_sequence("decoders", *DECODERS, STRIP),
    "model": {
        "type": "BPE",
        "byte_fallback": True,
        "vocab": {piece: i for i, piece in enumerate(PIECES)},
        "merges": MERGES,
    },
}
SENTENCEPIECE: Json = {
    "normalizer": make_sequence("normalizers", ESCAPE_SPACES, make_replace(r"\A▁", "▁▁", "Regex")),
    "pre_tokenizer": make_sequence("pretokenizers", make_metaspace(split=False)),
}
SPECIAL_ONLY = {"added_tokens": [make_added_token(i, PIECES[i], "special") for i in range(3)]}

# Each form replaces some members of BASE.
FORMS: dict[str, Json] = {
    "prepend": {"normalizer": PREPEND},
    "replace": {"normalizer": ESCAPE_SPACES} | NO_STRIP,
    "sentencepiece": SENTENCEPIECE,
    "sentencepiece, special tokens only": SENTENCEPIECE | SPECIAL_ONLY,
    "first, special tokens only": SPECIAL_ONLY
    | {"pre_tokenizer": make_metaspace(prepend_scheme="first", split=False)},
    "add_prefix_space": {"pre_tokenizer": make_metaspace(add_prefix_space=True)},
    "Metaspace decoder": {
        "pre_tokenizer": make_metaspace(),
        "decoder": make_sequence("decoders", make_metaspace(), {"type": "ByteFallback"}),
    },
    "BOS and EOS": {"normalizer": PREPEND, "post_processor": make_template("<s>", "A", "</s>")},
    "EOS only": {"normalizer": PREPEND, "post_processor": make_template("A", "</s>")},
} | {
    f"{scheme}, split {split}": (NO_STRIP if scheme == "never" else {})
    | {"pre_tokenizer": make_metaspace(prepend_scheme=scheme, split=split)}
    for scheme in ("always", "first", "never")
    for split in (False, True)
}


def write_forms(file_name: str, base: Json, forms: dict[str, Json], texts: list[str]) -> None:
    def record_form(name: str, members: Json) -> str:
        tokenizer = Tokenizer.from_str(json.dumps(base | members))
        ids = [tokenizer.encode(text).ids for text in texts]
        decoded = tokenizer.decode_batch(ids)
        return json.dumps({"name": name, "members": members, "ids": ids, "decoded": decoded})

    rows = ",\n".join(record_form(*form) for form in forms.items())
    text = f'{{"base": {json.dumps(base)},\n"texts": {json.dumps(texts)},\n"forms": [\n{rows}]}}\n'
    Path(__file__).with_name(file_name).write_text(text)


if __name__ == "__main__":
    write_forms("tokenizer_forms.json", BASE, FORMS, TEXTS)
