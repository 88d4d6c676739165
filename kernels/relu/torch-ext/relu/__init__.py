import torch

from ._ops import ops

__all__ = ["relu"]


def relu(x: torch.Tensor) -> torch.Tensor:
    """`max(x, 0)` for a float32 tensor."""
    x = x.contiguous()
    out = torch.empty_like(x)
    ops.relu(out, x)
    return out
