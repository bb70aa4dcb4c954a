"""Reading weights that are kept in bfloat16.

MindSpore compiles part of this source itself, so that uses only what its compiler can follow.
"""

import functools
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import ops

from unitrain.backend import Lowerings
from unitrain.backend.lowering import always
from unitrain.ops.interpreter import Handle
from unitrain.utils.lazy_tensor import BFLOAT16
from unitrain_mindspore.autodiff import attach_gradient
from unitrain_mindspore.builder import DTYPES, Builder, cached
from unitrain_mindspore.state import has_bfloat16

lowering = Lowerings("MindSpore")
lowering.limits |= dict.fromkeys(("bfloat16_matmul", "bfloat16_take"), always)

_CAST, _GATHER = ops.Cast(), ops.Gather()


@functools.cache
def _table() -> Handle:
    """The value of each pattern of bits, for a device that holds those. Graphs have no bit cast."""
    if has_bfloat16():
        return None
    return ms.Tensor(np.arange(2**16, dtype=np.uint16).view(BFLOAT16).astype(np.float32))


def _converted(x: Handle, table: Handle, dtype: Any) -> Handle:
    if table is not None:
        x = _GATHER(table, _CAST(x, ms.int32), 0)
    return x if x.dtype == dtype else _CAST(x, dtype)


def cast_from(b: Builder, x: Handle, dtype: str) -> Handle:
    if _table() is None:
        return b(_CAST, x, DTYPES[dtype])
    return b(_converted, x, _table(), DTYPES[dtype])


@lowering
def bfloat16_take(b: Builder, x: Handle, positions: Handle, *, axis: int) -> Handle:
    return cast_from(b, b(_GATHER, x, positions, axis), "float32")


class _Product(ms.nn.Cell):  # type: ignore[misc]
    """Each cast waits for the other factor. Else the compiler would merge them and run it early."""

    def __init__(self, transposed: bool) -> None:
        super().__init__()
        self.table = _table()
        self.times = ops.MatMul(transpose_b=transposed)
        self.times_back = ops.MatMul(transpose_b=not transposed)

    def construct(self, x: Handle, weight: Handle) -> Handle:
        return self.times(x, _converted(ops.depend(weight, x), self.table, x.dtype))

    def back(self, dy: Handle, weight: Handle) -> Handle:
        return self.times_back(dy, _converted(ops.depend(weight, dy), self.table, dy.dtype))

    def bprop(self, x: Handle, weight: Handle, y: Handle, dy: Handle) -> tuple[Handle, Handle]:
        return self.back(dy, weight), ops.zeros_like(weight)


@lowering
def bfloat16_matmul(b: Builder, x: Handle, weight: Handle, *, transposed: bool) -> Handle:
    if b.call.inputs[0].dtype == "bfloat16":
        # Nothing is cast. Waiting for `x` would only make the compiler copy the weight.
        return b(cached(ops.MatMul, transpose_b=transposed), x, weight)
    product = cached(_Product, transposed)
    if not isinstance(x, ms.Tensor):
        return b(product, x, weight)
    # In eager mode, a Cell's bprop would keep its input and its result, and make the zeros.
    y = product.construct(x, weight)
    return attach_gradient([y], [x], lambda dys, wanted: [product.back(dys[0], weight)])[0]
