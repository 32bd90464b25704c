"""PEFT's adapters on the layer's projections."""

import copy
from pathlib import Path
from typing import Any

import pytest
import torch
from language_model import TEXT, make_model, read_text_ids, run_lm
from support import Target, assert_close
from torch import nn
from transformers import AutoModelForCausalLM

pytestmark = pytest.mark.slow
peft = pytest.importorskip("peft")


def make_lora_model(model: nn.Module, **options: Any) -> Any:
    defaults = {"r": 2, "lora_alpha": 3, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    return peft.get_peft_model(model, peft.LoraConfig(**defaults | options))


def test_gradients_follow_from_those_of_the_merged_weights(target: Target) -> None:
    model = make_lora_model(make_model().to(target.device), init_lora_weights=False)
    merged = copy.deepcopy(model).merge_and_unload().requires_grad_()
    ids = read_text_ids()[:, :40].to(target.device)
    with torch.autocast(target.device, target.dtype, enabled=target.dtype != torch.float32):
        outputs = [m.train()(ids, labels=ids) for m in (model, merged)]
    assert_close(outputs[0].logits, outputs[1].logits, target.output_tolerance)
    if target.dtype != torch.float32:
        return  # in bf16, the gradients of these large weights are ill-conditioned
    for output in outputs:
        output.loss.backward()
    for name, linear in merged.model.named_modules():
        if isinstance(linear, nn.Linear):
            wrapper = model.base_model.model.model.get_submodule(name)
            a, b = wrapper.lora_A.default.weight, wrapper.lora_B.default.weight
            assert linear.weight.grad.norm() > 0, name
            assert_close(a.grad, 1.5 * b.T @ linear.weight.grad, 1e-3, name)
            assert_close(b.grad, 1.5 * linear.weight.grad @ a.T, 1e-3, name)


def test_a_trained_adapter_reloads_and_merges(tmp_path: Path) -> None:
    make_model().save_pretrained(tmp_path / "base")
    model, ids = AutoModelForCausalLM.from_pretrained(tmp_path / "base"), read_text_ids()

    @torch.no_grad()
    def compute_loss(module: nn.Module) -> float:
        return module(ids, labels=ids).loss.item()

    base_loss = compute_loss(model)
    model = make_lora_model(model).train()
    model.activation_checkpointing_enable()
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-2)
    for _ in range(5):
        optimizer.zero_grad()
        model(ids[:, :200], labels=ids[:, :200]).loss.backward()
        optimizer.step()
    loss = compute_loss(model.eval())
    assert loss < base_loss - 0.1
    with model.disable_adapter():
        assert compute_loss(model) == base_loss
    tokens = model.generate(ids[:, :7], max_new_tokens=9).tolist()

    model.save_pretrained(tmp_path / "adapter")
    assert compute_loss(AutoModelForCausalLM.from_pretrained(tmp_path / "adapter")) == loss
    model.merge_adapter()
    assert compute_loss(model) == pytest.approx(loss, abs=1e-5)
    with model.disable_adapter():
        assert compute_loss(model) == pytest.approx(base_loss, abs=1e-5)
    merged = model.merge_and_unload()
    assert merged.generate(ids[:, :7], max_new_tokens=9).tolist() == tokens
    merged.save_pretrained(tmp_path / "merged")
    assert run_lm(tmp_path / "merged", "score", TEXT)["mean_nll"] == pytest.approx(loss, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lora_dropout": 0.1}, "lora_dropout=0.1"),
        ({"use_dora": True}, "DoraLinearVariant"),
        ({"lora_bias": True, "target_modules": ["fuse"]}, "lora_bias=True"),
        ({"target_modules": ["o_proj"], "modules_to_save": ["fuse"]}, "ModulesToSaveWrapper"),
    ],
)
def test_an_option_that_would_be_ignored_is_an_error(options: dict[str, Any], message: str) -> None:
    with pytest.raises(RuntimeError, match=message):
        make_lora_model(make_model(), **options).train()(read_text_ids())


@pytest.mark.parametrize("name", ["", "base_layer", "lora_A.default"])
def test_a_hook_on_a_part_of_an_adapter_is_an_error(name: str) -> None:
    model = make_lora_model(make_model(), target_modules=["fuse"])
    model.base_model.model.model.layers[0].attn.fuse.get_submodule(name).register_forward_hook(
        print
    )
    with pytest.raises(RuntimeError, match=r"submodule fuse has .*hook"):
        model(read_text_ids())
