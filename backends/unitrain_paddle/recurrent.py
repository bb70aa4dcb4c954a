"""LSTM, GRU and CTC, on the kernels that Paddle's own layers use."""

import logging
from collections.abc import Sequence
from typing import Any

import paddle
import paddle.nn.functional as F  # noqa: N812

from unitrain.backend import Lowerings
from unitrain.ops.interpreter import Call, Handle

log = logging.getLogger("unitrain.paddle")
lowering = Lowerings("Paddle")
_MANY_STEPS = 64
_kernels: Any = paddle._C_ops


def _rnn(
    call: Call, mode: str, x: Handle, states: Sequence[Handle], weights: Sequence[Handle]
) -> tuple[Handle, Sequence[Handle]]:
    """Only Paddle's layers call this kernel, and they own their weights."""
    operands = [x, *(state.unsqueeze(0) for state in states), *weights]
    watched = [operand for operand in operands if not operand.stop_gradient]
    if 0 < len(watched) < len(operands):
        # The backward kernel raises unless all its gradients are needed.
        link = watched[0].flatten()[0] * 0
        operands = [operand + link if operand.stop_gradient else operand for operand in operands]
    sizes = call.inputs[0].shape[2], call.inputs[1].shape[1]
    dropout_state = paddle.zeros([1], "uint8")
    tensors = operands[0], operands[1:-4], operands[-4:], None, dropout_state
    # No dropout, one direction, one layer, and no seed.
    y, _, last = _kernels.rnn(*tensors, 0.0, False, *sizes, 1, mode, 0, not watched)
    return y, last


@lowering
def lstm(call: Call, x: Handle, h: Handle, c: Handle, *weights: Handle) -> list[Handle]:
    y, (_, last) = _rnn(call, "LSTM", x, (h, c), weights)
    return [y, last.squeeze(0)]


@lowering
def gru(call: Call, x: Handle, h: Handle, *weights: Handle) -> Handle:
    return _rnn(call, "GRU", x, (h,), weights)[0]


def lstm_by_steps(call: Call, x: Handle, h: Handle, c: Handle, *weights: Handle) -> list[Handle]:
    """For a chip without the kernel."""
    states = []
    for row in _steps(call, x, weights[0], weights[2] + weights[3]):
        i, f, g, o = paddle.split(row + paddle.matmul(h, weights[1], transpose_y=True), 4, 1)
        c = F.sigmoid(f) * c + F.sigmoid(i) * paddle.tanh(g)
        states.append(h := F.sigmoid(o) * paddle.tanh(c))
    return [paddle.stack(states), c]


def gru_by_steps(call: Call, x: Handle, h: Handle, *weights: Handle) -> Handle:
    """For a chip without the kernel."""
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    states = []
    for row in _steps(call, x, weight_ih, bias_ih):
        given = paddle.split(row, 3, 1)
        recalled = paddle.split(paddle.matmul(h, weight_hh, transpose_y=True) + bias_hh, 3, 1)
        reset, update = (F.sigmoid(given[gate] + recalled[gate]) for gate in (0, 1))
        new = paddle.tanh(given[2] + reset * recalled[2])
        states.append(h := new + update * (h - new))
    return paddle.stack(states)


def _steps(call: Call, x: Handle, weight: Handle, bias: Handle) -> Sequence[Handle]:
    """Return the input's share of the gates at each step."""
    if not paddle.in_dynamic_mode() and (count := call.inputs[0].shape[0]) > _MANY_STEPS:
        log.warning(
            f"This chip has no {call.op.upper()} kernel, so {count} steps are unrolled, "
            "and compile slowly. mode=eager needs no compiling."
        )
    return list(paddle.unbind(paddle.matmul(x, weight, transpose_y=True) + bias))


@lowering
def ctc(
    call: Call, logits: Handle, labels: Handle, frames: Handle, counts: Handle, *, blank: int
) -> Handle:
    # Despite its argument's name, the function takes logits.
    return F.ctc_loss(logits, labels.astype("int32"), frames, counts, blank, "none")
