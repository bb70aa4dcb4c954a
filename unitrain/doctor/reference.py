"""The right answer to a probe: NumPy's in float64, with gradients by finite differences.

A backend's own CPU path would not do, because it shares most lowerings with the cards.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from unitrain.doctor.probes import PROBES, inputs_of
from unitrain.graph.executor import FLOAT64
from unitrain.graph.function import Function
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
    function = Function(probe.reference or probe.function, FLOAT64)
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
