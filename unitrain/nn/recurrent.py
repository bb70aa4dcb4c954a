"""Recurrent layers. Names, shapes and initial values are PyTorch's, so its weights load."""

from collections.abc import Sequence
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from unitrain import ops
from unitrain.errors import require
from unitrain.nn import init
from unitrain.nn.layers import require_positive
from unitrain.nn.module import Module
from unitrain.ops.interpreter import shape_error
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Parameter

_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"


class _Gated(Module):
    gates: ClassVar[int]
    hidden_size: int

    def _create(self, suffix: str, input_size: int, bias: bool) -> None:
        require_positive(input_size=input_size, hidden_size=self.hidden_size)
        rows, draw = self.gates * self.hidden_size, init.uniform(self.hidden_size**-0.5)
        shapes = (rows, input_size), (rows, self.hidden_size), (rows,), (rows,)
        for name, shape in zip(_WEIGHTS, shapes, strict=True):
            setattr(self, name + suffix, Parameter(shape, draw) if bias or shape[1:] else None)

    def _weights(self, suffix: str) -> list[Any]:
        return [getattr(self, name + suffix) for name in _WEIGHTS]


class _Recurrent(_Gated):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        require_positive(num_layers=num_layers)
        require(0 <= dropout < 1, "dropout", dropout, "from 0 to below 1")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        for layer in range(num_layers):
            width = hidden_size * (1 + bidirectional) if layer else input_size
            for suffix in self._suffixes(layer):
                self._create(suffix, width, bias)

    def flatten_parameters(self) -> None:
        """PyTorch's hint to cuDNN. It changes no result, and is not needed here."""

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", *[f"_l{layer}_reverse"] * self.bidirectional]

    def _stacked(
        self, op: Any, x: Tensor, given: Sequence[Tensor | None], lengths: Tensor | ArrayLike | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Run `op` for each layer and direction, and stack each kind of its last states."""
        x, starts = self._checked(x, given)
        ends: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            x = ops.dropout(x, self.dropout, self.training) if layer else x
            outputs = []
            for direction, suffix in enumerate(self._suffixes(layer)):
                operands = *(start[len(ends)] for start in starts), *self._weights(suffix)
                y, *states = op(x, *operands, lengths=lengths, reverse=bool(direction))
                outputs.append(y)
                ends.append(states)
            x = ops.concat(outputs, 2)
        y = x if self.batch_first else x.transpose(0, 1)
        return y, [ops.stack(kind) for kind in zip(*ends, strict=True)]

    def _checked(self, x: Tensor, given: Sequence[Tensor | None]) -> tuple[Tensor, list[Tensor]]:
        """Return the input with its batch first, and the initial states."""
        name = type(self).__name__
        if x.ndim != 3:
            layout = "batch, steps" if self.batch_first else "steps, batch"
            raise shape_error(
                f"{name} got an input of shape {x.shape}.", f"It takes ({layout}, input_size)."
            )
        x = x if self.batch_first else x.transpose(0, 1)
        shape = self.num_layers * (1 + self.bidirectional), x.shape[0], self.hidden_size
        starts = [ops.zeros(shape) if state is None else state for state in given]
        if any(start.shape != shape for start in starts):
            raise shape_error(
                f"{name} got initial states of shape {[start.shape for start in starts]}.",
                f"Give each the shape (layers * directions, batch, hidden_size), which is {shape}.",
            )
        return x, starts


class LSTM(_Recurrent):
    """A long short-term memory network of one or more layers.

    As in PyTorch, it takes (steps, batch, input_size) unless `batch_first` is true.
    """

    gates = 4

    def forward(
        self,
        x: Tensor,
        hx: tuple[Tensor, Tensor] | None = None,
        *,
        lengths: Tensor | ArrayLike | None = None,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Return each step's output, and the last hidden and cell states of each layer.

        `lengths` has the length of each padded row, and gives the results of a packed sequence.
        """
        y, (h, c) = self._stacked(ops.lstm, x, _pair(hx), lengths)
        return y, (h, c)


class GRU(_Recurrent):
    """A network of gated recurrent units, with one or more layers.

    As in PyTorch, it takes (steps, batch, input_size) unless `batch_first` is true.
    """

    gates = 3

    def forward(
        self, x: Tensor, hx: Tensor | None = None, *, lengths: Tensor | ArrayLike | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return each step's output, and the last state of each layer. `lengths` is as in LSTM."""
        y, (h,) = self._stacked(ops.gru, x, [hx], lengths)
        return y, h


class _Cell(_Gated):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        self.input_size, self.hidden_size = input_size, hidden_size
        self._create("", input_size, bias)

    def _state(self, x: Tensor, given: Tensor | None) -> Tensor:
        return ops.zeros(x.shape[0], self.hidden_size) if given is None else given

    def _shares(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        weight_ih, weight_hh, bias_ih, bias_hh = self._weights("")
        return ops.linear(x, weight_ih, bias_ih), ops.linear(h, weight_hh, bias_hh)


class LSTMCell(_Cell):
    """One step of an LSTM. A Python loop over it is unrolled, so use `LSTM` for long sequences."""

    gates = 4

    def forward(self, x: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """Return the next `(h, c)` for `x` of (batch, input_size). `hx` defaults to zeros."""
        h, c = (self._state(x, state) for state in _pair(hx))
        i, f, g, o = ops.add(*self._shares(x, h)).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


class GRUCell(_Cell):
    """One step of a GRU. A Python loop over it is unrolled, so use `GRU` for long sequences."""

    gates = 3

    def forward(self, x: Tensor, hx: Tensor | None = None) -> Tensor:
        """Return the next hidden state for `x` of (batch, input_size). `hx` defaults to zeros."""
        h = self._state(x, hx)
        given, recalled = (share.chunk(3, -1) for share in self._shares(x, h))
        reset, update = (ops.sigmoid(given[gate] + recalled[gate]) for gate in (0, 1))
        new = ops.tanh(given[2] + reset * recalled[2])
        return new + update * (h - new)


def _pair(states: tuple[Tensor, Tensor] | None) -> Sequence[Tensor | None]:
    if states is not None and (isinstance(states, Tensor) or len(states) != 2):
        raise shape_error("an LSTM's initial state is not a pair.", "Give (h0, c0), or nothing.")
    return states or (None, None)
