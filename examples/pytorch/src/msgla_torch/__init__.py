"""Multi-Scale Gated Linear Attention for PyTorch, on the kernels of msgla."""

from .cache import Cache
from .gla_operator import gla
from .module import MultiScaleGatedLinearAttention
from .stack import Stack

__all__ = ["Cache", "MultiScaleGatedLinearAttention", "Stack", "gla"]
