"""Graph mode: a graph becomes a static program, the only route on which Paddle uses oneDNN."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import paddle

from unitrain.backend import GraphRuntime, Lowerings, Program, Slot
from unitrain.graph import ir
from unitrain.graph.ir import Graph, Node, Value
from unitrain.ops.interpreter import Handle
from unitrain.ops.spec import Array


class _ScopeSlot(Slot):
    """A variable of the scope that all programs of one compiler share. The handle is its name."""

    def __init__(self, scope: Any, place: Any, name: str, array: Array) -> None:
        self.handle = name
        self._scope = scope
        self._place = place
        self.write(array)

    def read(self) -> Array:
        return np.array(self._scope.find_var(self.handle).get_tensor())

    def write(self, array: Array) -> None:
        self._scope.var(self.handle).get_tensor().set(array, self._place)

    def __del__(self) -> None:
        self._scope.erase([self.handle])


class _Builder:
    """Adds a graph's nodes to the current program."""

    def __init__(self, lowerings: Lowerings, values: dict[Value, Handle]) -> None:
        self.values = values
        self._lowerings = lowerings

    def build_run(self, nodes: Iterator[Node]) -> list[Node]:
        """Add nodes up to the marker that closes the run, and return them with that marker."""
        built = []
        for node in nodes:
            built.append(node)
            operands = [self.values[value] for value in node.inputs]
            if node.op in (ir.GRADIENT, ir.END_WHEN):
                break
            if node.op == ir.WATCH:
                self._build_gradient(node, nodes)
            elif node.op == ir.WHEN:
                paddle.static.nn.cond(operands[0], lambda: self._build_branch(nodes))
            else:
                results = self._lowerings.lower(node.call, node.call, operands)
                self.values.update(zip(node.outputs, results, strict=True))
        return built

    def _build_branch(self, nodes: Iterator[Node]) -> None:
        self.build_run(nodes)

    def _build_gradient(self, watch: Node, nodes: Iterator[Node]) -> None:
        block = paddle.pir.get_current_insertion_point().block()
        roots = []
        for value, stand_in in zip(watch.inputs, watch.outputs, strict=True):
            root = self.values[value]
            is_state = root.persistable
            root = root if is_state else paddle.assign(root)
            root.stop_gradient = False
            roots.append(root)
            # Paddle adds up the gradients from several uses only for leaves and for inner values;
            # for a computed root it returns one of them. So such a root gets a single use.
            self.values[stand_in] = root if is_state else paddle.assign(root)
        closing = self.build_run(nodes)[-1]
        loss = self.values[closing.inputs[0]]
        found = [None] * len(roots) if loss.stop_gradient else paddle.static.gradients(loss, roots)
        # All that was computed so far is a constant to the next gradient.
        for result in itertools.chain(roots, *(op.results() for op in block.ops)):
            result.stop_gradient = True
        for value, gradient in zip(closing.outputs, found, strict=True):
            self.values[value] = paddle.zeros(value.spec.shape) if gradient is None else gradient


class Compiler(GraphRuntime):
    def __init__(self, lowerings: Lowerings, place: Any, onednn: bool) -> None:
        self._lowerings = lowerings
        self._place = place
        self._flags = {"FLAGS_use_onednn": onednn}
        self._scope = paddle.static.Scope()
        self._numbers = itertools.count()

    def allocate(self, array: Array) -> Slot:
        return _ScopeSlot(self._scope, self._place, self._fresh_name(), array)

    def read(self, handle: Handle) -> Array:
        return np.array(handle)

    def compile(self, graph: Graph, state: Mapping[str, Slot]) -> Program:
        program = paddle.static.Program()
        feeds = {name: self._fresh_name() for name in graph.inputs}
        slots = {value: state[name] for name, value in graph.state.items()}
        slots |= {value: self.allocate(array) for value, array in graph.constants.items()}
        with self._static_mode(), paddle.static.program_guard(program, paddle.static.Program()):
            values = {v: paddle.static.data(feeds[n], *v.spec) for n, v in graph.inputs.items()}
            for value, slot in slots.items():
                values[value] = paddle.static.data(slot.handle, *value.spec)
                values[value].persistable = True
            _Builder(self._lowerings, values).build_run(iter(graph.nodes))
            fetches = [paddle.assign(values[value]) for value in graph.outputs.values()]
        executor = paddle.static.Executor(self._place)

        def run(inputs: Mapping[str, Array], _alive: object = slots) -> Mapping[str, Handle]:
            feed = {feeds[name]: array for name, array in inputs.items()}
            with self._static_mode():
                results = executor.run(program, feed, fetches, scope=self._scope)
            return dict(zip(graph.outputs, results or [], strict=True))

        return run

    def _fresh_name(self) -> str:
        return f"unitrain_{next(self._numbers)}"

    @contextlib.contextmanager
    def _static_mode(self) -> Iterator[None]:
        """Both switches are global, and the oneDNN one would crash a user's own `to_static`."""
        flags = paddle.get_flags(list(self._flags))
        paddle.set_flags(self._flags)
        paddle.enable_static()
        try:
            yield
        finally:
            paddle.disable_static(self._place)
            paddle.set_flags(flags)
