"""A training step and `generate` through transformers, on the PyTorch package and on FLA."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from baseline_model import (
    BLOCK_COUNT,
    VOCAB_SIZE,
    Baseline,
    Shape,
    list_block_gemms,
    randomize_weights,
)
from devices import Call, Device
from inference_cases import Case, PreparedCase
from lm_program import make_config
from pytorch_workload import import_package
from torch import Tensor
from training_cases import make_training_step


class TransformersCase(NamedTuple):
    prepared: PreparedCase
    run: Call
    step_count: int  # in one call
    logits: list[Tensor]  # of msgla and of the baseline, if they compute the same function


def prepare_transformers_case(case: Case, baseline: Baseline, device: Device) -> TransformersCase:
    """Only FLA has models for transformers, so the CPU has no baseline."""
    shape = Shape.parse(case.shape)
    hf = import_package("msgla_torch.hf")
    torch.manual_seed(0)
    with torch.device(device.name):
        models = [hf.MSGLAForCausalLM(hf.MSGLAConfig(**make_config(shape))).to(device.dtype)]
        randomize_weights(models[0])
        if device.name == "cuda":
            from baseline_fla import make_transformers_model

            scales = (1,) if case.uses_plain_gla else shape.scales
            model = make_transformers_model(baseline, shape._replace(scales=scales))
            models.append(model.to(device.dtype))
            if not case.uses_plain_gla:
                model.load_state_dict(models[0].state_dict())
        tokens = torch.randint(VOCAB_SIZE, (len(case.lengths), case.lengths[0]))

    gemms = list_block_gemms(case.shape)
    weight_count = BLOCK_COUNT * sum(g.output_count * g.input_count / g.scale for g in gemms)
    weight_count += VOCAB_SIZE * shape.hidden
    if case.kind == "train":
        logits = [_compute_training_logits(model, tokens) for model in models]
        calls = [_make_training_call(model, tokens) for model in models]
        step_count, min_flops = 1, 6 * weight_count * tokens.numel()
    else:
        logits, calls = [], [_make_generate_call(model, tokens) for model in models]
        step_count, min_flops = case.lengths[0], 2 * weight_count * len(tokens)
    run_baseline = calls[1] if len(calls) > 1 else None
    min_bytes = weight_count * device.dtype.itemsize
    prepared = PreparedCase(run_baseline, {}, min_bytes, min_flops, models[0].state_dict())
    return TransformersCase(prepared, calls[0], step_count, logits)


@torch.enable_grad()
def _compute_training_logits(model: Any, tokens: Tensor) -> Tensor:
    return model.train()(tokens, use_cache=False).logits[:, -1].detach().clone()


def _make_training_call(model: Any, tokens: Tensor) -> Callable[[], Tensor]:
    return make_training_step(model, lambda: model(tokens, labels=tokens, use_cache=False).loss)


def _make_generate_call(model: Any, tokens: Tensor) -> Callable[[], Tensor]:
    """Greedy, from a prompt of one token, for as many tokens as `tokens` has."""
    prompt = tokens[:, :1].contiguous()
    options = {"attention_mask": torch.ones_like(prompt), "max_new_tokens": tokens.shape[1]}
    model.eval()
    return lambda: model.generate(prompt, **options)
