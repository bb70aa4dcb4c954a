"""Pooling. All its options and relatives are written with the plain kernels for images."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unitrain.ops.creation import tensor
from unitrain.ops.indexing import take, take_along_inside
from unitrain.ops.interpreter import shape_error
from unitrain.ops.padding import pad
from unitrain.ops.primitive import Primitive, primitive
from unitrain.ops.spatial import Pair, Size, count_windows, pair, per_axis, require_images
from unitrain.ops.spec import Array, Spec
from unitrain.ops.tensors import Tensor


def _pool(name: str) -> Primitive:
    @primitive(name)
    def rule(x: Spec, *, kernel: Pair, stride: Pair, padding: Pair) -> Spec:
        _require_fit(name, x, kernel, padding)
        return Spec((*x.shape[:2], *count_windows(name, x, kernel, stride, padding)), x.dtype)

    return rule


def _require_fit(op: str, x: Spec, kernel: Pair, padding: Pair) -> None:
    require_images(op, x)
    if any(2 * p > k for p, k in zip(padding, kernel, strict=True)):
        raise shape_error(
            f"{op} got the padding {padding} for a window of {kernel}.",
            "Pad by at most half the window.",
        )


_MAX_POOL, _AVG_POOL = _pool("max_pool2d"), _pool("avg_pool2d")


class _Axis(NamedTuple):
    size: int
    padding: int
    taps: Array
    """The pixels of each window, in a row for each. Those of the padding lie outside the size."""

    @property
    def overhang(self) -> int:
        """How far the last window reaches beyond the padding."""
        return max(int(self.taps.max()) + 1 - self.size - self.padding, 0)

    @property
    def is_inside(self) -> Array:
        return (self.taps >= 0) & (self.taps < self.size)


def _window(kernel_size: Size, stride: Size | None, padding: Size) -> dict[str, Pair]:
    return {
        "kernel": pair(kernel_size, "kernel_size"),
        "stride": pair(kernel_size if stride is None else stride, "stride"),
        "padding": pair(padding, "padding", least=0),
    }


def _axes(op: str, x: Tensor, window: dict[str, Pair], dilation: Pair, ceil: bool) -> list[_Axis]:
    _require_fit(op, x.spec, window["kernel"], window["padding"])
    axes = []
    for size, kernel, stride, padding, gap in zip(
        map(int, x.shape[2:]), *window.values(), dilation, strict=True
    ):
        slack = size + 2 * padding - gap * (kernel - 1) - 1 + (stride - 1) * ceil
        if slack < 0:
            raise shape_error(
                f"{op} got an input of shape {x.shape}, smaller than its window.",
                "Use larger images, more padding, or fewer layers that shrink them.",
            )
        # No window may start in the padding at the end.
        starts = np.arange(-padding, min(slack - padding + 1, size), stride)
        axes.append(_Axis(size, padding, starts[:, None] + np.arange(kernel) * gap))
    return axes


def max_pool2d(
    x: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Take each window's maximum. Padding never wins, and the stride defaults to the window.

    With `ceil_mode`, the last window may reach beyond the end.
    """
    window = _window(kernel_size, stride, padding)
    gaps = (1, 1) if dilation == 1 else pair(dilation, "dilation")
    if gaps == (1, 1) and not ceil_mode:
        return _MAX_POOL(x, **window)
    axes = _axes("max_pool2d", x, window, gaps, ceil_mode)
    if gaps == (1, 1):
        return _MAX_POOL(pad(x, [(0, axis.overhang) for axis in axes], -np.inf), **window)
    # The added row and column stand for all pixels outside.
    taps = [np.where(axis.is_inside, axis.taps, axis.size) for axis in axes]
    return _max_of_taps(pad(x, [(0, 1), (0, 1)], -np.inf), *taps)


def _max_of_taps(x: Tensor, rows: Array, columns: Array) -> Tensor:
    """Lay the windows side by side, so that the plain kernel takes them."""
    tiles = take(take(x, rows.ravel(), 2), columns.ravel(), 3)
    return max_pool2d(tiles, (rows.shape[1], columns.shape[1]))


def avg_pool2d(
    x: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Take each window's mean. The stride defaults to the window.

    Padding counts as zeros, unless `count_include_pad` is false. With `ceil_mode`, the last window
    may reach beyond the end, and that part never counts.
    """
    window = _window(kernel_size, stride, padding)
    if count_include_pad and not ceil_mode:
        return _AVG_POOL(x, **window)
    axes = _axes("avg_pool2d", x, window, (1, 1), ceil_mode)
    means = _AVG_POOL(pad(x, [(0, axis.overhang) for axis in axes]), **window)
    counted = (a.taps < a.size + a.padding if count_include_pad else a.is_inside for a in axes)
    shares = np.outer(*(taps.mean(1) for taps in counted))
    return means if (shares == 1).all() else means * tensor(1 / shares)


def adaptive_avg_pool2d(x: Tensor, output_size: Size) -> Tensor:
    """Average over a grid of `output_size` cells that covers the image."""
    require_images("adaptive_avg_pool2d", x.spec)
    (height, width), (rows, columns) = x.shape[2:], pair(output_size, "output_size")
    if (rows, columns) == (height, width):
        return x
    if (rows, columns) == (1, 1):
        return x.mean((2, 3), keepdims=True)
    if height % rows == 0 and width % columns == 0:
        return avg_pool2d(x, (height // rows, width // columns))
    return tensor(_cell_means(height, rows)) @ x @ tensor(_cell_means(width, columns).T)


def adaptive_max_pool2d(x: Tensor, output_size: Size) -> Tensor:
    """Take the maximum in each of a grid of `output_size` cells that covers the image."""
    require_images("adaptive_max_pool2d", x.spec)
    (height, width), (rows, columns) = x.shape[2:], pair(output_size, "output_size")
    if (rows, columns) == (1, 1):
        # Unlike `max`, pooling gives the gradient to the first of equal elements.
        pixels = x.flatten(2)
        first = pixels.argmax(2).unsqueeze(2)
        return take_along_inside(pixels, first, 2).unsqueeze(3)
    if height % rows == 0 and width % columns == 0:
        return max_pool2d(x, (height // rows, width // columns))
    return _max_of_taps(x, _cell_taps(height, rows), _cell_taps(width, columns))


def _cell_bounds(size: int, cells: int) -> tuple[Array, Array]:
    numbers = np.arange(cells)[:, None]
    return numbers * size // cells, -(-(numbers + 1) * size // cells)


def _cell_means(size: int, cells: int) -> Array:
    (starts, stops), pixels = _cell_bounds(size, cells), np.arange(size)
    return np.asarray(((starts <= pixels) & (pixels < stops)) / (stops - starts))


def _cell_taps(size: int, cells: int) -> Array:
    """A smaller cell repeats its last pixel."""
    starts, stops = _cell_bounds(size, cells)
    return np.asarray(np.minimum(starts + np.arange((stops - starts).max()), stops - 1))


def max_pool1d(
    x: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Like `max_pool2d`, for (batch, channels, length)."""
    return _pooled(max_pool2d, 1, x, kernel_size, stride, padding, dilation, ceil_mode=ceil_mode)


def max_pool3d(
    x: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Like `max_pool2d`, for (batch, channels, depth, height, width)."""
    return _pooled(max_pool2d, 3, x, kernel_size, stride, padding, dilation, ceil_mode=ceil_mode)


def avg_pool1d(
    x: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Like `avg_pool2d`, for (batch, channels, length)."""
    options = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return _pooled(avg_pool2d, 1, x, kernel_size, stride, padding, **options)


def avg_pool3d(
    x: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Like `avg_pool2d`, for (batch, channels, depth, height, width)."""
    options = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return _pooled(avg_pool2d, 3, x, kernel_size, stride, padding, **options)


def adaptive_avg_pool1d(x: Tensor, output_size: Size) -> Tensor:
    """Like `adaptive_avg_pool2d`, for (batch, channels, length)."""
    return _pooled(adaptive_avg_pool2d, 1, x, output_size)


def adaptive_avg_pool3d(x: Tensor, output_size: Size) -> Tensor:
    """Like `adaptive_avg_pool2d`, for (batch, channels, depth, height, width)."""
    return _pooled(adaptive_avg_pool2d, 3, x, output_size)


def adaptive_max_pool1d(x: Tensor, output_size: Size) -> Tensor:
    """Like `adaptive_max_pool2d`, for (batch, channels, length)."""
    return _pooled(adaptive_max_pool2d, 1, x, output_size)


def _pooled(
    pool: Callable[..., Tensor], axes: int, x: Tensor, *sizes: Size | None, **options: bool
) -> Tensor:
    """Pool sequences as images of one row, and volumes slice by slice and then in depth."""
    if x.ndim != axes + 2:
        layout = "length" if axes == 1 else "depth, height, width"
        raise shape_error(
            f"pooling got an input of shape {x.shape}.", f"It takes (batch, channels, {layout})."
        )
    each = [None if size is None else per_axis(size, axes, "A pool's size", 0) for size in sizes]
    batch, channels, depth = x.shape[:3]
    if axes == 3:
        x = pool(x.flatten(1, 2), *(size and size[1:] for size in each), **options)
    plane = x.shape[2:] if axes == 3 else ()
    columns = x.reshape(batch, channels, depth, -1).transpose(2, 3)
    # The window, or the size of the result, then the stride, the padding and the dilation.
    across = columns.shape[2] if len(sizes) == 1 else 1, 1, 0, 1
    settings = (size and (other, size[0]) for size, other in zip(each, across, strict=False))
    y = pool(columns, *settings, **options)
    return y.transpose(2, 3).reshape(batch, channels, y.shape[3], *plane)
