"""The right answer to a probe: NumPy's in float64, with gradients by finite differences.

A backend's own CPU path would not do, because it shares most lowerings with the cards.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unitrain.backend import EagerRuntime, Slot
from unitrain.doctor.probes import PROBES, inputs_of
from unitrain.graph.executor import lowering
from unitrain.graph.function import Function
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spec import Array

_STEP = 1e-5


class Answer(NamedTuple):
    values: list[Array]
    upstream: Array
    """The first value's gradient. It is uneven, so that a misplaced element shows."""
    gradients: dict[int, Array]
    """By the position of the input."""


@functools.cache
def answer_to(name: str) -> Answer:
    probe, inputs = PROBES[name], inputs_of(name)
    function = Function(probe.reference or probe.function, _Float64())
    values = [tensor.numpy() for tensor in as_tuple(function(*inputs))]
    upstream = np.random.default_rng(0).uniform(0.5, 1.5, values[0].shape).astype(np.float32)
    if not probe.differentiable or values[0].dtype.kind != "f":
        return Answer(values, upstream, {})

    def loss() -> float:
        return float((as_tuple(function(*inputs))[0].numpy() * upstream).sum())

    floats = {position: x for position, x in enumerate(inputs) if x.dtype.kind == "f"}
    return Answer(values, upstream, {p: _differences(loss, x) for p, x in floats.items()})


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _differences(loss: Callable[[], float], x: Array) -> Array:
    """`loss` reads `x`, whose elements are moved in place and put back."""
    gradient = np.zeros(x.shape)
    for index, centre in np.ndenumerate(x.copy()):
        # Inputs are float32, so the step is what remains of it after rounding.
        x[index] = high = float(np.float32(centre + _STEP))
        above = loss()
        x[index] = low = float(np.float32(centre - _STEP))
        gradient[index] = (above - loss()) / (high - low)
        x[index] = centre
    return gradient


def _widened(array: Any) -> Array:
    array = np.asarray(array)
    return np.array(array, np.float64 if array.dtype.kind == "f" else array.dtype)


class _Variable(Slot):
    def __init__(self, array: Array) -> None:
        self.write(array)

    def read(self) -> Array:
        return np.array(self.handle)

    def write(self, array: Array) -> None:
        self.handle = _widened(array)


class _Float64(EagerRuntime):
    def allocate(self, array: Array) -> Slot:
        return _Variable(array)

    def upload(self, array: Array) -> Handle:
        return _widened(array)

    def read(self, handle: Handle) -> Array:
        return np.array(handle)

    def apply(self, call: Call, inputs: Sequence[Handle]) -> Sequence[Handle]:
        with np.errstate(all="ignore"):
            return [_widened(result) for result in lowering.lower(call, call, inputs)]

    def differentiate(
        self, loss_of: Callable[[Sequence[Handle]], Handle], inputs: Sequence[Handle]
    ) -> Sequence[Handle]:
        raise NotImplementedError
