"""Reading images at computed places, as PyTorch's `grid_sample` does."""

import itertools
import math
from typing import Literal, get_args

from unitrain.ops.creation import cast
from unitrain.ops.elementwise import floor, where
from unitrain.ops.functions import round
from unitrain.ops.indexing import take_along_inside
from unitrain.ops.interpreter import shape_error
from unitrain.ops.resampling import cubic_far, cubic_near
from unitrain.ops.shapes import broadcast_to, stack
from unitrain.ops.tensors import Tensor

SamplingMode = Literal["bilinear", "nearest", "bicubic"]
Outside = Literal["zeros", "border", "reflection"]


def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: SamplingMode = "bilinear",
    padding_mode: Outside = "zeros",
    align_corners: bool | None = False,
) -> Tensor:
    """Read (batch, channels, height, width) at the (x, y) pairs of (batch, rows, columns, 2).

    Coordinates run from -1 to 1. Volumes have one more axis, and (x, y, z) triples.
    """
    _require_fit(x, grid, mode, padding_mode)
    (batch, channels, *sizes), places = x.shape, grid.reshape(grid.shape[0], -1, grid.shape[-1])
    axes = (
        _taps(places[..., -1 - axis], size, mode, padding_mode, bool(align_corners))
        for axis, size in enumerate(sizes)
    )
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    positions, weights = [], []
    for (position, weight), *others in itertools.product(*axes):
        position = position * strides[0]
        for (pixel, share), stride in zip(others, strides[1:], strict=True):
            position, weight = position + pixel * stride, weight * share
        positions.append(position)
        weights.append(weight)
    flat = stack(positions, 1).reshape(batch, 1, -1)
    picked = take_along_inside(
        x.flatten(2), broadcast_to(flat, (batch, channels, flat.shape[2])), 2
    )
    mixed = picked.reshape(batch, channels, len(weights), -1) * stack(weights, 1).unsqueeze(1)
    return mixed.sum(2).reshape(batch, channels, *grid.shape[1:-1])


def _taps(
    place: Tensor, size: int, mode: SamplingMode, outside: Outside, corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """Return the pixels along one axis that a coordinate reads, each with its weight."""
    centre = (place + 1) / 2 * (size - 1) if corners else ((place + 1) * size - 1) / 2
    if mode != "bicubic":
        centre = _brought_inside(centre, size, outside, corners)
    before = floor(centre)
    t = centre - before
    if mode == "nearest":
        taps = [(round(centre), t.detach() * 0 + 1)]
    elif mode == "bilinear":
        taps = [(before, 1 - t), (before + 1, t)]
    else:
        shares = cubic_far(t + 1), cubic_near(t), cubic_near(1 - t), cubic_far(2 - t)
        taps = [
            (_brought_inside(before + offset, size, outside, corners), share)
            for offset, share in enumerate(shares, start=-1)
        ]
    found = []
    for pixel, share in taps:
        is_inside = (pixel >= 0) & (pixel < size)
        found.append((cast(where(is_inside, pixel, 0.0), "int64"), where(is_inside, share, 0.0)))
    return found


def _brought_inside(centre: Tensor, size: int, outside: Outside, corners: bool) -> Tensor:
    if outside == "zeros":
        return centre
    low, span = (0.0, size - 1) if corners else (-0.5, size)
    if outside == "reflection" and span:
        folded = abs(centre - low) % (2 * span)
        centre = where(folded < span, folded, 2 * span - folded) + low
    # Unlike with `clip`, no gradient passes at the ends themselves.
    return where(centre <= 0, 0.0, where(centre >= size - 1, size - 1.0, centre))


def _require_fit(x: Tensor, grid: Tensor, mode: str, outside: str) -> None:
    same_batch = x.ndim == grid.ndim and x.shape[:1] == grid.shape[:1]
    if x.ndim not in (4, 5) or not same_batch or grid.shape[-1] != x.ndim - 2:
        raise shape_error(
            f"grid_sample got an input of shape {x.shape} and a grid of shape {grid.shape}.",
            "For (batch, channels, height, width), give a grid of (batch, rows, columns, 2).",
        )
    if mode not in get_args(SamplingMode) or outside not in get_args(Outside):
        raise shape_error(
            f"grid_sample got the mode {mode!r} and the padding_mode {outside!r}.",
            "Use bilinear, nearest or bicubic, and zeros, border or reflection.",
        )
