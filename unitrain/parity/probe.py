"""One node alone on a device: its output, what it writes, and the gradients of its operands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unitrain import ops
from unitrain.backend import Backend
from unitrain.graph.function import compile
from unitrain.ops.interpreter import Call
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Array, Spec
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer, Parameter, Variable
from unitrain.parity.sides import Live


class Setting(NamedTuple):
    """A call, and the operands that are special. A backend may choose its kernel by these."""

    call: Call
    variables: tuple[int, ...] = ()
    watched: tuple[int, ...] = ()


class Results(NamedTuple):
    output: Array | None
    written: dict[int, Array]
    gradients: dict[int, Array]


def _on_host(spec: Spec) -> str:
    """NumPy has no bfloat16, so half precision crosses over as float32, which holds it exactly."""
    return "float32" if "float" in spec.dtype else spec.dtype


class _Probe:
    def __init__(self, setting: Setting, backend: Backend, side: Live) -> None:
        self._call, variables, self._watched = setting
        self._side = side
        self._primitive = PRIMITIVES[self._call.op]
        self._variables: dict[int, Variable] = {}
        for position in sorted({*variables, *self._primitive.writes}):
            kind = Buffer if position in self._primitive.writes else Parameter
            spec = self._call.inputs[position]
            self._variables[position] = kind(np.zeros(spec.shape, _on_host(spec)))
        self._function = compile(self._compute, backend, side.mode)

    def __call__(self, operands: Sequence[Array], cotangent: Array | None) -> Results:
        for position, variable in self._variables.items():
            variable.set(operands[position])
        fed = [x for position, x in enumerate(operands) if position not in self._variables]
        output, gradients = self._function(*fed, *([cotangent] if self._watched else []))
        # Reading the output first waits for a device that works in the background.
        return Results(
            None if output is None else output.numpy(),
            {position: self._variables[position].numpy() for position in self._primitive.writes},
            {int(position): gradient.numpy() for position, gradient in gradients.items()},
        )

    def _compute(self, *tensors: Tensor) -> tuple[Tensor | None, dict[str, Tensor]]:
        fed, specs = iter(tensors), self._call.inputs
        operands = [
            self._variables[n] if n in self._variables else next(fed) for n in range(len(specs))
        ]

        def forward() -> Tensor | None:
            typed = (ops.cast(x, spec.dtype) for x, spec in zip(operands, specs, strict=True))
            with self._side.in_precision():
                results = self._primitive.run(*typed, **self._call.attrs)
            if results and "float" in results[0].dtype:
                return ops.cast(results[0], "float32")
            return results[0] if results else None

        def weighted() -> tuple[Tensor, Tensor]:
            output = forward()
            assert output is not None
            return (output * next(fed)).reshape(-1).sum(), output

        if not self._watched:
            return forward(), {}
        watched = {str(position): operands[position] for position in self._watched}
        (_, output), gradients = ops.value_and_grad(weighted, watched)
        return output, gradients


class Prober:
    """Nodes that differ only in their values share one compiled program."""

    def __init__(self, backend: Backend, side: Live) -> None:
        self._backend = backend
        self._side = side
        self._probes: dict[str, _Probe] = {}

    def __call__(
        self, setting: Setting, operands: Sequence[Array], cotangent: Array | None = None
    ) -> Results:
        """`cotangent` is the gradient that arrives at the output, if operands are watched."""
        key = repr(setting)
        if key not in self._probes:
            self._probes[key] = _Probe(setting, self._backend, self._side)
        return self._probes[key](operands, cotangent)
