import torch

from ._ops import ops

__all__ = ["matmul"]


def matmul(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """The product of two float32 matrices."""
    return ops.matmul(left.contiguous(), right.contiguous())
