"""Sorting, running totals and scattering, in Paddle's functions."""

import paddle

from unitrain.backend import Lowerings
from unitrain.ops.interpreter import Call, Handle

lowering = Lowerings("Paddle")


@lowering
def argsort(call: Call, x: Handle) -> Handle:
    order = paddle.argsort(x, -1, stable=True)
    order.stop_gradient = True
    return order


@lowering
def cumsum(call: Call, x: Handle, *, axis: int) -> Handle:
    return paddle.cumsum(x, axis)


@lowering
def scatter_add(call: Call, x: Handle, positions: Handle, source: Handle) -> Handle:
    rows = paddle.cumsum(paddle.ones_like(positions), 0) - 1
    places = paddle.stack([rows, positions], 2).reshape([-1, 2])
    return paddle.scatter_nd_add(x, places, source.reshape([-1]))
