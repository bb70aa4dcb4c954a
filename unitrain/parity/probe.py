"""One node alone on a device: its output, what it writes, and the gradients of its operands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unitrain import ops
from unitrain.backend import Backend
from unitrain.graph.function import compile
from unitrain.ops.interpreter import Call
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer, Parameter, Variable
from unitrain.parity.sides import Live


class Setting(NamedTuple):
    """A call, and the operands that are special. A backend may choose its kernel by these."""

    call: Call
    variables: tuple[int, ...] = ()
    watched: tuple[int, ...] = ()


class Results(NamedTuple):
    outputs: list[Array]
    written: dict[int, Array]
    gradients: dict[int, Array]


class _Probe:
    def __init__(self, setting: Setting, backend: Backend, side: Live) -> None:
        self._call, variables, self._watched = setting
        self._side = side
        self._primitive = PRIMITIVES[self._call.op]
        writes = self._primitive.writes
        self._variables: dict[int, Variable] = {
            n: (Buffer if n in writes else Parameter)(np.zeros(*self._call.inputs[n]))
            for n in variables
        }
        self._function = compile(self._compute, backend, side.mode)

    def __call__(self, operands: Sequence[Array], cotangents: Sequence[Array]) -> Results:
        for position, variable in self._variables.items():
            variable.set(operands[position])
        fed = [x for position, x in enumerate(operands) if position not in self._variables]
        outputs, gradients = self._function(*fed, *cotangents)
        return Results(
            [output.numpy() for output in outputs],
            {position: self._variables[position].numpy() for position in self._primitive.writes},
            {int(position): gradient.numpy() for position, gradient in gradients.items()},
        )

    def _compute(self, *tensors: Tensor) -> tuple[list[Tensor], dict[str, Tensor]]:
        fed, variables = iter(tensors), self._variables
        positions = range(len(self._call.inputs))
        operands = [variables[n] if n in variables else next(fed) for n in positions]

        def forward() -> list[Tensor]:
            with self._side.in_precision():
                return self._primitive.run(*operands, **self._call.attrs)

        def weighted() -> tuple[Tensor, list[Tensor]]:
            outputs = forward()
            first, *rest = (
                (y * next(fed)).reshape(-1).sum() for y in outputs if y.dtype == "float32"
            )
            return sum(rest, first), outputs

        if not self._watched:
            return forward(), {}
        watched = {str(position): operands[position] for position in self._watched}
        (_, outputs), gradients = ops.value_and_grad(weighted, watched)
        return outputs, gradients


class Prober:
    """Nodes that differ only in their values share one compiled program."""

    def __init__(self, backend: Backend, side: Live) -> None:
        self._backend = backend
        self._side = side
        self._probes: dict[str, _Probe] = {}

    def __call__(
        self, setting: Setting, operands: Sequence[Array], cotangents: Sequence[Array]
    ) -> Results:
        """If operands are watched, a cotangent is the gradient that arrives at a float output."""
        key = repr(setting)
        if key not in self._probes:
            self._probes[key] = _Probe(setting, self._backend, self._side)
        return self._probes[key](operands, cotangents)
