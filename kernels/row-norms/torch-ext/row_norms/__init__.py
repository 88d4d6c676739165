import torch

from ._ops import ops

__all__ = ["row_norms"]


def row_norms(matrix: torch.Tensor, order: float = 2) -> torch.Tensor:
    """The 1-norm or 2-norm of each row."""
    return ops.row_norms(matrix, order)
