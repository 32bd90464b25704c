"""Prepares the cases with a backward pass, which has twice the FLOPs of the forward pass."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from baseline_model import ALL, VOCAB_SIZE, Baseline, LanguageModel, ModelSizes, Shape
from devices import Device
from inference_cases import (
    Case,
    PreparedCase,
    count_weights_per_token,
    make_modules,
    prepare_layer,
    prepare_operator,
)
from torch import Tensor, nn

# The demo model, at a width of 128.
BYTE_MODEL = ModelSizes(block_count=4, mlp_width=384, vocab_size=256)


def prepare_operator_backward(
    case: Case, shape: str, baseline: Baseline, device: Device
) -> PreparedCase:
    forward = prepare_operator(case, shape, baseline, device)
    q, k, v, g = (case.unpack(tensor).requires_grad_() for tensor in forward.inputs.values())
    dy = torch.randn_like(v)

    @torch.enable_grad()
    def compute_gate_gradient() -> Tensor:
        return torch.autograd.grad(baseline.gla(q, k, v, g), (g, q, k, v), dy)[0]

    min_bytes = 3 * forward.min_bytes - v.nbytes
    return PreparedCase(
        compute_gate_gradient, {**forward.inputs, "dy": dy}, min_bytes, 3 * forward.min_flops
    )


def prepare_layer_backward(
    case: Case, shape: str, baseline: Baseline, device: Device
) -> PreparedCase:
    forward = prepare_layer(case, shape, baseline, device)
    layer = forward.module
    assert layer is not None
    x = case.unpack(forward.inputs["x"]).requires_grad_()
    dy = case.unpack(torch.randn_like(forward.inputs["x"]))

    @torch.enable_grad()
    def compute_input_gradient() -> Tensor:
        return torch.autograd.grad(layer(x), (x, *layer.parameters()), dy, allow_unused=True)[0]

    return replace(
        forward,
        run_baseline=compute_input_gradient,
        inputs={**forward.inputs, "dy": case.pack(dy)},
        min_flops=3 * forward.min_flops,
        to_msgla_layout=lambda dx: case.pack(dx.detach()),
    )


def make_training_step(
    model: nn.Module, compute_loss: Callable[[], Tensor]
) -> Callable[[], Tensor]:
    """A step of AdamW with clipping, on fp32 master weights."""
    weights = list(model.parameters())
    masters = [weight.detach().float() for weight in weights]
    optimizer = torch.optim.AdamW(
        masters, 3e-4, (0.9, 0.95), 1e-15, 0.1, fused=True, capturable=masters[0].is_cuda
    )

    def run_step() -> Tensor:
        with torch.enable_grad():
            loss = compute_loss()
            gradients = torch.autograd.grad(loss, weights, allow_unused=True)
        for master, gradient in zip(masters, gradients, strict=True):
            master.grad = None if gradient is None else gradient.float()
        torch.nn.utils.clip_grad_norm_(masters, 1.0)
        optimizer.step()
        torch._foreach_copy_(list[Tensor](weights), masters)
        return loss

    return run_step


def prepare_training_step(
    case: Case, shape: str, baseline: Baseline, device: Device
) -> PreparedCase:
    hidden = Shape.parse(shape).hidden
    sizes = BYTE_MODEL if hidden == 128 else None
    vocab_size = sizes.vocab_size if sizes else VOCAB_SIZE
    models = make_modules(partial(LanguageModel, sizes=sizes), case, shape, baseline, device.dtype)
    model = models[-1]
    batch = torch.randint(vocab_size, (len(case.lengths), case.lengths[0] + 1))

    def compute_loss() -> Tensor:
        logits = model(batch[:, :-1], positions=ALL)
        return baseline.compute_loss(logits.flatten(0, 1), batch[:, 1:].flatten())

    run_step = make_training_step(model, compute_loss)
    weight_count = count_weights_per_token(models[0]) + vocab_size * hidden
    return PreparedCase(
        run_step, {}, 0, 6 * weight_count * sum(case.lengths), models[0].state_dict()
    )
