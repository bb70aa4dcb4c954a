"""The NumPy executor's definitions of the ops that loop over a sequence."""

from typing import Any

import numpy as np

from unitrain.backend import Lowerings
from unitrain.ops.interpreter import Call
from unitrain.ops.spec import Array

lowering = Lowerings("NumPy")


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


@lowering
def lstm(call: Call, x: Array, h: Array, c: Array, *weights: Array) -> list[Array]:
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    states = []
    for row in x @ weight_ih.T + bias_ih + bias_hh:
        i, f, g, o = np.split(row + h @ weight_hh.T, 4, 1)
        c = _sigmoid(f) * c + _sigmoid(i) * np.tanh(g)
        states.append(h := _sigmoid(o) * np.tanh(c))
    return [np.stack(states), c]


@lowering
def gru(call: Call, x: Array, h: Array, *weights: Array) -> Array:
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    states = []
    for row in x @ weight_ih.T + bias_ih:
        given, recalled = np.split(row, 3, 1), np.split(h @ weight_hh.T + bias_hh, 3, 1)
        reset, update = (_sigmoid(given[gate] + recalled[gate]) for gate in (0, 1))
        new = np.tanh(given[2] + reset * recalled[2])
        states.append(h := new + update * (h - new))
    return np.stack(states)


@lowering
def ctc(
    call: Call, logits: Array, labels: Array, frames: Array, counts: Array, *, blank: int
) -> Any:
    """The forward algorithm, over the labels with a blank before, between and after them."""
    scores = logits - np.logaddexp.reduce(logits, 2, keepdims=True)
    symbols = np.full((len(labels), 2 * labels.shape[1] + 1), blank)
    symbols[:, 1::2] = labels
    may_skip = symbols != np.roll(symbols, 2, 1)
    # The logarithm of the probability of ending at each symbol. Two more columns stand in front.
    alpha = np.full((len(labels), symbols.shape[1] + 2), -np.inf, logits.dtype)
    alpha[:, 2] = 0
    for t, frame in enumerate(scores):
        arriving = alpha[:, 2:], alpha[:, 1:-1], np.where(may_skip, alpha[:, :-2], -np.inf)
        moved = np.logaddexp.reduce(arriving) + np.take_along_axis(frame, symbols, 1)
        alpha[t < frames, 2:] = moved[t < frames]
    return -np.logaddexp.reduce(np.take_along_axis(alpha, 2 * counts[:, None] + [1, 2], 1), 1)
