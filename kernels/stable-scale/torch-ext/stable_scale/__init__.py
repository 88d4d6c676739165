import torch

from ._ops import ops

__all__ = ["scale"]


def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    """`x * factor` for a float32 tensor."""
    return ops.scale(x.contiguous(), factor)
