"""One layer of an LSTM or a GRU, with PyTorch's weight layout and gate order.

The primitives run forwards over whole rows, which is all that every vendor's kernel can do.
Padding and the reverse direction are written around them, once.
"""

import numpy as np
from numpy.typing import ArrayLike

from unitrain.ops.creation import arange, cast, tensor
from unitrain.ops.elementwise import clip, where
from unitrain.ops.indexing import take_along_inside
from unitrain.ops.interpreter import shape_error
from unitrain.ops.ordering import flip
from unitrain.ops.primitive import primitive, require_float
from unitrain.ops.shapes import broadcast_to, concat, zeros
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Tensor

# Added to a gate, this makes its sigmoid exactly 0 or 1. Float16 holds it too.
SATURATING = 1e4


@primitive("lstm")
def _lstm(x: Spec, h: Spec, c: Spec, *weights: Spec) -> tuple[Spec, Spec]:
    """`x` is (steps, batch, features), and both weights and both biases follow the states.

    It returns the hidden state of each step, and the last cell state.
    """
    require_float("lstm", x, h, c, *weights)
    return Spec((x.shape[0], *h.shape), "float32"), c


@primitive("gru")
def _gru(x: Spec, h: Spec, *weights: Spec) -> Spec:
    """Like `lstm`, without the cell state."""
    require_float("gru", x, h, *weights)
    return Spec((x.shape[0], *h.shape), "float32")


def lstm(
    x: Tensor,
    h0: Tensor,
    c0: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
    *,
    lengths: Tensor | ArrayLike | None = None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Run an LSTM over (batch, steps, features), from states of shape (batch, hidden).

    Return the output of each step, and the last hidden and cell states. With `lengths`, each row
    ends at its own length: its later outputs are zeros, and `reverse` starts from that end.
    """
    biases = _checked_biases("lstm", 4, x, (h0, c0), (weight_ih, weight_hh), (bias_ih, bias_hh))
    rows = _Rows(x, lengths, reverse)
    inputs = rows.inputs
    if rows.is_real is not None:
        # One more feature marks the padding. It closes the input gate and opens the forget gate,
        # so the cell state stays as it was at the row's end.
        inputs = concat([inputs, cast(~rows.is_real, "float32")], 2)
        gates = np.repeat([-SATURATING, SATURATING, 0, 0], h0.shape[1])
        weight_ih = concat([weight_ih, tensor(gates[:, None])], 1)
    y, c = _lstm.run(inputs.transpose(0, 1), h0, c0, weight_ih, weight_hh, *biases)
    return *rows.outputs(y.transpose(0, 1), h0), c


def gru(
    x: Tensor,
    h0: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
    *,
    lengths: Tensor | ArrayLike | None = None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor]:
    """Run a GRU, and return each step's output and the last state. See `lstm` for the rest."""
    biases = _checked_biases("gru", 3, x, (h0,), (weight_ih, weight_hh), (bias_ih, bias_hh))
    rows = _Rows(x, lengths, reverse)
    y = _gru(rows.inputs.transpose(0, 1), h0, weight_ih, weight_hh, *biases)
    return rows.outputs(y.transpose(0, 1), h0)


def checked_lengths(name: str, lengths: Tensor | ArrayLike, batch: int, most: int) -> Tensor:
    """Return them as int64. A device cannot raise an error, so a tensor's are clipped."""
    counts = tensor(lengths)
    if counts.shape != (batch,) or counts.dtype not in ("int32", "int64"):
        raise shape_error(
            f"{name} is {counts.spec} for a batch of {batch}.", "Give one integer for each sample."
        )
    if not isinstance(lengths, Tensor):
        known = np.asarray(lengths)
        if known.min() < 0 or int(known.max()) > most:
            raise shape_error(
                f"{name} run from {known.min()} to {known.max()}.", f"Use 0 to {most}."
            )
    return clip(cast(counts, "int64"), 0, most)


class _Rows:
    """A batch of sequences, brought into the order in which they are run, and back."""

    def __init__(self, x: Tensor, lengths: Tensor | ArrayLike | None, reverse: bool) -> None:
        self._reverse = reverse
        self.is_real: Tensor | None = None
        if lengths is not None:
            self._ends = checked_lengths("lengths", lengths, *x.shape[:2]).reshape(-1, 1, 1)
            self._steps = arange(x.shape[1]).reshape(1, -1, 1)
            self.is_real = self._steps < self._ends
        self.inputs = self._turned(x)

    def outputs(self, y: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs in the order of the inputs, and the state at each row's end."""
        if self.is_real is None:
            return self._turned(y), y[:, -1]
        states = concat([first.unsqueeze(1), y], 1)
        ends = broadcast_to(self._ends, (y.shape[0], 1, y.shape[2]))
        return self._turned(y), take_along_inside(states, ends, 1).squeeze(1)

    def _turned(self, x: Tensor) -> Tensor:
        if self.is_real is None:
            return flip(x, 1) if self._reverse else x
        if self._reverse:
            order = where(self.is_real, self._ends - 1 - self._steps, self._steps)
            x = take_along_inside(x, broadcast_to(order, x.shape), 1)
        return where(self.is_real, x, 0.0)


def _checked_biases(
    op: str,
    gates: int,
    x: Tensor,
    states: tuple[Tensor, ...],
    weights: tuple[Tensor, Tensor],
    biases: tuple[Tensor | None, Tensor | None],
) -> list[Tensor]:
    """Check all shapes, and return the biases with zeros for None."""
    if x.ndim != 3 or x.shape[2:] != weights[0].shape[1:]:
        raise shape_error(
            f"{op} got an input of shape {x.shape} and a weight_ih of shape {weights[0].shape}.",
            "The input needs three axes, and its last size must be input_size.",
        )
    hidden = weights[0].shape[0] // gates
    if any(state.shape != (x.shape[0], hidden) for state in states):
        raise shape_error(
            f"{op} got initial states of shape {' and '.join(str(s.shape) for s in states)}.",
            f"Give them the shape (batch, hidden_size), which is {x.shape[0], hidden}.",
        )
    filled = [zeros((gates * hidden,)) if bias is None else bias for bias in biases]
    found = [operand.shape for operand in (*weights, *filled)]
    wanted = [(gates * hidden, *rest) for rest in (x.shape[2:], (hidden,), (), ())]
    if found != wanted:
        raise shape_error(
            f"{op} got weights and biases of shapes {found}.", f"They must be {wanted}."
        )
    return filled
