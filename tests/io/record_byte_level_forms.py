"""Writes byte_level_forms.json: what Python's `tokenizers` 0.23 gives for byte-level BPE.

The vocabulary is trained on the unsplit texts, so its merges cross every kind of word boundary,
and a wrong split changes the ids.
"""

import json

from record_tokenizer_forms import Json, make_added_token, make_sequence, write_forms
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

TEXTS = [
    "",
    "It's late, they'LL say; we'\u017f done.",
    "for (i = 0; i < 1234567; ++i) {\r\n\tx[i] *= 2;\r\n}\n\n",
    "  a   b \n \n  c\u00a0\u00a0d\u180e\u180ee\u0085\u3000f  ",
    "Привет, 世界! नमस्ते مرحبا ٣٤ ½Ⅷ",
    "👩\u200d🚀🇩🇪 ok😀",
    "e\u0301 s\u0307\u0323 \u212b \u1100\u1161\u11a8 가\u11a7 \u0958",
    "a<|end|> b <|end|>[e\u0301] Ġ▁\x00\x04 unmerged",
    "=" * 70 + " " * 70 + "ab" * 35,
    " 12" * 8,
]
LLAMA_3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_2_PATTERN = LLAMA_3_PATTERN.replace("{1,3}", "")
QWEN_3_5_PATTERN = QWEN_2_PATTERN.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(
    r"[^\s\p{L}", r"[^\s\p{L}\p{M}"
)


def train_model() -> Json:
    """Like SmolLM2, it lacks the byte 4. Like Llama 3, it has a piece that no merge produces."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = sorted(set(pre_tokenizers.ByteLevel.alphabet()) - {"\u0104"})
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, max_token_length=9)
    texts = [text.replace("\x04 unmerged", "").replace("<|end|>", "") for text in TEXTS]
    tokenizer.train_from_iterator(texts, trainer)
    model: Json = json.loads(tokenizer.to_str())["model"]
    model["vocab"]["Ġunmerged"] = len(model["vocab"])
    return model


def make_byte_level(add_prefix_space: bool = False, use_regex: bool = True) -> Json:
    options = {"add_prefix_space": add_prefix_space, "use_regex": use_regex}
    return {"type": "ByteLevel", "trim_offsets": True} | options


def make_split_form(pattern: str) -> Json:
    split: Json = {"type": "Split", "pattern": {"Regex": pattern}}
    split |= {"behavior": "Isolated", "invert": False}
    steps = split, make_byte_level(use_regex=False)
    return {"pre_tokenizer": make_sequence("pretokenizers", *steps)}


def make_digits_form(individual_digits: bool) -> Json:
    digits = {"type": "Digits", "individual_digits": individual_digits}
    return {"pre_tokenizer": make_sequence("pretokenizers", digits, make_byte_level())}


def main() -> None:
    model = train_model()
    end_id = len(model["vocab"])
    end_token = make_added_token(end_id, "<|end|>", "special")
    base = {
        "added_tokens": [end_token],
        "pre_tokenizer": make_byte_level(),
        "post_processor": make_byte_level(),
        "decoder": make_byte_level(),
        "model": model,
    }
    template = {
        "type": "TemplateProcessing",
        "single": [
            {"SpecialToken": {"id": "end", "type_id": 0}},
            {"Sequence": {"id": "A", "type_id": 0}},
        ],
        "pair": [],
        "special_tokens": {"end": {"id": "end", "ids": [end_id], "tokens": ["<|end|>"]}},
    }
    nfc = {"normalizer": {"type": "NFC"}}
    forms: dict[str, Json] = {
        "GPT-2": {},
        "prefix space": {"pre_tokenizer": make_byte_level(add_prefix_space=True)},
        "no regex": {"pre_tokenizer": make_byte_level(use_regex=False)},
        "GPT-NeoX": nfc
        | {"added_tokens": [end_token, make_added_token(end_id + 1, "   ", "normalized")]},
        "SmolLM2": make_digits_form(individual_digits=True),
        "contiguous digits": make_digits_form(individual_digits=False),
        "Llama 3": make_split_form(LLAMA_3_PATTERN)
        | {
            "model": model | {"ignore_merges": True},
            "post_processor": make_sequence("processors", make_byte_level(), template),
        },
        "Qwen 2": make_split_form(QWEN_2_PATTERN) | nfc,
        "Qwen 3.5": make_split_form(QWEN_3_5_PATTERN) | nfc,
    }
    write_forms("byte_level_forms.json", base, forms, TEXTS)


if __name__ == "__main__":
    main()
