"""Graph mode: a function runs once on placeholders, and its ops are recorded."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from unitrain import ops
from unitrain.graph.rng import RngKey
from unitrain.ops import ir
from unitrain.ops.creation import random_uniform
from unitrain.ops.free_sizes import BATCH, Length
from unitrain.ops.interpreter import Call, Handle, Interpreter, T, model_error
from unitrain.ops.ir import Body, Graph, Node, Value
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Array, Shape, Spec
from unitrain.ops.tensors import Tensor
from unitrain.ops.tracking import recording
from unitrain.ops.variables import Variable


class Tracer(Interpreter):
    """Records one call. Besides the graph it keeps what is needed to run the graph again."""

    has_values = False

    def __init__(
        self,
        names: Mapping[str, Variable] | None = None,
        rng: RngKey | None = None,
        *,
        fuses: Callable[[Call], bool] = lambda call: False,
        lengths: Mapping[str, Length] | None = None,
    ) -> None:
        """`fuses` answers for the target, as `Origin.fuses` does."""
        super().__init__()
        self.lengths = copy.deepcopy(dict(lengths or {}))
        self.graph = Graph(lengths=self.lengths)
        self._fuses = fuses
        self.variables: dict[str, Variable] = {}
        # The inputs that carry random numbers from the host, and the key of each.
        self.draw_keys: dict[str, tuple[str, int]] = {}
        self._rng = rng
        self._names = {id(variable): name for name, variable in (names or {}).items()}
        self._ids = itertools.count()
        self._scalars: dict[tuple[str, bytes], Value] = {}
        self._expired: set[Value] = set()
        self._nodes = self.graph.nodes

    def trace(
        self, function: Callable[..., Mapping[str, Tensor]], inputs: Mapping[str, Spec]
    ) -> Graph:
        def record() -> None:
            outputs = function(**{name: self._input(name, spec) for name, spec in inputs.items()})
            for name, output in outputs.items():
                snapshot = ops.copy(output) if isinstance(output, Variable) else output
                self.graph.outputs[name] = self._live(snapshot.handle(self))

        self.run(record)
        return self.graph

    def apply(self, call: Call, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return self._record(call.op, inputs, call.outputs, dict(call.attrs))

    def constant(self, array: Array) -> Handle:
        value = self._value(Spec.of(array))
        if array.ndim == 0:
            value = self._scalars.setdefault((array.dtype.name, array.tobytes()), value)
        self.graph.constants[value] = array.copy()
        return value

    def state(self, variable: Variable) -> Handle:
        name = self._names.setdefault(id(variable), f"state:{len(self._names)}")
        if name not in self.variables:
            self.variables[name] = variable
            if (reads := recording.get()) is not None:
                # `convert` gives it another element type, in other memory.
                reads.note(variable, "spec", variable.spec)
            self.graph.state[name] = self._value(variable.spec)
        return self.graph.state[name]

    def uniform(self, shape: Shape, key: tuple[str, int]) -> Tensor:
        def from_host(drawn: Shape) -> Tensor:
            name = f"draw:{len(self.draw_keys)}"
            self.draw_keys[name] = key
            return self._input(name, Spec(drawn, "float32"))

        if not self._rng:
            return random_uniform(shape=shape)
        return self._rng.in_graph(tuple(map(int, shape)), from_host)

    def differentiate(
        self, loss_of: Callable[[Sequence[Handle]], Handle], inputs: Sequence[Handle]
    ) -> Sequence[Handle]:
        specs = [value.spec for value in inputs]
        arguments = tuple(map(self._value, specs))
        with self._region() as nodes:
            loss = self._live(loss_of(arguments))
        return self._record(ir.GRADIENT, inputs, specs, body=Body(nodes, arguments, (loss,)))

    def recompute(self, function: Callable[[], T]) -> T:
        with self._region() as nodes:
            result = function()
        self._record(ir.RECOMPUTE, body=Body(nodes))
        return result

    def when(self, condition: Tensor, action: Callable[[], object]) -> None:
        snapshot = ops.copy(condition).handle(self)
        with self._region() as nodes:
            action()
        self._record(ir.WHEN, [snapshot], body=Body(nodes))
        self._expired.update(value for node in ir.walk(nodes) for value in node.outputs)

    def read(self, handle: Handle) -> Array:
        raise model_error(
            "the value of a tensor is needed, but graph mode knows only its shape.",
            "To branch on values or to print them, use mode=eager; or choose with ops.where.",
        )

    def fuses(self, call: Call) -> bool:
        return self._fuses(call)

    def input_with(self, name: str) -> tuple[Tensor, int]:
        first = next(iter(self.graph.inputs))
        key, axis = (first, 0) if name == BATCH else self.lengths[name].axes[0]
        value = self.graph.inputs[key]
        return Tensor(value.spec, value, self), axis

    @contextlib.contextmanager
    def _region(self) -> Iterator[list[Node]]:
        outer, self._nodes = self._nodes, []
        try:
            yield self._nodes
        finally:
            self._nodes = outer

    def _value(self, spec: Spec) -> Value:
        return Value(next(self._ids), spec)

    def _input(self, name: str, spec: Spec) -> Tensor:
        value = self.graph.inputs[name] = self._value(spec)
        return Tensor(spec, value, self)

    def _live(self, value: Value) -> Value:
        if value in self._expired:
            raise model_error(
                "a tensor that was computed inside ops.when is used outside it.",
                "Assign it to an nn.Buffer there, and read the buffer.",
            )
        return value

    def _record(
        self,
        op: str,
        inputs: Sequence[Value] = (),
        outputs: Sequence[Spec] = (),
        attrs: dict[str, Any] | None = None,
        body: Body | None = None,
    ) -> tuple[Value, ...]:
        values = tuple(map(self._value, outputs))
        operands = tuple(map(self._live, inputs))
        node = Node(op, operands, values, attrs or {}, self.module_path(), self.source(), body)
        self._nodes.append(node)
        return values


def keep_composites(call: Call) -> bool:
    """A stored graph keeps them, since the target that will run it may have fused kernels."""
    return call.op in PRIMITIVES and PRIMITIVES[call.op].decomposition is not None
