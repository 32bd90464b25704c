"""The model under transformers."""

import json
from pathlib import Path
from typing import Any

import pytest
import torch
from language_model import CONFIG, make_model, read_text_ids
from msgla_torch.hf import MSGLAConfig, MSGLAForCausalLM, MSGLAModel, create_byte_tokenizer
from safetensors.torch import load_file, save_file
from support import Target, assert_all_close, assert_close
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoTokenizer,
    DynamicCache,
)

PROMPTS = ["It was a dark night", "é", "My dear"]


def test_the_auto_classes_load_what_was_saved(tmp_path: Path) -> None:
    model, ids = make_model(), read_text_ids()[:, :40]
    model.save_pretrained(tmp_path)
    assert type(AutoConfig.from_pretrained(tmp_path)) is MSGLAConfig
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert type(loaded) is MSGLAForCausalLM
    assert loaded.lm_head.weight is loaded.get_input_embeddings().weight
    expected = model(ids, output_hidden_states=True)
    assert_close(loaded(ids).logits, expected.logits, 0)

    backbone = AutoModel.from_pretrained(tmp_path)
    assert type(backbone) is MSGLAModel
    assert len(expected.hidden_states) == 3
    assert_close(backbone(ids).last_hidden_state, expected.hidden_states[-1], 0)


def test_a_missing_tensor_is_an_error(tmp_path: Path) -> None:
    make_model().save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["model.layers.1.attn.branches.2.gk_proj.1.bias"]
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    for auto_class in AutoModel, AutoModelForCausalLM:
        with pytest.raises(ValueError, match=r"branches\.2\.gk_proj\.1\.bias is missing"):
            auto_class.from_pretrained(tmp_path)


def test_the_config_follows_the_library_rules() -> None:
    config = MSGLAConfig(rms_norm_eps=0.25)
    assert (config.norm_eps, config.scale_num_heads, config.eos_token_id) == (0.25, [2, 1, 1], 2)
    with pytest.raises(ValueError, match="pool_mode is 'max'"):
        MSGLAConfig(pool_mode="max")
    config.attn = {"layers": [1]}
    with pytest.raises(ValueError, match="msgla implements only null"):
        MSGLAForCausalLM(config)


def test_a_model_of_bytes_has_a_tokenizer(tmp_path: Path) -> None:
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    text = "".join(map(chr, range(0x180))) + " <s>  世界 🦜 ."
    for _ in range(2):  # without a tokenizer.json, and then with the saved one
        tokenizer = AutoTokenizer.from_pretrained(tmp_path, padding_side="left")
        assert len(tokenizer) == 256
        assert tokenizer(text).input_ids == list(text.encode())
        assert tokenizer.decode(list(text.encode())) == text
        assert tokenizer(["ab", "c"], padding=True).input_ids == [[97, 98], [0, 99]]
        tokenizer.save_pretrained(tmp_path)


@pytest.mark.parametrize(
    "options",
    [{}, {"do_sample": True, "num_return_sequences": 2}, {"num_beams": 3}],
    ids=["greedy", "sampling", "beams"],
)
def test_generate_gives_the_tokens_of_a_run_without_a_cache(
    target: Target, options: dict[str, Any]
) -> None:
    model = make_model().to(target.device, target.dtype)
    tokenizer = create_byte_tokenizer(padding_side="left")

    def generate(prompts: list[str], use_cache: bool) -> list[list[int]]:
        torch.manual_seed(1)
        inputs = tokenizer(prompts, padding=True, return_tensors="pt").to(target.device)
        ids = model.generate(**inputs, max_new_tokens=9, use_cache=use_cache, **options)
        return ids[:, -9:].tolist()

    tokens = generate(PROMPTS, use_cache=True)
    assert all(len(set(row)) > 1 for row in tokens)
    if target.dtype != torch.float32:
        return  # rounding errors decide some tokens
    assert tokens == generate(PROMPTS, use_cache=False)
    if "do_sample" not in options:
        assert tokens == [generate([prompt], use_cache=True)[0] for prompt in PROMPTS]


def test_generate_continues_a_returned_cache() -> None:
    model, ids = make_model(), read_text_ids()[:, :7]
    first = model.generate(ids, max_new_tokens=4, return_dict_in_generate=True)
    continued = model.generate(first.sequences, cache=first.cache, max_new_tokens=5)
    assert continued.tolist() == model.generate(ids, max_new_tokens=9).tolist()


def test_an_unusable_cache_is_an_error() -> None:
    model, ids = make_model(), read_text_ids()[:, :7]
    with pytest.raises(TypeError, match="cache is a DynamicCache"):
        model(ids, past_key_values=DynamicCache())
    with pytest.raises(ValueError, match="assisted generation rolls"):
        model.generate(ids, max_new_tokens=4, prompt_lookup_num_tokens=2)
    cache = model(ids).cache
    model.train().activation_checkpointing_enable()
    with pytest.raises(ValueError, match="cache must be None under gradient checkpointing"):
        model(ids, cache=cache)


def test_packed_sequences_are_independent() -> None:
    model, ids = make_model(), read_text_ids()[:, :12]
    expected = torch.cat([model(part).logits for part in ids.split([5, 7], 1)], 1)
    positions = torch.tensor([[*range(5), *range(7)]])
    assert_close(model(ids, position_ids=positions).logits, expected, 2e-5)
    for offsets in [0, 5, 12], [[0, 5, 12]]:  # the second as flame passes them
        assert_close(model(ids, cu_seqlens=torch.tensor(offsets)).logits, expected, 2e-5)
    with pytest.raises(ValueError, match="position_ids restart, so the batch size must be 1"):
        model(ids.repeat(2, 1), position_ids=positions.repeat(2, 1))


def test_the_meta_device_gives_shapes_without_compiling(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delattr("msgla_torch.library.build_library")
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(
            MSGLAConfig(num_hidden_layers=1), dtype=torch.bfloat16
        )
        ids, offsets = torch.zeros(1, 9, dtype=torch.int64), torch.tensor([[0, 4, 9]])
    output = model(ids, labels=ids, cu_seqlens=offsets)
    assert (output.logits.shape, output.logits.dtype) == ((1, 9, 32000), torch.bfloat16)
    output.loss.backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


def test_gradient_checkpointing_gives_the_same_gradients(target: Target) -> None:
    model = make_model().to(target.device, target.dtype).train()
    ids = read_text_ids()[:, :40].to(target.device)
    calls: list[None] = []
    model.model.layers[0].attn.register_forward_pre_hook(lambda *_: calls.append(None))

    def compute_gradients() -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(model(ids, labels=ids).loss, list(model.parameters()))

    expected = compute_gradients()
    model.activation_checkpointing_enable()
    assert_all_close(compute_gradients(), expected, 0)
    assert len(calls) == 3
