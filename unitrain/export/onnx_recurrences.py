"""The ops that loop over a sequence, in ONNX's operators."""

from collections.abc import Sequence

import numpy as np

from unitrain.backend import Lowerings
from unitrain.export.onnx_builder import Builder, element_type

lowering = Lowerings("ONNX")

# For the logarithm of 0. It is finite, so that a difference of two is not NaN.
_NEVER = -1e30


def _layer(
    w: Builder, op: str, order: Sequence[int], x: str, *operands: str, **attrs: int
) -> list[str]:
    """`order` lists PyTorch's gates as ONNX has them. Each operand gets an axis of directions."""
    hidden = w.call.inputs[1].shape[1]
    rows = w.constant(np.add.outer(np.multiply(order, hidden), range(hidden)).ravel(), "int64")
    states = [w.with_axes("Unsqueeze", state, 0) for state in operands[:-4]]
    weights = [w.with_axes("Unsqueeze", w("Gather", each, rows), 0) for each in operands[-4:]]
    inputs = x, *weights[:2], w("Concat", *weights[2:], axis=1), "", *states
    y, *last = w.several(op, 1 + len(states), *inputs, hidden_size=hidden, **attrs)
    return [w.with_axes("Squeeze", y, 1), *last]


@lowering
def lstm(w: Builder, *operands: str) -> list[str]:
    y, _, c = _layer(w, "LSTM", (0, 3, 1, 2), *operands)
    return [y, w.with_axes("Squeeze", c, 0)]


@lowering
def gru(w: Builder, *operands: str) -> str:
    return _layer(w, "GRU", (1, 0, 2), *operands, linear_before_reset=1)[0]


@lowering
def ctc(w: Builder, logits: str, labels: str, frames: str, counts: str, *, blank: int) -> str:
    """The forward algorithm as a Scan, with a blank before each label and after the last."""
    never, zero = w.like_input(_NEVER), w.like_input(0)
    # One more label, which no alignment reaches, brings the last blank.
    labels = w("Concat", labels, w("Slice", labels, *map(w.integers, (0, 1, 1))), axis=1)
    column = w.with_axes("Unsqueeze", labels, 2)
    blanks = w("Expand", w.constant(blank, "int64"), w("Shape", column))
    symbols = w("Flatten", w("Concat", blanks, column, axis=2))
    numbers = w("Cast", symbols, to=element_type("float32"))
    repeats = w("Not", w("Greater", w("Abs", w("Sub", numbers, _shifted(w, numbers, 2))), zero))
    skip_cost = w("Where", repeats, never, zero)
    start = _shifted(w, w("Expand", never, w("Shape", symbols)), 1, fill=0)

    body = w.inner()
    before, frame = (f"{start}/{name}" for name in ("alpha", "frame"))
    arriving = before, _shifted(body, before, 1), body("Add", _shifted(body, before, 2), skip_cost)
    emitted = body("GatherElements", body("LogSoftmax", frame, axis=1), symbols, axis=1)
    after = body("Add", _log_sum_exp(body, *arriving), emitted)
    graph = body.as_body([before, frame], [after, body("Identity", after)], rank=2)
    _, alphas = w.several("Scan", 2, start, logits, body=graph, num_scan_inputs=1)

    last_frames = w("Sub", w.with_axes("Unsqueeze", frames, 0, 2), w.integers(1))
    last_frames = w("Add", last_frames, w("Mul", symbols, w.integers(0)))
    alpha = w.with_axes("Squeeze", w("GatherElements", alphas, last_frames, axis=0), 0)
    ending = _log_sum_exp(w, alpha, _shifted(w, alpha, 1))
    last_blanks = w.with_axes("Unsqueeze", w("Add", counts, counts), 1)
    return w("Neg", w.with_axes("Squeeze", w("GatherElements", ending, last_blanks, axis=1), 1))


def _shifted(w: Builder, rows: str, count: int, fill: float = _NEVER) -> str:
    padded = w("Pad", rows, w.integers(0, count, 0, 0), w.like_input(fill))
    return w("Slice", padded, *map(w.integers, (0, -count, 1)))


def _log_sum_exp(w: Builder, *terms: str) -> str:
    largest = w("Max", *terms)
    shares = (w("Exp", w("Sub", term, largest)) for term in terms)
    return w("Add", w("Log", w("Sum", *shares)), largest)
