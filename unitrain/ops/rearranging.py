"""Cutting, repeating and regrouping axes."""

from collections.abc import Sequence

import numpy as np

from unitrain.ops.indexing import take
from unitrain.ops.interpreter import shape_error
from unitrain.ops.primitive import normalize_axis
from unitrain.ops.shapes import broadcast_to, permute, split
from unitrain.ops.spatial import require_images
from unitrain.ops.tensors import Tensor


def chunk(x: Tensor, chunks: int, axis: int = 0) -> list[Tensor]:
    """Cut an axis into at most `chunks` pieces of one size, of which the last may be smaller."""
    if chunks < 1:
        raise shape_error(f"chunk got {chunks} chunks.", "Ask for at least one.")
    return split(x, -(-int(x.shape[normalize_axis(axis, x.ndim)]) // chunks), axis)


def unbind(x: Tensor, axis: int = 0) -> list[Tensor]:
    """Return each slice along `axis`, without that axis."""
    return [piece.squeeze(axis) for piece in split(x, 1, axis)]


def unflatten(x: Tensor, axis: int, sizes: Sequence[int]) -> Tensor:
    """Turn one axis into several. One size may be -1."""
    axis = normalize_axis(axis, x.ndim)
    return x.reshape((*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


def movedim(x: Tensor, source: int, destination: int) -> Tensor:
    """Move one axis, and keep the order of the others."""
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return permute(x, order)


def tile(x: Tensor, counts: Sequence[int]) -> Tensor:
    """Repeat the whole of `x` along each of the last axes. More counts add axes in front."""
    x = x.reshape((*[1] * (len(counts) - x.ndim), *x.shape))
    for axis, count in enumerate(counts, start=x.ndim - len(counts)):
        x = _repeated(x, count, axis, new_axis=axis)
    return x


def repeat_interleave(x: Tensor, repeats: int | Sequence[int], axis: int | None = None) -> Tensor:
    """Repeat each slice in its place, all equally often or each by its own count.

    With no axis, `x` is flattened first.
    """
    x, axis = (x.flatten(), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    if not isinstance(repeats, Tensor | Sequence | np.ndarray):
        return _repeated(x, repeats, axis, new_axis=axis + 1)
    if isinstance(repeats, Tensor) or len(repeats) != x.shape[axis] or min(repeats) < 0:
        raise shape_error(
            f"repeat_interleave got the counts {repeats} for axis {axis} of shape {x.shape}.",
            "Give one number, or a list with one for each slice. Shapes cannot depend on a tensor.",
        )
    return take(x, np.repeat(np.arange(len(repeats)), repeats), axis)


def _repeated(x: Tensor, count: int, axis: int, new_axis: int) -> Tensor:
    if count == 1:
        return x
    copies = broadcast_to(x.unsqueeze(new_axis), (*x.shape[:new_axis], count, *x.shape[new_axis:]))
    return copies.flatten(axis, axis + 1)


def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    """Spread each group of `upscale_factor` squared channels over a square of pixels."""
    require_images("pixel_shuffle", x.spec)
    (batch, channels, height, width), n = x.shape, upscale_factor
    if n < 1 or channels % (n * n):
        raise shape_error(
            f"pixel_shuffle got the factor {n} for shape {x.shape}.",
            "The channels must be a multiple of the factor's square.",
        )
    squares = x.reshape(-1, n, n, height, width).permute(0, 3, 1, 4, 2)
    return squares.reshape(batch, -1, height * n, width * n)


def pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    """Undo `pixel_shuffle`."""
    require_images("pixel_unshuffle", x.spec)
    (batch, _, height, width), n = x.shape, downscale_factor
    if n < 1 or height % n or width % n:
        raise shape_error(
            f"pixel_unshuffle got the factor {n} for shape {x.shape}.",
            "The height and the width must be multiples of the factor.",
        )
    squares = x.reshape(-1, height // n, n, width // n, n).permute(0, 2, 4, 1, 3)
    return squares.reshape(batch, -1, height // n, width // n)
