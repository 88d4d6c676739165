"""Squares the arrays of any library that speaks DLPack: torch, NumPy, JAX."""

from typing import TypeVar

from ._ops import ops

__all__ = ["square"]

Array = TypeVar("Array")


def square(x: Array, out: Array) -> Array:
    ops.square(out, x)
    return out
