"""Cubes the arrays of any library that speaks DLPack, in Rust."""

from typing import TypeVar

from ._ops import ops

__all__ = ["cube"]

Array = TypeVar("Array")


def cube(x: Array, out: Array) -> Array:
    ops.cube(out, x)
    return out
