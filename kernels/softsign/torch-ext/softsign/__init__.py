import torch

from ._ops import add_op_namespace_prefix, ops

__all__ = ["softsign"]


@torch.library.custom_op(add_op_namespace_prefix("softsign"), mutates_args=())
def _softsign(x: torch.Tensor) -> torch.Tensor:
    return x / (1 + x.abs())


@_softsign.register_fake
def _shape_only(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(x)


def softsign(x: torch.Tensor) -> torch.Tensor:
    """`x / (1 + |x|)`."""
    return ops.softsign(x)
