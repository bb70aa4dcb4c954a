"""Graph mode: a graph becomes the source of a Cell, which MindSpore's `jit` compiles.

The compiler sees only flat calls of its own ops. Given wrapper objects, it returns zero gradients
with no more than a warning; given a loop over a list of ops, it compiles ten times slower.
"""

import contextlib
import functools
import importlib.util
import itertools
import math
import os
import secrets
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from packaging.version import Version

from unitrain.backend import GraphRuntime, Lowerings, Program, Slot
from unitrain.backend.transfers import one_ahead
from unitrain.graph.splitting import compile_in_pieces, is_large
from unitrain.ops import ir
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.ir import Body, Graph, Node, Value
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Array
from unitrain_mindspore import instruction_set
from unitrain_mindspore.builder import Builder, cached
from unitrain_mindspore.running import DirectRunner, Runner, free_dropped_programs, restore_sigint
from unitrain_mindspore.state import MindSporeRuntime, ParameterSlot, upload
from unitrain_mindspore.transfers import CardTransfers

_cell_numbers = itertools.count()
_ONE = np.ones((), np.float32)
_WRITING_KERNELS = (ms.ops.Assign, ms.ops.ApplyMomentum, ms.ops.Adam, ms.ops.AdamWeightDecay)
# Folding a Select of constants that have different shapes, these write past the end of the result.
_FOLDS_SELECT_WRONGLY = Version(ms.__version__) < Version("2.10")


class _Name(str):
    """An expression of the generated source. No other text ever reaches the source."""


class _Writer(Builder):
    """Around a gradient, the compiler may lose the order of reads and writes, or drop a write.

    So a gradient depends on all that touched a variable before it, the next write depends on the
    gradient, and a function's result depends on its writes.
    """

    def __init__(self, graph: Graph, state: Mapping[str, Slot], lowerings: Lowerings) -> None:
        self.objects: dict[str, Any] = {}
        self.lines: list[str] = []
        self._graph = graph
        self._lowerings = lowerings
        self._depth = 2
        self._differentiating = False
        # In the function that is being written: the results of writes, and of reads and writes.
        self._writes: list[_Name] = []
        self._accesses: list[_Name] = []
        # The results of `value_and_grad` that no write has been made to wait for yet.
        self._unordered: list[_Name] = []
        self._numbers = itertools.count()
        self._attributes: dict[int, _Name] = {}
        self._scalars: dict[tuple[str, bytes], _Name] = {}
        self._names = {value: self._fresh() for value in graph.inputs.values()}
        # A template's variables are among its inputs.
        held = {name: value for name, value in graph.state.items() if name not in graph.inputs}
        self._names |= {v: self._attribute(state[name].handle) for name, v in held.items()}
        self._variables = {self._names[value] for value in graph.state.values()}
        self._names |= {value: self.constant(array) for value, array in graph.constants.items()}
        # The values that the compiler can compute by itself.
        self._foldable = set(graph.constants)

    def source(self, class_name: str) -> str:
        arguments = ", ".join(self._names[value] for value in self._graph.inputs.values())
        self._write_nodes(self._graph.nodes)
        outputs = [self._names[value] for value in self._graph.outputs.values()]
        # A function that returns no tensor is not run, whatever it assigns.
        outputs = outputs or [self.scalar(0)]
        result = outputs[0] if len(outputs) == 1 else tuple(outputs)
        self._line(f"return {self._after_writes(result)}")
        header = [
            "import mindspore as ms",
            f"class {class_name}(ms.nn.Cell):",
            f"    def construct(self, {arguments}):",
        ]
        return "\n".join([*header, *self.lines, ""])

    def __call__(self, op: Callable[..., Any], *args: Any, pick: int | None = None) -> Handle:
        if op is ms.ops.stop_gradient and self._has_variable(args):
            # It would return the variable itself, which its user may then read after a write.
            args = (self(ms.ops.deepcopy, args[0]),)
        result, index = self._fresh(), "" if pick is None else f"[{pick}]"
        if isinstance(op, _WRITING_KERNELS):
            self._writes.append(result)
        if self._has_variable(args):
            self._accesses.append(result)
        self._line(f"{result} = {self._attribute(op)}({', '.join(map(self._render, args))}){index}")
        return result

    def is_variable(self, operand: Handle) -> bool:
        return self._has_variable(operand)

    def late(self, position: int) -> Handle:
        value = self._node.inputs[position]
        operand = self._names[value]
        if value in self._foldable:
            # An op that reads a parameter is not folded into a stored constant.
            same = cached(ms.ops.LogicalAnd if value.spec.dtype == "bool" else ms.ops.Mul)
            operand = self(same, operand, self._opaque(np.ones((), value.spec.dtype)))
        others = (self._names[x] for x in self._node.inputs if x != value)
        computed = tuple(n for n in others if not (n.startswith("self.") or n in self._variables))
        if not computed or operand in self._variables:
            return operand
        return self(ms.ops.depend, operand, self(ms.ops.stop_gradient, computed))

    def unpack(self, results: Handle, count: int) -> list[Handle]:
        names = [self._fresh() for _ in range(count)]
        self._line(f"{', '.join(names)} = {results}")
        return list(names)

    def constant(self, array: Array) -> _Name:
        if array.dtype.kind == "f" and np.isnan(array).any():
            # The compiler takes a constant NaN for the 0 or 1 that it may drop from `+` or `*`.
            return self._opaque(array)
        if array.ndim:
            return self._attribute(upload(array))
        key = array.dtype.name, array.tobytes()
        if key not in self._scalars:
            self._scalars[key] = self._attribute(upload(array))
        return self._scalars[key]

    def _has_variable(self, argument: object) -> bool:
        if isinstance(argument, tuple):
            return any(map(self._has_variable, argument))
        return isinstance(argument, _Name) and argument in self._variables

    def _opaque(self, array: Array) -> _Name:
        """Return a constant whose value the compiler does not see."""
        return self._attribute(ParameterSlot(array).handle)

    def own_seed(self) -> int:
        # After `ms.set_seed`, the compiler gives all random ops the same seed, and so equal masks.
        return 1 + secrets.randbelow(2**30)

    def _write_nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.body is None:
                self._write_op(node)
            elif node.op == ir.WHEN:
                self._write_condition(node, node.body)
            else:
                self._write_gradient(node, node.body)

    def _write_op(self, node: Node) -> None:
        operands = self._operands(node)
        op = PRIMITIVES.get(node.op)
        if op and op.has_effects and op.name != "batch_norm_train" and not self._differentiating:
            operands = [
                name if op.changes(position) else self._after_gradients(name)
                for position, name in enumerate(operands)
            ]
            self._unordered.clear()
        self.call, self._node = node.call, node
        if self._foldable.issuperset(node.inputs):
            self._foldable.update(node.outputs)
            if node.op == "where" and _FOLDS_SELECT_WRONGLY:
                broadcast = cached(ms.ops.BroadcastTo, node.outputs[0].spec.shape)
                operands = [self(broadcast, operand) for operand in operands]
        results = self._lowerings.lower(self, self.call, operands)
        self._names.update(zip(node.outputs, results, strict=True))

    def _after_writes(self, result: object) -> str:
        writes = tuple(self._writes)
        if not writes:
            return self._render(result)
        return _Name(self(ms.ops.depend, result, self(ms.ops.stop_gradient, writes)))

    def _after_gradients(self, name: _Name) -> _Name:
        """A backward op may read a parameter itself, and nothing else keeps it ahead of a write."""
        return self(ms.ops.depend, name, tuple(self._unordered)) if self._unordered else name

    def _write_condition(self, when: Node, body: Body) -> None:
        # The `if` gets a function of its own. The compiler raises for a gradient that follows one.
        function, condition = self._fresh(), self._after_gradients(self._names[when.inputs[0]])
        self._unordered.clear()
        with self._block(f"def {function}():"):
            with self._block(f"if {condition}:"):
                self._write_nodes(body.nodes)
                self._line(f"return {self._after_writes(condition)}")
            self._line(f"return {condition}")
        self._unordered.clear()
        self._line(f"{(result := self._fresh())} = {function}()")
        self._writes.append(result)
        self._accesses.append(result)

    def _write_gradient(self, region: Node, body: Body) -> None:
        function, gradients = self._fresh(), self._fresh()
        # From a constant 1, the compiler would simplify a gradient to a variable's own memory.
        one, seed = self._opaque(_ONE), self._fresh()
        one = self(ms.ops.depend, one, tuple(self._accesses)) if self._accesses else one
        self._accesses = [gradients]
        arguments = self._bind(body.arguments)
        outside, opening = set(self._names) - set(body.arguments), len(self.lines)
        with self._block(""):
            self._differentiating = True
            self._write_nodes(body.nodes)
            self._differentiating = False
            escaping = self._used_outside(body)
            loss = self(cached(ms.ops.Mul), self._names[body.results[0]], seed)
            loss = _Name(self._after_writes(loss))
            self._line(f"return {self._render((loss, *(self._names[v] for v in escaping)))}")
        # The compiler miscounts the arguments of a closure that calls a Cell with its own bprop.
        operands = [*(value for node in body.nodes for value in node.inputs), *body.results]
        read = (self._names[value] for value in operands if value in outside)
        passed = [name for name in dict.fromkeys(read) if not name.startswith("self.")]
        self.lines[opening] += f"def {function}({', '.join([*arguments, *passed, seed])}):"
        positions = tuple(range(len(arguments)))
        self._line(
            f"{self._render((self._fresh(), *self._bind(escaping)))}, {gradients} = "
            f"ms.value_and_grad({function}, {positions}, has_aux=True)"
            f"({', '.join([*self._operands(region), *passed, one])})"
        )
        # With one position, MindSpore returns the gradient itself and not a tuple.
        self._line(f"{', '.join(self._bind(region.outputs))} = {gradients}")
        # The compiler makes a constant of a zero gradient, and then fails to read it.
        reached = _reached_from(body.results[0], body.nodes)
        for argument, gradient in zip(body.arguments, region.outputs, strict=True):
            if argument not in reached:
                self._names[gradient] = self.constant(np.zeros(gradient.spec.shape, np.float32))
        # A result such as `variable * 1` may have become the variable's own memory.
        like_variables = {value.spec for value in self._graph.state.values()}
        for value in escaping:
            if value.spec in like_variables:
                self._names[value] = self(ms.ops.deepcopy, self._names[value])
        self._unordered += [gradients, *(self._names[value] for value in escaping)]

    def _used_outside(self, body: Body) -> list[Value]:
        inside = set(map(id, body.nodes))
        used = set(self._graph.outputs.values())
        for node in ir.walk(self._graph.nodes):
            if id(node) not in inside:
                used.update(node.inputs)
                used.update(node.body.results if node.body and node.body is not body else ())
        made = [*body.arguments, *(value for node in body.nodes for value in node.outputs)]
        return [value for value in made if value in used]

    def _operands(self, node: Node) -> list[_Name]:
        return [self._names[value] for value in node.inputs]

    def _bind(self, values: Sequence[Value]) -> list[_Name]:
        self._names.update({value: self._fresh() for value in values})
        return [self._names[value] for value in values]

    def _fresh(self) -> _Name:
        return _Name(f"v{next(self._numbers)}")

    def _attribute(self, item: object) -> _Name:
        if id(item) not in self._attributes:
            name = f"a{len(self.objects)}"
            self.objects[name] = item
            self._attributes[id(item)] = _Name(f"self.{name}")
        return self._attributes[id(item)]

    def _render(self, argument: object) -> str:
        if isinstance(argument, _Name):
            return argument
        if isinstance(argument, tuple):
            return f"({''.join(f'{self._render(item)}, ' for item in argument)})"
        return (
            repr(argument)
            if type(argument) in (bool, int, type(None))
            else self._attribute(argument)
        )

    def _line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def _block(self, opening: str) -> Iterator[None]:
        self._line(opening)
        outer = self._writes, self._accesses
        self._writes, self._accesses = [], []
        self._depth += 1
        yield
        self._depth -= 1
        self._writes, self._accesses = outer


def _reached_from(loss: Value, body: Sequence[Node]) -> set[Value]:
    """Return the values that the loss's gradient flows to."""
    reached = {loss}
    for node in reversed(body):
        if node.op not in ("detach", "floor", "ones_like") and not reached.isdisjoint(node.outputs):
            reached.update(value for value in node.inputs if "float" in value.spec.dtype)
    return reached


@functools.cache
def _source_folder() -> tempfile.TemporaryDirectory[str]:
    """The compiler reads its source from a real file. The folder goes when the process ends."""
    return tempfile.TemporaryDirectory(prefix="unitrain-")


def build_cell(graph: Graph, state: Mapping[str, Slot], lowerings: Lowerings) -> Any:
    """Return a Cell that takes the graph's inputs in order. A lone output is no tuple."""
    name = f"UnitrainCell{next(_cell_numbers)}"
    writer = _Writer(graph, state, lowerings)
    path = Path(_source_folder().name, f"{name}.py")
    path.write_text(writer.source(name))
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    cell = getattr(module, name)(auto_prefix=False)
    for attribute, item in writer.objects.items():
        setattr(cell, attribute, item)
    return cell


class Compiler(MindSporeRuntime, GraphRuntime):
    def __init__(self, lowerings: Lowerings, kind: str, is_tuned: bool = False) -> None:
        self._lowerings = lowerings
        self.folds_norms = self.wants_backward_nodes = is_tuned
        self._runner = DirectRunner if is_tuned else Runner
        self._on_cpu, self._on_ascend = kind == "cpu", kind == "ascend"
        self.runs_ahead = not self._on_cpu
        self.largest_flat_update = 0 if self._on_cpu else math.inf
        self._jit_level = "O0"
        self._arrived: dict[int, Handle] = {}
        # Where a failed compilation leaves its dump, instead of the working folder.
        os.environ.setdefault("MS_OM_PATH", _source_folder().name)

    def fuses(self, call: Call) -> bool:
        return self._lowerings.fuses(call)

    def read(self, handle: Handle) -> Array:
        array = super().read(handle)
        # Graphs run in the background, so only now is this one known to have ended.
        restore_sigint()
        return array

    def prefetch(self, batches: Iterable[dict[str, Array]]) -> Iterator[dict[str, Array]]:
        # MindSpore has no call that copies to a GPU ahead of time.
        if not self._on_ascend:
            return super().prefetch(batches)
        return one_ahead(batches, CardTransfers(), self._arrived)

    def set_jit_level(self, level: str) -> None:
        self._jit_level = level

    def compile(self, graph: Graph, state: Mapping[str, Slot]) -> Program:
        free_dropped_programs()
        if self._on_cpu:
            instruction_set.choose_for(graph)
        if not (self._on_cpu and is_large(graph.nodes)):
            return self._compile_whole(graph, state)
        # The public route would compile a template again for other variables.
        shared = self._compile_template if self._runner is DirectRunner else None
        return compile_in_pieces(graph, state, self.read, self._compile_whole, shared)

    def _compile_template(self, graph: Graph) -> Program:
        program = self._compile_whole(replace(graph, inputs=graph.inputs | graph.state), {})

        def run(inputs: Mapping[str, Any]) -> Mapping[str, Handle]:
            return program({**inputs, **{name: inputs[name].handle for name in graph.state}})

        return run

    def _compile_whole(self, graph: Graph, state: Mapping[str, Slot]) -> Program:
        runner = self._runner(build_cell(graph, state, self._lowerings), self._jit_level)

        def run(inputs: Mapping[str, Array | Handle]) -> Mapping[str, Handle]:
            results = runner([self._arrived.get(id(inputs[n]), inputs[n]) for n in graph.inputs])
            results = results if len(graph.outputs) > 1 else [results] * len(graph.outputs)
            return dict(zip(graph.outputs, results, strict=True))

        return run
