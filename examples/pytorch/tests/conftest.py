from collections.abc import Iterator

import pytest
import torch
from support import Target

REQUIRES_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(
    params=[
        pytest.param(Target("cpu", torch.float32, 2e-5, 1e-4), id="cpu"),
        pytest.param(Target("cuda", torch.float32, 2e-5, 1e-4), id="cuda-f32", marks=REQUIRES_GPU),
        pytest.param(
            Target("cuda", torch.bfloat16, 2e-2, 5e-2), id="cuda-bf16", marks=REQUIRES_GPU
        ),
    ]
)
def target(request: pytest.FixtureRequest) -> Target:
    return request.param


@pytest.fixture(autouse=True)
def reset_torch_state() -> Iterator[None]:
    """In this mode torch.empty gives NaN, so a kernel that reads uninitialized memory fails."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)
