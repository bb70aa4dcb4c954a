"""Recomputation in graph mode: one gradient becomes a chain of small ones.

The forward pass runs outside any gradient, so a framework keeps nothing of it. Then, from the last
segment to the first, each is run again in a gradient of its own, which takes the gradients of its
results back to its inputs. The segments are the `recompute` regions and what lies between them.
"""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from unitrain.ops.interpreter import Call
from unitrain.ops.ir import GRADIENT, RECOMPUTE, Body, Graph, Node, Value, walk
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import DType, Spec


def to_repeat(
    nodes: Sequence[Node], ends: Iterable[Value], buffers: Collection[Value]
) -> list[Node]:
    """Return the nodes that compute `ends` again, with no effects.

    What would come out differently is left out, and so is kept from the first time: a read of one
    of the `buffers`, and the device's random numbers, or just the mask that is made of them.
    """
    drawn = {node.outputs[0] for node in nodes if node.op == "random_uniform"}
    needed, repeated = set(ends), []
    for node in reversed(nodes):
        if needed.isdisjoint(node.outputs) or node.op == "random_uniform":
            continue
        is_mask = node.outputs[0].spec.dtype == "bool" and not drawn.isdisjoint(node.inputs)
        if is_mask or (node.op in ("copy", "cast") and node.inputs[0] in buffers):
            continue
        needed.update(node.inputs)
        still = {"momentum": 0.0} if node.op == "batch_norm_train" else {}
        repeated.append(dataclasses.replace(node, attrs=node.attrs | still))
    return repeated[::-1]


def read_from_outside(nodes: Sequence[Node]) -> list[Value]:
    made = {value for node in nodes for value in node.outputs}
    return list(dict.fromkeys(v for node in nodes for v in node.inputs if v not in made))


class NodeList:
    """Nodes in program order, to which ops on existing values can be added."""

    def __init__(self, ids: Iterator[int], nodes: Iterable[Node] = ()) -> None:
        self.nodes, self._ids = list(nodes), ids

    def add(self, op: str, operands: Sequence[Value], spec: Spec, **attrs: Any) -> Value:
        result = Value(next(self._ids), spec)
        self.nodes.append(Node(op, tuple(operands), (result,), attrs))
        return result

    def cast(self, x: Value, dtype: DType) -> Value:
        same = x.spec.dtype == dtype
        return x if same else self.add("cast", [x], Spec(x.spec.shape, dtype), dtype=dtype)

    def weighted_sum(self, cotangents: Iterable[tuple[Value, Value]]) -> Value:
        """Return a scalar whose gradient for each value is the cotangent that comes with it."""
        scalar, total = Spec((), "float32"), None
        for pair in cotangents:
            y, dy = (self.cast(value, "float32") for value in pair)
            term = self.add("multiply", [y, dy], y.spec)
            if axes := tuple(range(y.spec.ndim)):
                term = self.add("sum", [term], scalar, axes=axes, keepdims=False)
            total = term if total is None else self.add("add", [total, term], scalar)
        assert total is not None
        return total


def with_recomputation(graph: Graph, fuses: Callable[[Call], bool]) -> Graph:
    """Return the graph without `recompute` regions. `fuses` tells whether it may use `after`."""
    if not any(node.op == RECOMPUTE for node in walk(graph.nodes)):
        return graph
    rewriter = _Rewriter(graph, fuses)
    nodes = rewriter.rewritten(graph.nodes)
    outputs = {name: rewriter.names.get(value, value) for name, value in graph.outputs.items()}
    return dataclasses.replace(graph, constants=rewriter.constants, nodes=nodes, outputs=outputs)


class _Rewriter:
    def __init__(self, graph: Graph, fuses: Callable[[Call], bool]) -> None:
        self.constants = dict(graph.constants)
        self.names: dict[Value, Value] = {}
        """The values that take the place of the old gradients' arguments and results."""
        self._fuses, self._state = fuses, set(graph.state.values())
        values = [*graph.inputs.values(), *self._state, *graph.constants]
        values += [value for node in walk(graph.nodes) for value in node.outputs]
        self._ids = itertools.count(max(value.id for value in values) + 1)

    def rewritten(self, nodes: Sequence[Node]) -> list[Node]:
        out = NodeList(self._ids)
        for node in nodes:
            if (body := node.body) is None:
                out.nodes.append(_renamed(node, self.names))
            elif any(inner.op == RECOMPUTE for inner in body.nodes):
                self._add_chain(out, node, body)
            else:
                inner = self.rewritten(body.nodes)
                results = tuple(self.names.get(value, value) for value in body.results)
                node = dataclasses.replace(node, body=Body(inner, body.arguments, results))
                out.nodes.append(_renamed(node, self.names))
        return out.nodes

    def _add_chain(self, out: NodeList, region: Node, body: Body) -> None:
        self.names.update(zip(body.arguments, _renamed(region, self.names).inputs, strict=True))
        *earlier, last = segments = _segments(body.nodes)
        nodes = [node for segment in segments for node in segment]
        path, buffers = gradient_path(nodes, body), set(_written(nodes))
        out.nodes += [_renamed(node, self.names) for segment in earlier for node in segment]
        cotangents = {body.results[0]: self._constant(np.ones(()))} if path else {}
        for segment in reversed(segments):
            seeds = {v: cotangents.pop(v) for n in segment for v in n.outputs if v in cotangents}
            if not seeds:
                out.nodes += [_renamed(node, self.names) for node in segment if segment is last]
                continue
            repeated = segment if segment is last else to_repeat(segment, seeds, buffers)
            for value, share in self._add_gradient(out, repeated, seeds, path, segment is not last):
                if value in cotangents:
                    share = out.add("add", [cotangents[value], share], share.spec)
                cotangents[value] = share
        for argument, result in zip(body.arguments, region.outputs, strict=True):
            found = cotangents.get(argument)
            self.names[result] = found or self._constant(np.zeros(result.spec.shape))

    def _add_gradient(
        self,
        out: NodeList,
        nodes: Sequence[Node],
        seeds: Mapping[Value, Value],
        path: Collection[Value],
        is_repeated: bool,
    ) -> Iterable[tuple[Value, Value]]:
        """Differentiate `nodes`. Return each of their inputs on the `path` with its gradient."""
        names = {value: self.names.get(value, value) for value in read_from_outside(nodes)}
        if is_repeated:
            anchor = next(iter(seeds.values()))
            names = {value: self._after(out, x, anchor) for value, x in names.items()}
            names |= {v: self._value(v.spec) for node in nodes for v in node.outputs}
        roots = [value for value in read_from_outside(nodes) if value in path]
        # Under mixed precision a root may be in half precision, and a gradient takes float32.
        inputs = tuple(out.cast(names[root], "float32") for root in roots)
        arguments, outputs = (tuple(self._value(x.spec) for x in inputs) for _ in range(2))
        inner = NodeList(self._ids)
        names |= {r: inner.cast(x, r.spec.dtype) for r, x in zip(roots, arguments, strict=True)}
        inner.nodes += [_renamed(node, names, outputs_too=True) for node in nodes]
        total = inner.weighted_sum((names.get(y, y), dy) for y, dy in seeds.items())
        body = Body(inner.nodes, arguments, (total,))
        out.nodes.append(Node(GRADIENT, inputs, outputs, body=body))
        return zip(roots, outputs, strict=True)

    def _after(self, out: NodeList, x: Value, anchor: Value) -> Value:
        """Without this, a compiler would merge the two computations, or start the second early."""
        is_fixed = x in self._state or x in self.constants
        if is_fixed or not self._fuses(Call("after", {}, (x.spec, anchor.spec), (x.spec,))):
            return x
        return out.add("after", [x, anchor], x.spec)

    def _value(self, spec: Spec) -> Value:
        return Value(next(self._ids), spec)

    def _constant(self, array: np.ndarray[Any, Any]) -> Value:
        value = self._value(Spec(array.shape, "float32"))
        self.constants[value] = array.astype(np.float32)
        return value


def _segments(nodes: Sequence[Node]) -> list[list[Node]]:
    segments: list[list[Node]] = [[]]
    for node in nodes:
        if node.body:
            segments += [node.body.nodes, []]
        else:
            segments[-1].append(node)
    return [segment for segment in segments if segment] or [[]]


def gradient_path(nodes: Sequence[Node], body: Body) -> set[Value]:
    """Return the values that lie between an argument and the loss."""
    passing = [node for node in nodes if node.op not in ("detach", "floor", "ones_like")]
    active = set(body.arguments)
    for node in passing:
        if not active.isdisjoint(node.inputs):
            active.update(value for value in node.outputs if "float" in value.spec.dtype)
    path = active.intersection(body.results)
    for node in reversed(passing):
        if not path.isdisjoint(node.outputs):
            path.update(active.intersection(node.inputs))
    return path


def _written(nodes: Sequence[Node]) -> Iterator[Value]:
    for node in nodes:
        if op := PRIMITIVES.get(node.op):
            yield from (value for place, value in enumerate(node.inputs) if op.changes(place))


def _renamed(node: Node, names: Mapping[Value, Value], outputs_too: bool = False) -> Node:
    inputs, outputs = (tuple(names.get(v, v) for v in side) for side in (node.inputs, node.outputs))
    return dataclasses.replace(
        node, inputs=inputs, outputs=outputs if outputs_too else node.outputs
    )
