"""Convolution and resizing of images laid out as (batch, channels, height, width)."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from unitrain.ops.creation import tensor
from unitrain.ops.indexing import take
from unitrain.ops.interpreter import shape_error
from unitrain.ops.linalg import check_bias
from unitrain.ops.padding import pad
from unitrain.ops.primitive import primitive, require_float
from unitrain.ops.spec import Array, Spec
from unitrain.ops.tensors import Tensor

Pair = tuple[int, int]
Size = int | Sequence[int]
"""One integer for all spatial axes, or one for each, the height before the width."""
Interpolation = Literal["nearest", "bilinear"]


def pair(value: Size, name: str, least: int = 1) -> Pair:
    """Read one integer, or one for the height and one for the width."""
    values = np.atleast_1d(value)
    if values.dtype.kind not in "iu" or values.shape not in ((1,), (2,)) or values.min() < least:
        raise shape_error(
            f"{name} is {value!r}.", f"Give one integer of at least {least}, or a pair of them."
        )
    return int(values[0]), int(values[-1])


def per_axis(value: Size, axes: int, name: str, least: int = 1) -> tuple[int, ...]:
    """Read one integer for all of so many axes, or one for each."""
    values = np.atleast_1d(value)
    if values.dtype.kind not in "iu" or values.shape not in ((1,), (axes,)) or values.min() < least:
        raise shape_error(
            f"{name} is {value!r}.", f"Give one integer of at least {least}, or one for each axis."
        )
    return tuple(np.broadcast_to(values, axes).tolist())


def padded_for(
    x: Tensor, weight: Tensor, padding: Size | str, stride: Size, dilation: Size
) -> tuple[Tensor, Size]:
    """Turn a convolution's "same" or "valid" into pixels. An odd pixel is added to `x`'s ends."""
    if not isinstance(padding, str):
        return x, padding
    widths = border_widths(weight.shape[2:], padding, stride, dilation)
    return pad(x, [(0, after - before) for before, after in widths]), [n for n, _ in widths]


def border_widths(
    kernel: Sequence[int], padding: Size | str, stride: Size, dilation: Size
) -> list[Pair]:
    """Return a convolution's padding before and after each axis."""
    if not isinstance(padding, str):
        return [(n, n) for n in per_axis(padding, len(kernel), "padding", least=0)]
    if padding != "valid" and (padding != "same" or np.any(np.not_equal(stride, 1))):
        raise shape_error(
            f"padding is {padding!r}, at a stride of {stride}.",
            'Give pixels, "valid", or at a stride of 1 "same".',
        )
    gaps = per_axis(dilation, len(kernel), "dilation")
    totals = (gap * (k - 1) * (padding == "same") for gap, k in zip(gaps, kernel, strict=True))
    return [(total // 2, total - total // 2) for total in totals]


def require_images(op: str, x: Spec) -> None:
    require_float(op, x)
    if x.ndim != 4:
        raise shape_error(
            f"{op} got an input of shape {x.shape}.",
            "It takes (batch, channels, height, width); x[None] makes a batch of one image.",
        )


def count_windows(op: str, x: Spec, span: Sequence[int], stride: Pair, padding: Pair) -> list[int]:
    """Count the places of a window, down and across."""
    slack = [size + 2 * p - k for size, p, k in zip(x.shape[2:], padding, span, strict=True)]
    if min(slack) < 0:
        raise shape_error(
            f"{op} got an input of shape {x.shape}, smaller than its window of {tuple(span)}.",
            "Use larger images, more padding, or fewer layers that shrink them.",
        )
    return [room // step + 1 for room, step in zip(slack, stride, strict=True)]


@primitive("conv2d")
def _conv2d(
    x: Spec, weight: Spec, *bias: Spec, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> Spec:
    require_images("conv2d", x)
    require_float("conv2d", weight, *bias)
    if weight.ndim != 4 or x.shape[1] != weight.shape[1] * groups or weight.shape[0] % groups:
        raise shape_error(
            f"conv2d got an input of shape {x.shape} and a weight of shape {weight.shape}"
            + (f" in {groups} groups." if groups != 1 else "."),
            f"The input has {x.shape[1]} channels, so in_channels must be {x.shape[1]}: "
            "a weight has shape (out_channels, in_channels / groups, height, width).",
        )
    check_bias("conv2d", weight, *bias)
    span = [d * (k - 1) + 1 for d, k in zip(dilation, weight.shape[2:], strict=True)]
    size = count_windows("conv2d", x, span, stride, padding)
    return Spec((x.shape[0], weight.shape[0], *size), x.dtype)


@primitive("resize")
def _resize(x: Spec, *, size: Pair, mode: Interpolation) -> Spec:
    require_images("resize", x)
    return Spec((*x.shape[:2], *size), x.dtype)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate with a weight of shape (out, in / groups, height, width), padding with zeros.

    `padding` is in pixels, or "same" or "valid".
    """
    x, padding = padded_for(x, weight, padding, stride, dilation)
    return _conv2d(
        x,
        weight,
        *([] if bias is None else [bias]),
        stride=pair(stride, "stride"),
        padding=pair(padding, "padding", least=0),
        dilation=pair(dilation, "dilation"),
        groups=pair(groups, "groups")[0],
    )


def resize(x: Tensor, size: Size, mode: Interpolation = "nearest") -> Tensor:
    """Resample as PyTorch's `interpolate` does, without `align_corners` or antialiasing."""
    require_images("resize", x.spec)
    if mode not in ("nearest", "bilinear"):
        raise shape_error(f"resize has no mode {mode!r}.", "Use nearest or bilinear.")
    size = pair(size, "size")
    axes = list(zip(map(int, x.shape[2:]), size, strict=True))
    if mode == "nearest" and not all(math.log2(new / old).is_integer() for old, new in axes):
        # Kernels round such a ratio to float32, and then pick the pixel before the right one.
        rows, columns = (nearest_sources(old, new) for old, new in axes)
        return take(take(x, rows, 2), columns, 3)
    if mode == "bilinear" and 1 in size:
        # Paddle would take the first pixel, and not the middle.
        rows, columns = (bilinear_matrix(old, new) for old, new in axes)
        return tensor(rows) @ x @ tensor(columns.T)
    return _resize(x, size=size, mode=mode)


def nearest_sources(old: int, new: int) -> Array:
    """Return the old pixel that each new one along an axis copies."""
    return np.arange(new, dtype=np.int64) * old // new


def bilinear_matrix(old: int, new: int) -> Array:
    """Return the (new, old) matrix that resamples one axis."""
    sources = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    return np.asarray(np.maximum(1 - np.abs(sources[:, None] - np.arange(old)), 0), np.float32)
