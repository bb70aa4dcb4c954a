"""A GRU as a `while` loop, for the CPU, where MindSpore has no kernel and unrolls its own layer.

The loops count with tensors, so the compiler keeps them. Only what depends on the step before is
inside them. MindSpore compiles this source itself, so it uses only what its compiler can follow.
"""

from collections.abc import Callable, Sequence

import mindspore as ms
import numpy as np
from mindspore import ops

from unitrain.ops.interpreter import Handle

# Storing a row copies the whole tensor, so rows are collected in blocks of this many.
_BLOCK = 16
_ZERO, _ONE, _UNIT = ms.Tensor(np.int64(0)), ms.Tensor(np.int64(1)), ms.Tensor(np.float32(1))
_STORE, _ROW, _SIGMOID = ops.TensorScatterUpdate(), ops.Gather(), ops.Sigmoid()
_TIMES, _TIMES_TRANSPOSED = ops.MatMul(), ops.MatMul(transpose_b=True)
_TRANSPOSED_TIMES, _JOIN_STEPS, _JOIN = ops.MatMul(transpose_a=True), ops.Concat(0), ops.Concat(-1)
_THIRDS, _QUARTERS, _FIFTHS = ops.Split(1, 3), ops.Split(1, 4), ops.Split(1, 5)
_BACKWARDS, _SCALAR = ops.ReverseV2([0]), ops.ScalarToTensor()


def _scan(step: Callable[..., Handle], state: Handle, rows: Handle, weight: Handle) -> Handle:
    """Return the state after each of `rows`."""
    steps, (batch, width) = rows.shape[0], state.shape
    blocks = ops.zeros(((steps + _BLOCK - 1) // _BLOCK, _BLOCK, batch, width), ms.float32)
    end, t = _SCALAR(steps, ms.int64), _ZERO
    while t < end:
        number, place = t // _BLOCK, _ZERO
        block, count = _ROW(blocks, number, 0), ops.minimum(end - t, _ONE * _BLOCK)
        while place < count:
            state = step(state, _ROW(rows, t + place, 0), weight)
            block = _STORE(block, place.reshape(1, 1), state.expand_dims(0))
            place = place + _ONE
        blocks = _STORE(blocks, number.reshape(1, 1), block.expand_dims(0))
        t = t + count
    return blocks.reshape(-1, batch, width)[:steps]


def _gates(h: Handle, row: Handle, weight: Handle) -> tuple[Handle, Handle, Handle, Handle]:
    """Return the reset, update and new gates, and the part of the last that is reset."""
    given, hidden = _QUARTERS(row), _THIRDS(_TIMES_TRANSPOSED(h, weight))
    reset, update = _SIGMOID(given[0] + hidden[0]), _SIGMOID(given[1] + hidden[1])
    recalled = hidden[2] + given[3]
    total = given[2] + reset * recalled
    # The kernel for tanh is off by 1e-4.
    share = _SIGMOID(total + total)
    return reset, update, share + share - _UNIT, recalled


def _forward_step(h: Handle, row: Handle, weight: Handle) -> Handle:
    _, update, new, _ = _gates(h, row, weight)
    return new + update * (h - new)


def _carried(gradient: Handle, slopes: Sequence[Handle], weight: Handle) -> Handle:
    """Take a state's gradient back to the state before, through the three gates and directly."""
    of_gates = _JOIN((gradient * slopes[0], gradient * slopes[1], gradient * slopes[2]))
    return _TIMES(of_gates, weight) + gradient * slopes[3]


def _backward_step(gradient: Handle, row: Handle, weight: Handle) -> Handle:
    """A row has the later step's slopes, and then the gradient of this step's output."""
    parts = _FIFTHS(row)
    return _carried(gradient, parts, weight) + parts[4]


def run(rows: Handle, h0: Handle, weight: Handle) -> Handle:
    """A row has the input's share of each gate, and then the hidden bias of the new gate."""
    return _scan(_forward_step, h0, rows, weight)


class Differentiable(ms.nn.Cell):  # type: ignore[misc]
    """`run`, with a backward pass that is one more such loop."""

    def construct(self, rows: Handle, h0: Handle, weight: Handle) -> Handle:
        return run(rows, h0, weight)

    def bprop(
        self, rows: Handle, h0: Handle, weight: Handle, y: Handle, y_gradient: Handle
    ) -> tuple[Handle, Handle, Handle]:
        steps, batch, n = y.shape
        h = _JOIN_STEPS((h0, y.reshape(-1, n)))[: steps * batch]
        reset, update, new, recalled = _gates(h, rows.reshape(-1, 4 * n), weight)
        # The slopes of each state by the sums that go into its gates.
        by_new = (1 - update) * (1 - new * new)
        by_reset, by_recalled = by_new * recalled * reset * (1 - reset), by_new * reset
        by_update = (h - new) * update * (1 - update)
        slopes = _JOIN((by_reset, by_update, by_recalled, update))
        # The last step has no later one. It meets the first one's slopes, with a gradient of 0.
        later = _JOIN_STEPS((slopes, slopes[:batch]))[batch:].reshape(steps, batch, -1)
        backwards = _BACKWARDS(_JOIN((later, y_gradient)))
        gradient = _scan(_backward_step, ops.zeros_like(h0), backwards, weight)
        gradient = _BACKWARDS(gradient).reshape(-1, n)
        of_rows = _JOIN((gradient,) * 4) * _JOIN((by_reset, by_update, by_new, by_recalled))
        of_weight = _TRANSPOSED_TIMES(_JOIN((of_rows[:, : 2 * n], of_rows[:, 3 * n :])), h)
        of_h0 = _carried(gradient[:batch], _QUARTERS(slopes[:batch]), weight)
        return of_rows.reshape(rows.shape), of_h0, of_weight
