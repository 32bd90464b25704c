"""Test helpers. The tests use few shapes, because each must be compiled."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from msgla_torch import MultiScaleGatedLinearAttention
from torch import Tensor

HIDDEN_SIZE = 64
KEY_DIM, VALUE_DIM = 16, 24


class Target(NamedTuple):
    """Tolerances are relative L2 distances."""

    device: str
    dtype: torch.dtype
    output_tolerance: float
    gradient_tolerance: float

    @property
    def gla_tolerance(self) -> float:
        """Of the operator's gradients, which unlike the layer's are well conditioned in bf16."""
        return max(self.output_tolerance, 1e-4)

    def make_input(self, *shape: int) -> Tensor:
        return torch.randn(shape).to(self.device, self.dtype).requires_grad_()

    def make_layer(self, **options: Any) -> MultiScaleGatedLinearAttention:
        layer = MultiScaleGatedLinearAttention(hidden_size=HIDDEN_SIZE, norm_eps=1e-6, **options)
        torch.nn.init.normal_(layer.fuse.weight, std=0.1)
        # Where q . k nearly cancels, the norm amplifies rounding errors. With k = q it never does.
        for name, weight in layer.named_parameters():
            if "k_proj.weight" in name:
                weight.data.copy_(layer.get_parameter(name.replace("k_proj", "q_proj")))
        return layer.to(self.device, self.dtype)

    def make_gla_inputs(
        self, batch: int, time: int, head_count: int = 3
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        q, k, v, g = (
            self.make_input(batch, time, head_count, dim)
            for dim in (KEY_DIM, KEY_DIM, VALUE_DIM, KEY_DIM)
        )
        return q, k, v, (-(g.detach() ** 2) / 4).requires_grad_()


def assert_close(actual: Tensor, expected: Tensor, tolerance: float, name: str = "") -> None:
    assert actual.shape == expected.shape, name
    actual, expected = (x.detach().cpu().double() for x in (actual, expected))
    assert (actual - expected).norm() <= tolerance * expected.norm() + 1e-12, name


def assert_all_close(
    actual: Iterable[Tensor], expected: Iterable[Tensor], tolerance: float
) -> None:
    for i, pair in enumerate(zip(actual, expected, strict=True)):
        assert_close(*pair, tolerance, f"tensor {i}")


def run_backward(output: Tensor, inputs: Iterable[Tensor]) -> list[Tensor]:
    """Returns the output, then the inputs' gradients for a fixed output gradient."""
    d_output = torch.arange(output.numel(), device=output.device).sin().view(output.shape)
    return [output.detach(), *torch.autograd.grad(output, list(inputs), d_output.to(output.dtype))]


def make_strided(tensor: Tensor) -> Tensor:
    """The same values, neither contiguous nor aligned."""
    return torch.stack([tensor, tensor], -1)[..., 1]


def make_unaligned(tensor: Tensor) -> Tensor:
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)
