"""The functions that only PyTorch's names call, with PyTorch's signatures."""

from collections.abc import Sequence
from typing import Any

from unitrain.ops import elementwise, indexing, linalg, reductions, sampling, shapes, statistics
from unitrain.ops.creation import copy, tensor
from unitrain.ops.interpreter import shape_error
from unitrain.ops.primitive import normalize_axis
from unitrain.ops.pytorch.arguments import pytorch_var
from unitrain.ops.pytorch.keywords import renamed
from unitrain.ops.spec import DType
from unitrain.ops.tensors import Axes, Operand, Tensor

cat = renamed(shapes.concat)
clone = copy
mm = bmm = linalg.matmul
neg, pow = elementwise.negative, elementwise.power
sub, mul, div = elementwise.subtract, elementwise.multiply, elementwise.divide
eq, lt, le = elementwise.equal, elementwise.less, elementwise.less_equal


def ne(a: Operand, b: Operand) -> Tensor:
    """Compute `a != b`."""
    return ~eq(a, b)


def gt(a: Operand, b: Operand) -> Tensor:
    """Compute `a > b`."""
    return lt(b, a)


def ge(a: Operand, b: Operand) -> Tensor:
    """Compute `a >= b`."""
    return le(b, a)


def square(x: Tensor) -> Tensor:
    """Compute `x * x`."""
    return x * x


def reciprocal(x: Tensor) -> Tensor:
    """Compute `1 / x`."""
    return 1 / x


def clamp(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """PyTorch's name for `clip`."""
    return elementwise.clip(x, min, max)


@renamed
def amax(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Return the largest elements, without their positions."""
    return reductions.max(x, dim, keepdim)


@renamed
def amin(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Return the smallest elements, without their positions."""
    return reductions.min(x, dim, keepdim)


@renamed
def std(
    x: Tensor,
    dim: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Return the standard deviation. Unlike `var(x, axis)`, it is unbiased by default."""
    return statistics.root(pytorch_var(x, dim, unbiased, keepdim, correction=correction), 2)


def masked_fill(x: Tensor, mask: Operand, value: Operand) -> Tensor:
    """Take `value` where `mask` holds, and `x` elsewhere."""
    return elementwise.where(mask, tensor(value, x.dtype), x)


def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Like `take_along_axis`, but `index` may also be smaller than `x` on the other axes."""
    dim = normalize_axis(dim, x.ndim)
    sizes = enumerate(zip(x.shape, index.shape, strict=False))
    x = x[tuple(slice(None if axis == dim or n == size else n) for axis, (size, n) in sizes)]
    return indexing.take_along_axis(x, index, dim)


def index_select(x: Tensor, dim: int, index: Any) -> Tensor:
    """PyTorch's spelling of `take`."""
    return indexing.take(x, index, dim)


def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Return `length` slices along `dim`, from `start` on."""
    dim = normalize_axis(dim, x.ndim)
    part = x[(*[slice(None)] * dim, slice(start, start + length or None))]
    if part.shape[dim] != length:
        raise shape_error(
            f"narrow got {length} slices from {start} on for axis {dim} of shape {x.shape}.",
            "They must lie inside the axis.",
        )
    return part


def expand(x: Tensor, sizes: Sequence[int]) -> Tensor:
    """Like `broadcast_to`, where a size of -1 keeps that of `x`."""
    own = (*[-1] * (len(sizes) - x.ndim), *x.shape)
    return shapes.broadcast_to(x, [a if b == -1 else b for a, b in zip(own, sizes, strict=False)])


def full_like(x: Tensor, fill_value: float, dtype: DType | None = None) -> Tensor:
    """Return `fill_value` in the shape of `x`, and by default in its element type."""
    return shapes.full(x.shape, fill_value, dtype or x.dtype)


def rand_like(x: Tensor) -> Tensor:
    """Draw from [0, 1), in the shape of `x`."""
    return sampling.rand(x.shape)


def randn_like(x: Tensor) -> Tensor:
    """Draw from the standard normal distribution, in the shape of `x`."""
    return sampling.randn(x.shape)
