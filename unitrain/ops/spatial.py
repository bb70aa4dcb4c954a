"""Convolution, pooling and resizing of images laid out as (batch, channels, height, width)."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from unitrain.ops.creation import tensor
from unitrain.ops.indexing import take
from unitrain.ops.interpreter import shape_error
from unitrain.ops.linalg import check_bias
from unitrain.ops.primitive import Primitive, primitive, require_float
from unitrain.ops.spec import Array, Spec
from unitrain.ops.tensors import Tensor

Pair = tuple[int, int]
Size = int | Sequence[int]
Interpolation = Literal["nearest", "bilinear"]


def pair(value: Size, name: str, least: int = 1) -> Pair:
    """Read one integer, or one for the height and one for the width."""
    values = np.atleast_1d(value)
    if values.dtype.kind not in "iu" or values.shape not in ((1,), (2,)) or values.min() < least:
        raise shape_error(
            f"{name} is {value!r}.", f"Give one integer of at least {least}, or a pair of them."
        )
    return int(values[0]), int(values[-1])


def _require_images(op: str, x: Spec) -> None:
    require_float(op, x)
    if x.ndim != 4:
        raise shape_error(
            f"{op} got an input of shape {x.shape}.",
            "It takes (batch, channels, height, width); x[None] makes a batch of one image.",
        )


def _windows(op: str, x: Spec, span: Sequence[int], stride: Pair, padding: Pair) -> list[int]:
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
    _require_images("conv2d", x)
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
    size = _windows("conv2d", x, span, stride, padding)
    return Spec((x.shape[0], weight.shape[0], *size), x.dtype)


def _pool(name: str) -> Primitive:
    @primitive(name)
    def rule(x: Spec, *, kernel: Pair, stride: Pair, padding: Pair) -> Spec:
        _require_images(name, x)
        if any(2 * p > k for p, k in zip(padding, kernel, strict=True)):
            raise shape_error(
                f"{name} got the padding {padding} for a window of {kernel}.",
                "Pad by at most half the window.",
            )
        return Spec((*x.shape[:2], *_windows(name, x, kernel, stride, padding)), x.dtype)

    return rule


_MAX_POOL, _AVG_POOL = _pool("max_pool2d"), _pool("avg_pool2d")


@primitive("resize")
def _resize(x: Spec, *, size: Pair, mode: Interpolation) -> Spec:
    _require_images("resize", x)
    return Spec((*x.shape[:2], *size), x.dtype)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate with a weight of shape (out, in / groups, height, width), padding with zeros."""
    return _conv2d(
        x,
        weight,
        *([] if bias is None else [bias]),
        stride=pair(stride, "stride"),
        padding=pair(padding, "padding", least=0),
        dilation=pair(dilation, "dilation"),
        groups=pair(groups, "groups")[0],
    )


def _window(kernel_size: Size, stride: Size | None, padding: Size) -> dict[str, Pair]:
    return {
        "kernel": pair(kernel_size, "kernel_size"),
        "stride": pair(kernel_size if stride is None else stride, "stride"),
        "padding": pair(padding, "padding", least=0),
    }


def max_pool2d(
    x: Tensor, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Tensor:
    """Take each window's maximum. Padding never wins, and the stride defaults to the window."""
    return _MAX_POOL(x, **_window(kernel_size, stride, padding))


def avg_pool2d(
    x: Tensor, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Tensor:
    """Take each window's mean. Padding counts as zeros, and the stride defaults to the window."""
    return _AVG_POOL(x, **_window(kernel_size, stride, padding))


def adaptive_avg_pool2d(x: Tensor, output_size: Size) -> Tensor:
    """Average over a grid of `output_size` cells that covers the image."""
    _require_images("adaptive_avg_pool2d", x.spec)
    (height, width), (rows, columns) = x.shape[2:], pair(output_size, "output_size")
    if (rows, columns) == (height, width):
        return x
    if (rows, columns) == (1, 1):
        return x.mean((2, 3), keepdims=True)
    if height % rows == 0 and width % columns == 0:
        return avg_pool2d(x, (height // rows, width // columns))
    return tensor(_cell_means(height, rows)) @ x @ tensor(_cell_means(width, columns).T)


def _cell_means(size: int, cells: int) -> Array:
    matrix = np.zeros((cells, size))
    for cell in range(cells):
        start, stop = cell * size // cells, -(-(cell + 1) * size // cells)
        matrix[cell, start:stop] = 1 / (stop - start)
    return matrix


def resize(x: Tensor, size: Size, mode: Interpolation = "nearest") -> Tensor:
    """Resample as PyTorch's `interpolate` does, without `align_corners` or antialiasing."""
    _require_images("resize", x.spec)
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
