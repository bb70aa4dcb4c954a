"""Triangles, diagonals and grids."""

from typing import Literal

import numpy as np

from unitrain.errors import require
from unitrain.ops.creation import arange, cast, tensor
from unitrain.ops.elementwise import where
from unitrain.ops.interpreter import shape_error
from unitrain.ops.shapes import broadcast_to, flatten
from unitrain.ops.spec import DType
from unitrain.ops.tensors import Tensor


def _offsets(rows: int, columns: int) -> Tensor:
    """Return how far each element lies above the main diagonal."""
    return arange(columns) - arange(rows).unsqueeze(1)


def _offsets_of(op: str, x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise shape_error(f"{op} got an input of shape {x.shape}.", "It takes two axes or more.")
    return _offsets(*x.shape[-2:])


def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies more than `diagonal` above the main diagonal of the last two axes."""
    return where(_offsets_of("tril", x) <= diagonal, x, False)


def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies less than `diagonal` above the main diagonal of the last two axes."""
    return where(_offsets_of("triu", x) >= diagonal, x, False)


def eye(n: int, m: int | None = None, dtype: DType = "float32") -> Tensor:
    """Return `n` rows of `m` columns, or of `n`, with ones on the main diagonal."""
    return cast(_offsets(n, n if m is None else m) == 0, dtype)


def outer(a: Tensor, b: Tensor) -> Tensor:
    """Multiply each element of the vector `a` with each of the vector `b`."""
    if a.ndim != 1 or b.ndim != 1:
        raise shape_error(f"outer got the shapes {a.shape} and {b.shape}.", "Give two vectors.")
    return a.unsqueeze(1) * b


def linspace(start: float, end: float, steps: int, dtype: DType = "float32") -> Tensor:
    """Return `steps` evenly spaced numbers, with both ends among them."""
    if not steps >= 1:
        raise shape_error(f"linspace got {steps} steps.", "Tensors cannot be empty.")
    if isinstance(steps, int | np.integer):
        return tensor(np.linspace(start, end, steps), dtype)
    gaps = tensor(steps) - 1
    return cast(arange(steps) * ((end - start) / where(gaps == 0, 1, gaps)) + start, dtype)


def meshgrid(*vectors: Tensor, indexing: Literal["ij", "xy"] = "ij") -> list[Tensor]:
    """Spread each vector along its own axis of one grid. With "xy", the first two axes swap."""
    require(indexing in ("ij", "xy"), "meshgrid's indexing", repr(indexing), '"ij" or "xy"')
    if len(vectors) == 1 and isinstance(vectors[0], list | tuple):
        vectors = tuple(vectors[0])
    shape = [flatten(vector).shape[0] for vector in vectors]
    grids = [
        broadcast_to(vector.reshape(-1, *[1] * (len(shape) - 1 - axis)), shape)
        for axis, vector in enumerate(vectors)
    ]
    return [grid.transpose(0, 1) for grid in grids] if indexing == "xy" and shape[1:] else grids
