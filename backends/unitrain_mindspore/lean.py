"""Lowerings for compiled graphs on the CPU that avoid the kernels' tables of indices.

For each element of its result, a kernel that broadcasts or transposes holds 8 to 24 bytes for as
long as its graph lives. In a transformer, that is several times the activations of all layers.
"""

import math
from collections.abc import Callable

import mindspore as ms
import numpy as np
from mindspore import ops

from unitrain.backend import Lowerings
from unitrain.backend.lowering import as_matrix
from unitrain.ops.interpreter import Handle
from unitrain.ops.spec import Shape, Spec
from unitrain_mindspore import cpu
from unitrain_mindspore import lowering as plain
from unitrain_mindspore.builder import Builder, cached

lowering = Lowerings("MindSpore")

# Below this many elements, a table is too small to be worth another op.
FEWEST = 1 << 17


def _is_large(b: Builder) -> bool:
    return math.prod(b.call.outputs[0].shape) >= FEWEST


def _ones(b: Builder, *shape: int) -> Handle:
    return b.constant(np.ones(shape, np.float32))


def _expanded(b: Builder, x: Handle, spec: Spec, shape: Shape) -> Handle:
    """Along the last axis, BroadcastTo copies one number at a time: 8 times a matmul's time."""
    if spec.dtype != "float32" or spec.shape[-1:] != (1,) or shape[-1] == 1:
        return plain.broadcast_to(b, x, shape=shape)
    column = plain.reshape(b, x, shape=(-1, 1))
    rows = b(cached(ops.MatMul), column, _ones(b, 1, shape[-1]))
    x = plain.reshape(b, rows, shape=(wide := (*spec.shape[:-1], shape[-1])))
    return x if wide == shape else plain.broadcast_to(b, x, shape=shape)


@lowering
def broadcast_to(b: Builder, x: Handle, *, shape: Shape) -> Handle:
    if not _is_large(b):
        return plain.broadcast_to(b, x, shape=shape)
    return _expanded(b, b.late(0), b.call.inputs[0], shape)


def _reduce(b: Builder, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    """The kernels are vectorised only along the rows of a matrix."""
    (shape, dtype), result, usual = b.call.inputs[0], b.call.outputs[0].shape, cpu.lowering.table
    size, count = math.prod(shape), math.prod(result)
    matrix = (
        as_matrix(shape, axes) if count > 1 or not shape else ((size // shape[-1], shape[-1]), 1)
    )
    if dtype != "float32" or size < FEWEST or matrix is None:
        return usual[b.call.op](b, x, axes=axes, keepdims=keepdims)
    (rows, _), axis = matrix
    x = plain.reshape(b, x, shape=matrix[0])
    if axis == 0:
        total = b(cached(ops.MatMul), _ones(b, 1, rows), x)
    else:
        total = plain.sum_(b, x, axes=(1,), keepdims=True)
        total = total if count > 1 else plain.sum_(b, total, axes=(0,), keepdims=True)
    if b.call.op == "mean":
        total = b(cached(ops.RealDiv), total, b.scalar(size // count))
    return plain.reshape(b, total, shape=result)


lowering.table |= dict.fromkeys(("sum", "mean"), _reduce)


def _broadcasting_first(name: str, takes_scalars: bool) -> Callable[..., Handle]:
    def lower(b: Builder, *operands: Handle) -> Handle:
        shape, whole = b.call.outputs[0].shape, list(operands)
        sizes = [math.prod(spec.shape) for spec in b.call.inputs]
        for position, spec in enumerate(b.call.inputs if _is_large(b) else ()):
            if spec.shape != shape and not (takes_scalars and sizes[position] == 1):
                whole[position] = _expanded(b, b.late(position), spec, shape)
        return plain.lowering.table[name](b, *whole)

    return lower


for _name in ("add", "subtract", "multiply", "divide", "where"):
    lowering.table[_name] = _broadcasting_first(_name, takes_scalars=_name != "where")


@lowering
def permute(b: Builder, x: Handle, *, axes: tuple[int, ...]) -> Handle:
    """If the last axis stays, as in splitting heads, whole rows are gathered."""
    *leading, width = b.call.inputs[0].shape or (1,)
    if not _is_large(b) or axes[-1] != len(leading) or width < 8:
        return plain.permute(b, x, axes=axes)
    order = np.arange(math.prod(leading)).reshape(leading).transpose(axes[:-1]).flatten()
    rows = plain.take(b, plain.reshape(b, x, shape=(-1, width)), b.constant(order), axis=0)
    return plain.reshape(b, rows, shape=b.call.outputs[0].shape)


class _Softmax(ms.nn.Cell):  # type: ignore[misc]
    """MindSpore compiles this source. Its own backward pass broadcasts."""

    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis, self.softmax, self.sum = axis, ops.Softmax(axis), ops.ReduceSum(True)

    def construct(self, x: Handle) -> Handle:
        return self.softmax(x)

    def bprop(self, x: Handle, y: Handle, dy: Handle) -> tuple[Handle]:
        return (y * (dy - ops.broadcast_to(self.sum(y * dy, self.axis), y.shape)),)


@lowering
def softmax(b: Builder, x: Handle, *, axis: int) -> Handle:
    """In a compiled graph the kernel is sound."""
    return b(cached(_Softmax, axis), x) if _is_large(b) else plain.softmax(b, x, axis=axis)
