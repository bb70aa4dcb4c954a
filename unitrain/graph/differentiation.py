"""Writing a transformer's backward pass as ordinary nodes, for the runtimes that ask for it.

On a CPU the frameworks' own backward passes use slow kernels, and take long to compile. Ordinary
nodes get the tuned lowerings, and can be cut into pieces of which all layers share one program.
An op without a derivative here is repeated in a small gradient, which the framework takes.
"""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from unitrain import ops
from unitrain.backend.lowering import EXTERNAL
from unitrain.graph.derivatives import (
    DERIVATIVES,
    SPELT_OUT,
    Backward,
    Share,
    Shares,
    has_derivative,
    total_of,
)
from unitrain.graph.recomputation import gradient_path
from unitrain.graph.tracer import Tracer
from unitrain.ops.elementwise import broadcast_shapes
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.ir import GRADIENT, Body, Graph, Node, Value, walk
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.tensors import Tensor

# Repeating these would cost more than it saves. A vision transformer has one, for its patches.
_COSTLY = ("conv2d", "lstm", "gru", "ctc")


def with_backward_nodes(graph: Graph) -> Graph:
    """Write out a transformer's gradients. Any other graph is returned as it is."""
    if not is_transformer([n for node in graph.nodes if node.op == GRADIENT for n in walk([node])]):
        return graph
    writer = _Writer(graph)
    return writer.run(writer.rewritten)


def is_transformer(nodes: Sequence[Node]) -> bool:
    return has_attention(nodes) and sum(node.op in _COSTLY for node in nodes) <= 1


def has_attention(nodes: Iterable[Node]) -> bool:
    """Tell whether the result of a softmax reaches a matmul."""
    weights: set[Value] = set()
    for node in nodes:
        if node.op == "softmax" or not weights.isdisjoint(node.inputs):
            if node.op in ("matmul", "transposed_matmul"):
                return True
            weights.update(node.outputs)
    return False


def _is_pure(node: Node) -> bool:
    op = PRIMITIVES.get(node.op)
    return not (op is None or op.has_effects or node.op in EXTERNAL or node.op == "all_reduce")


def _can_be_written(body: Body) -> bool:
    path = gradient_path(body.nodes, body)
    dtypes = {str(value.spec.dtype) for node in body.nodes for value in node.outputs}
    is_mixed = not dtypes.isdisjoint(("float16", "bfloat16"))
    return not is_mixed and all(_is_pure(n) or path.isdisjoint(n.outputs) for n in body.nodes)


class _Writer(Tracer):
    """Copies a graph's nodes, and traces derivatives between them."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._old = graph
        self.graph.constants = dict(graph.constants)
        self._ids = itertools.count(1 + max(value.id for value in graph.values()))
        self._state = set(graph.state.values())
        self._new: dict[Value, Value] = {}
        self._broadcast_from: dict[Value, Value] = {}
        self._reshaped_from: dict[Value, Value] = {}

    def rewritten(self) -> Graph:
        for node in _with_transposed_matmuls(self._old.nodes):
            if node.op == GRADIENT and node.body and _can_be_written(node.body):
                self._write_gradient(node, node.body)
            elif node.op == "all_finite":
                # One check for each tensor, so that those of all layers can share a program.
                flags = (ops.all_finite(self._tensor(value)) for value in node.inputs)
                self._bind(node.outputs[0], functools.reduce(ops.logical_and, flags))
            else:
                self._nodes.append(self._renamed(node))
        outputs = {name: self._new.get(value, value) for name, value in self._old.outputs.items()}
        nodes = _without_unused(self._nodes, outputs.values())
        return dataclasses.replace(
            self._old, constants=self.graph.constants, nodes=nodes, outputs=outputs
        )

    def source(self) -> str:
        return ""

    def apply(self, call: Call, inputs: Sequence[Value]) -> Sequence[Handle]:
        """A sum's gradient is a broadcast one, which a product need not read in full, or at all."""
        if call.op == "multiply":
            factors = [self._broadcast_from.get(value, value) for value in inputs]
            if broadcast_shapes(call.op, *(x.spec.shape for x in factors)) == call.outputs[0].shape:
                inputs = factors
            for one, other in (factors, factors[::-1]):
                if self._is_one(one) and other.spec == call.outputs[0]:
                    return [self._as_value(other)]
        results = super().apply(call, inputs)
        if call.op == "broadcast_to" and inputs[0] not in self._state:
            self._broadcast_from[results[0]] = inputs[0]
        if call.op in ("reshape", "broadcast_to") and self._is_one(inputs[0]):
            self._broadcast_from[results[0]] = self._broadcast_from.get(inputs[0], inputs[0])
        return results

    def _is_one(self, value: Value) -> bool:
        array = self.graph.constants.get(self._broadcast_from.get(value, value))
        return array is not None and array.ndim == 0 and bool(array == 1)

    def _as_value(self, value: Value) -> Value:
        """A variable's memory changes, and so must not stand for a result."""
        return self._record("copy", [value], [value.spec])[0] if value in self._state else value

    def _write_gradient(self, region: Node, body: Body) -> None:
        self._new.update(zip(body.arguments, self._renamed(region).inputs, strict=True))
        nodes = _with_transposed_matmuls(body.nodes)
        path = gradient_path(nodes, body)
        tape = [(node, self._forward(node, path)) for node in nodes]
        shares: defaultdict[Value, list[Share]] = defaultdict(list)
        shares[body.results[0]].append(ops.tensor(1.0))
        for node, backward in reversed(tape):
            wanted = [value for value in node.outputs if value in path and shares[value]]
            gradients = {value: total_of(shares.pop(value), value.spec.shape) for value in wanted}
            if not gradients:
                continue
            found = (
                backward(*gradients.values()) if backward else self._asked(node, gradients, path)
            )
            for value, share in zip(node.inputs, found, strict=True):
                if value in path and share is not None:
                    # Summed at once, a broadcast gradient need not be kept until its last use.
                    is_whole = isinstance(share, Tensor)
                    shares[value].append(total_of([share], value.spec.shape) if is_whole else share)
        for argument, result in zip(body.arguments, region.outputs, strict=True):
            self._bind(result, total_of(shares[argument], argument.spec.shape))
        # Later nodes may read the arguments, and must not see what an update has written.
        for argument in body.arguments:
            self._new[argument] = self._as_value(self._new[argument])

    def _forward(self, node: Node, path: Collection[Value]) -> Backward | None:
        operands = list(map(self._tensor, node.inputs))
        if node.op == "gradient_only":
            self._bind(node.outputs[0], ops.zeros(operands[0].shape))
        elif node.op in SPELT_OUT and node.outputs[0] in path:
            y, backward = SPELT_OUT[node.op](*operands, **node.attrs)
            self._bind(node.outputs[0], y)
            return backward
        elif node.op == "detach":
            self._new[node.outputs[0]] = self._as_value(operands[0].raw_handle)
        else:
            self._nodes.append(self._renamed(node))
        if node.op == "reshape":
            self._reshaped_from[node.outputs[0]] = node.inputs[0]
        if not has_derivative(node.op, node.attrs):
            return None
        values = (node.outputs[0], *node.inputs)
        return lambda dy: DERIVATIVES[node.op](dy, *map(self._kept, values), **node.attrs)

    def _kept(self, value: Value) -> Tensor:
        """Reshape again, since passing a reshaped tensor on to another piece may copy it."""
        source = self._reshaped_from.get(value)
        return (
            self._tensor(value) if source is None else self._kept(source).reshape(value.spec.shape)
        )

    def _asked(self, node: Node, gradients: dict[Value, Tensor], path: Collection[Value]) -> Shares:
        """Have the framework differentiate one node."""
        operands = [self._tensor(value) for value in node.inputs]
        roots = {str(n): operands[n] for n, value in enumerate(node.inputs) if value in path}

        def weighted_sum() -> Tensor:
            results = self.apply(node.call, [x.handle(self) for x in operands])
            pairs = zip(node.outputs, results, strict=True)
            terms = [Tensor(v.spec, y, self) * gradients[v] for v, y in pairs if v in gradients]
            return functools.reduce(ops.add, (term.sum() for term in terms))

        found = ops.value_and_grad(weighted_sum, roots)[1]
        return [found.get(str(position)) for position in range(len(operands))]

    def _tensor(self, value: Value) -> Tensor:
        return Tensor(value.spec, self._new.get(value, value), self)

    def _bind(self, value: Value, x: Tensor) -> None:
        self._new[value] = x.raw_handle

    def _renamed(self, node: Node) -> Node:
        def new(values: Iterable[Value]) -> tuple[Value, ...]:
            return tuple(self._new.get(value, value) for value in values)

        if body := node.body:
            body = Body(list(map(self._renamed, body.nodes)), body.arguments, new(body.results))
        return dataclasses.replace(node, inputs=new(node.inputs), body=body)


def _with_transposed_matmuls(nodes: Sequence[Node]) -> list[Node]:
    """A matmul reads a transposed factor at no cost, and a transposition is slow."""

    def rewritten() -> Iterator[Node]:
        sources: dict[Value, Value] = {}
        for node in nodes:
            if node.op == "permute":
                kept = len(node.attrs["axes"]) - 2
                if node.attrs["axes"] == (*range(kept), kept + 1, kept):
                    sources[node.outputs[0]] = node.inputs[0]
            elif node.op == "matmul" and not sources.keys().isdisjoint(node.inputs):
                left, right = (value in sources for value in node.inputs)
                inputs = tuple(sources.get(value, value) for value in node.inputs)
                node = Node(
                    "transposed_matmul", inputs, node.outputs, {"left": left, "right": right}
                )
            yield node

    return list(rewritten())


def _without_unused(nodes: Sequence[Node], outputs: Iterable[Value]) -> list[Node]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not _is_pure(node) or not needed.isdisjoint(node.outputs):
            kept.append(node)
            for inner in walk([node]):
                needed.update(inner.inputs, inner.body.results if inner.body else ())
    return kept[::-1]
