"""Eager mode on Paddle's dynamic graph."""

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator, Sequence

import paddle

from unitrain.backend import EagerRuntime, Lowerings, Slot
from unitrain.backend.interface import Backward
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spec import Array
from unitrain_paddle import autodiff
from unitrain_paddle.state import TensorSlot, download


class Eager(EagerRuntime):
    _in_backward_pass = False
    _with_history: list[weakref.ref[Handle]] | None = None

    def __init__(self, lowerings: Lowerings, on_card: bool = False) -> None:
        self._lowerings = lowerings
        self.runs_ahead = on_card
        self.largest_flat_update = math.inf if on_card else 0

    def fuses(self, call: Call) -> bool:
        return self._lowerings.fuses(call)

    def allocate(self, array: Array) -> Slot:
        return TensorSlot(array)

    def upload(self, array: Array) -> Handle:
        return paddle.to_tensor(array)

    def read(self, handle: Handle) -> Array:
        return download(handle)

    def apply(self, call: Call, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs = self._lowerings.lower(call, call, inputs)
        if self._with_history is not None:
            self._with_history += (weakref.ref(y) for y in outputs if not y.is_leaf)
        return outputs

    def attach_gradient(
        self, outputs: Sequence[Handle], inputs: Sequence[Handle], backward: Backward
    ) -> Sequence[Handle]:
        results = autodiff.attach_gradient(outputs, inputs, backward)
        if self._with_history is not None:
            self._with_history += map(weakref.ref, results)
        return results

    def differentiate(
        self, loss_of: Callable[[Sequence[Handle]], Handle], inputs: Sequence[Handle]
    ) -> Sequence[Handle]:
        placeholders = [x.detach() for x in inputs]
        for x in placeholders:
            x.stop_gradient = False
        # Inside the caller's paddle.no_grad(), every gradient would silently be zero.
        with self._history_ending():
            with paddle.enable_grad():
                loss = loss_of(placeholders)
            found = self._gradients(loss, placeholders)
        return [
            paddle.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)
        ]

    @contextlib.contextmanager
    def _history_ending(self) -> Iterator[None]:
        """Make constants of the results. A later PyLayer would raise for their gradients."""
        outer, self._with_history = self._with_history, []
        try:
            yield
        finally:
            for reference in self._with_history:
                if (y := reference()) is not None:
                    y.stop_gradient = True
            self._with_history = outer

    def _gradients(self, loss: Handle, placeholders: Sequence[Handle]) -> Sequence[Handle]:
        if loss.stop_gradient:
            return [None] * len(placeholders)
        if self._in_backward_pass:
            # This is a recomputation. paddle.grad keeps global state, and crashes inside itself.
            loss.backward()
            return [x.grad for x in placeholders]
        self._in_backward_pass = True
        try:
            return list(paddle.grad(loss, placeholders, allow_unused=True))
        finally:
            self._in_backward_pass = False
