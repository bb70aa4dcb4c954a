"""PyTorch's `interpolate`. What no vendor's kernel does alike is a matmul."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from unitrain.ops.creation import tensor
from unitrain.ops.indexing import take
from unitrain.ops.interpreter import shape_error
from unitrain.ops.spatial import Size, resize
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor

Resampling = Literal["nearest", "linear", "bilinear", "bicubic"]
"""The filter of `interpolate`. linear is for sequences, and bilinear and bicubic for images."""

_AXES = {"nearest": (3, 4, 5), "linear": (3,), "bilinear": (4,), "bicubic": (4,)}
# The cubic kernel's slope at a distance of one pixel, as PyTorch and OpenCV have it.
_SLOPE = -0.75


def interpolate(
    x: Tensor,
    size: Size | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Resampling = "nearest",
    align_corners: bool = False,
) -> Tensor:
    """Resample the axes after batch and channels, to `size` or by `scale_factor`."""
    if x.ndim not in _AXES.get(mode, ()) or (align_corners and mode == "nearest"):
        raise shape_error(
            f"interpolate got shape {x.shape}, mode {mode!r} and align_corners={align_corners}.",
            "Use linear for (batch, channels, length), bilinear or bicubic for images, "
            "or nearest, which aligns no corners.",
        )
    old = x.shape[2:]
    new, factors = _sizes(old, size, scale_factor)
    whole = all(map(math.isclose, factors, np.divide(new, old)))
    if x.ndim == 4 and whole and not align_corners and mode in ("nearest", "bilinear"):
        return resize(x, new, mode)
    for axis, (before, after, factor) in enumerate(zip(old, new, factors, strict=True), start=2):
        places = np.arange(after)
        if mode == "nearest":
            # The small addend keeps a whole quotient from being rounded to just below itself.
            x = take(x, np.minimum((places / factor + 1e-9).astype(int), before - 1), axis)
            continue
        centres = (
            np.linspace(0, before - 1, after) if align_corners else (places + 0.5) / factor - 0.5
        )
        matrix = _matrix(centres, before, cubic=mode == "bicubic")
        x = (x.transpose(axis, -1) @ tensor(matrix)).transpose(axis, -1)
    return x


def _sizes(
    old: Sequence[int], size: Size | None, scale_factor: float | Sequence[float] | None
) -> tuple[list[int], list[float]]:
    given = np.asarray(scale_factor if size is None else size)
    kinds = "iuf" if size is None else "iu"
    one_given = (size is None) != (scale_factor is None)
    if one_given and given.dtype.kind in kinds and given.shape in ((), (len(old),)):
        given = np.broadcast_to(given, len(old))
        new = (given * old).astype(int) if size is None else given
        if new.min() >= 1:
            return new.tolist(), (given if size is None else given / old).tolist()
    raise shape_error(
        f"interpolate got size={size} and scale_factor={scale_factor} for sides of {old}.",
        "Give one of them, as one number or one for each side, and leave at least one pixel.",
    )


def cubic_near(distance: Any) -> Any:
    """The cubic kernel's weight within one pixel."""
    return ((_SLOPE + 2) * distance - (_SLOPE + 3)) * distance * distance + 1


def cubic_far(distance: Any) -> Any:
    """The cubic kernel's weight between one and two pixels."""
    return _SLOPE * (distance - 1) * (distance - 2) ** 2


def _matrix(centres: Array, old: int, cubic: bool) -> Array:
    """Return the (old, new) weights. A neighbour beyond an end is that end."""
    neighbours = np.floor(centres).astype(int) + np.arange(-1, 3)[:, None]
    d = np.abs(neighbours - centres)
    weights = np.where(d <= 1, cubic_near(d), cubic_far(d)) if cubic else np.maximum(1 - d, 0)
    matrix = np.zeros((old, len(centres)))
    np.add.at(matrix, (neighbours.clip(0, old - 1), np.arange(len(centres))), weights)
    return matrix
