"""Convolution, pooling and resampling, over one to three spatial axes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unitrain import ops
from unitrain.interop.imported.converters.registry import aten, unsupported
from unitrain.interop.imported.converters.shapes import slice_
from unitrain.ops.resampling import Resampling
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor

Sizes = Sequence[int]


def _each(sizes: Sizes, rank: int) -> list[int]:
    return list(sizes) * (rank // len(sizes))


@aten("convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    rank = weight.ndim - 2
    steps, borders, gaps, extra = (
        sizes[0] if len(sizes) == 1 else sizes
        for sizes in (stride, padding, dilation, output_padding)
    )
    if not transposed:
        convolve: Any = (ops.conv1d, ops.conv2d, ops.conv3d)[rank - 1]
        return ops.tensor(convolve(x, weight, bias, steps, borders, gaps, groups))
    if rank == 3:
        return _conv_transpose3d(x, weight, bias, stride, padding, dilation, output_padding, groups)
    spread: Any = (ops.conv_transpose1d, ops.conv_transpose2d)[rank - 1]
    return ops.tensor(spread(x, weight, bias, steps, borders, extra, groups, gaps))


def _conv_transpose3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    """Spread each plane with each plane of the kernel, and add those that land at one depth."""
    (step, *steps), (cut, *cuts), (gap, *gaps), (extra, *extras) = (
        _each(sizes, 3) for sizes in (stride, padding, dilation, output_padding)
    )
    batch, _, depth, *_ = x.shape
    planes, taps = ops.flatten(x.transpose(1, 2), 0, 1), weight.shape[2]
    total: Any = 0
    for tap in range(taps):
        y = ops.conv_transpose2d(planes, weight[:, :, tap], None, steps, cuts, extras, groups, gaps)
        spaced = ops.pad(y.reshape(batch, depth, 1, -1), [(0, step - 1), (0, 0)])
        around = tap * gap, (taps - 1 - tap) * gap + extra
        total = total + ops.pad(ops.flatten(spaced, 1, 2), [around, (0, 0)])
    kept = slice_(total, 1, cut, total.shape[1] - (step - 1) - cut)
    y = kept.reshape(batch, -1, *y.shape[1:]).transpose(1, 2)
    return y if bias is None else y + bias.reshape(-1, 1, 1, 1)


def _pooled(pool: Callable[..., Tensor], x: Tensor, *settings: Sizes, fills: Sizes) -> Tensor:
    """Pool the last axes with a 2-D op, two axes at a time. `fills` leave an axis as it is."""
    rank = len(settings[0])
    if rank == 2 and x.ndim == 4:
        return pool(x, *settings)
    if rank == 1:
        pairs = [(fill, sizes[0]) for fill, sizes in zip(fills, settings, strict=True)]
        return _pooled(pool, x.unsqueeze(-2), *pairs, fills=fills).squeeze(-2)
    if rank == 2:
        y = pool(x.reshape(x.shape[0], -1, *x.shape[-2:]), *settings)
        return y.reshape(*x.shape[:-2], *y.shape[2:])
    planes = _pooled(pool, x, *(sizes[1:] for sizes in settings), fills=fills).transpose(-3, -1)
    return _pooled(pool, planes, *(sizes[:1] for sizes in settings), fills=fills).transpose(-3, -1)


def _register_pools(rank: int) -> None:
    @aten(f"max_pool{rank}d")
    def max_pool(
        x: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
    ) -> Tensor:
        def pool(y: Tensor, window: Sizes, steps: Sizes, borders: Sizes, gaps: Sizes) -> Tensor:
            return ops.max_pool2d(y, window, steps, borders, dilation=gaps, ceil_mode=ceil_mode)

        settings = (_each(sizes, rank) for sizes in (kernel, stride or kernel, padding, dilation))
        return _pooled(pool, x, *settings, fills=(1, 1, 0, 1))

    @aten(f"avg_pool{rank}d")
    def avg_pool(
        x: Tensor,
        kernel: Sizes,
        stride: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None = None,
    ) -> Tensor:
        def pool(y: Tensor, window: Sizes, steps: Sizes, borders: Sizes) -> Tensor:
            options = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
            return ops.avg_pool2d(y, window, steps, borders, **options)

        if divisor_override:
            unsupported("pooling with divisor_override")
        settings = (_each(sizes, rank) for sizes in (kernel, stride or kernel, padding))
        return _pooled(pool, x, *settings, fills=(1, 1, 0))

    @aten(f"adaptive_avg_pool{rank}d")
    def adaptive_avg_pool(x: Tensor, sizes: Sizes) -> Tensor:
        if all(size == 1 for size in sizes):
            return x.mean(range(-rank, 0), True)
        return _pooled(ops.adaptive_avg_pool2d, x, _each(sizes, rank), fills=(1,))

    @aten(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(x: Tensor, sizes: Sizes) -> Tensor:
        for axis, cells in reversed(list(enumerate(_each(sizes, rank), start=x.ndim - rank))):
            size = x.shape[axis]
            bounds = ((n * size // cells, -(-(n + 1) * size // cells)) for n in range(cells))
            x = ops.concat([_first_max(slice_(x, axis, *pair), axis) for pair in bounds], axis)
        return x


def _first_max(x: Tensor, axis: int) -> Tensor:
    return ops.take_along_axis(x, ops.argmax(x, axis).unsqueeze(axis), axis)


for _rank in (1, 2, 3):
    _register_pools(_rank)


@aten("upsample_nearest1d.vec", "upsample_nearest2d.vec", "upsample_nearest3d.vec")
def upsample_nearest(x: Tensor, size: Sizes | None, factors: Sequence[float] | None) -> Tensor:
    return ops.interpolate(x, size, factors)


def _upsample(mode: Resampling) -> Callable[..., Tensor]:
    return lambda x, size, corners, factors: ops.interpolate(x, size, factors, mode, corners)


aten("upsample_linear1d.vec")(_upsample("linear"))
aten("upsample_bilinear2d.vec")(_upsample("bilinear"))
aten("upsample_bicubic2d.vec")(_upsample("bicubic"))


@aten("upsample_trilinear3d.vec")
def upsample_trilinear(
    x: Tensor, size: Sizes | None, corners: bool, factors: Sequence[float] | None
) -> Tensor:
    for axis in range(3):
        lines = x.transpose(2 + axis, -1)
        wanted = size and size[axis], factors and factors[axis]
        y = ops.interpolate(ops.flatten(lines, 1, 3), *wanted, "linear", corners)
        x = y.reshape(*lines.shape[:-1], -1).transpose(2 + axis, -1)
    return x


def _antialiased(kernel: Callable[[Array], Array]) -> Callable[..., Tensor]:
    """To shrink, the kernel is widened by the same factor. Its weights add up to 1 at the edges."""

    def converter(x: Tensor, size: Sizes, corners: bool, *factors: float | None) -> Tensor:
        if corners:
            unsupported("antialiasing with align_corners")
        for axis, new, factor in zip((2, 3), size, factors, strict=True):
            step = 1 / factor if factor else x.shape[axis] / new
            distances = np.arange(x.shape[axis])[:, None] + 0.5 - (np.arange(new) + 0.5) * step
            weights = kernel(np.abs(distances) / max(step, 1))
            x = (x.transpose(axis, -1) @ ops.tensor(weights / weights.sum(0))).transpose(axis, -1)
        return x

    return converter


def _cubic(d: Array) -> Array:
    """Pillow's kernel, whose slope at a distance of one pixel is -0.5."""
    return np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, -0.5 * (d - 1) * np.minimum(d - 2, 0) ** 2)


aten("_upsample_bilinear2d_aa.default")(_antialiased(lambda d: np.maximum(1 - d, 0)))
aten("_upsample_bicubic2d_aa.default")(_antialiased(_cubic))


@aten("grid_sampler_2d")
def grid_sampler(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    modes: Any = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return ops.grid_sample(x, grid, modes[0][mode], modes[1][padding], align_corners)
