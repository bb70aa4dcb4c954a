"""Recomputation in eager mode: ops are noted as they run, and repeated for the backward pass."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from unitrain.backend import EagerRuntime
from unitrain.graph.recomputation import NodeList, read_from_outside, to_repeat
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.ir import Node, Value
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Variable


class Tape:
    """The framework records these ops too, and frees that record when the results are cut from it.

    So a tensor that leaves by another way than the result, such as an attribute, is still right.
    """

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._ids = itertools.count()
        # By the id of the handle, which is kept so that no later one takes that id.
        self._values: dict[int, Value] = {}
        self._handles: dict[Value, Handle] = {}
        self._buffers: set[int] = set()

    def note(self, call: Call, inputs: Sequence[Handle], outputs: Sequence[Handle]) -> None:
        operands = tuple(map(self._value_of, inputs, call.inputs))
        results = tuple(Value(next(self._ids), spec) for spec in call.outputs)
        for value, handle in zip(results, outputs, strict=True):
            self._handles[value] = handle
            self._values.setdefault(id(handle), value)
        self._nodes.append(Node(call.op, operands, results, dict(call.attrs)))

    def note_buffer(self, handle: Handle) -> None:
        self._buffers.add(id(handle))

    def attach(self, result: object, runtime: EagerRuntime) -> None:
        """Give the tensors in `result` new handles, whose backward pass repeats the ops."""
        made = {v for node in self._nodes for v in node.outputs if "float" in v.spec.dtype}
        places = [
            (x, name, value)
            for x in _tensors_in(result)
            for name in x.HANDLES
            if (value := self._values.get(id(getattr(x, name)))) in made
        ]
        buffers = {self._values[key] for key in self._buffers & self._values.keys()}
        nodes = to_repeat(self._nodes, (value for *_, value in places), buffers)
        repeated = {value for node in nodes for value in node.outputs}
        ends = list(dict.fromkeys(value for *_, value in places if value in repeated))
        kept = {value: self._handles[value] for value in read_from_outside(nodes)}
        roots = [v for v in kept if "float" in v.spec.dtype and v not in buffers]
        if not ends or not roots:
            return
        backward = _Backward(runtime, NodeList(self._ids, nodes), kept, roots, ends)
        outputs = runtime.attach_gradient(
            [self._handles[value] for value in ends], [kept[value] for value in roots], backward
        )
        for x, name, value in places:
            if value in repeated:
                setattr(x, name, outputs[ends.index(value)])

    def _value_of(self, handle: Handle, spec: Spec) -> Value:
        if id(handle) not in self._values:
            value = self._values[id(handle)] = Value(next(self._ids), spec)
            self._handles[value] = handle
        return self._values[id(handle)]


class _Backward:
    """It holds only what the ops read from outside."""

    def __init__(
        self,
        runtime: EagerRuntime,
        repeated: NodeList,
        kept: Mapping[Value, Handle],
        roots: Sequence[Value],
        ends: Sequence[Value],
    ) -> None:
        self._runtime, self._kept, self._roots = runtime, kept, roots
        # The tape counts upwards from 0.
        self._seeds = [Value(~place, y.spec) for place, y in enumerate(ends)]
        self._total = repeated.weighted_sum(zip(ends, self._seeds, strict=True))
        self._nodes = repeated.nodes

    def __call__(self, cotangents: Sequence[Handle], wanted: Sequence[int]) -> Sequence[Handle]:
        roots = [self._roots[position] for position in wanted]

        def total(placeholders: Sequence[Handle]) -> Handle:
            given = zip([*self._seeds, *roots], [*cotangents, *placeholders], strict=True)
            values = {**self._kept, **dict(given)}
            for node in self._nodes:
                results = self._runtime.apply(node.call, [values[x] for x in node.inputs])
                values.update(zip(node.outputs, results, strict=True))
            return values[self._total]

        return self._runtime.differentiate(total, [self._kept[root] for root in roots])


def _tensors_in(tree: object) -> Iterator[Tensor]:
    if isinstance(tree, Mapping | list | tuple):
        for branch in tree.values() if isinstance(tree, Mapping) else tree:
            yield from _tensors_in(branch)
    elif isinstance(tree, Tensor) and not isinstance(tree, Variable):
        yield tree
