"""A graph as a function of tensors again, which any runtime can compile in its own way."""

from collections.abc import Collection, Mapping, Sequence

from unitrain import ops
from unitrain.graph.tracer import Tracer, keep_composites
from unitrain.nn import Buffer, init
from unitrain.ops.free_sizes import BATCH, bind, evaluate
from unitrain.ops.ir import RECOMPUTE, WHEN, Body, Graph, Node, Value, walk
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Variable


class Replay:
    """One run of a graph, inside a compiled function."""

    def __init__(
        self, graph: Graph, variables: Mapping[str, Variable], inputs: Mapping[str, Tensor]
    ) -> None:
        self._graph = graph
        shapes = {name: inputs[name].shape for name in graph.inputs}
        self._sizes = bind(graph.lengths, shapes)
        if first := next(iter(shapes.values()), ()):
            self._sizes[BATCH] = first[0]
        self._tensors: dict[Value, Tensor] = {v: ops.tensor(x) for v, x in graph.constants.items()}
        self._tensors |= {value: inputs[name] for name, value in graph.inputs.items()}
        self._tensors |= {value: variables[name] for name, value in graph.state.items()}

    def outputs(self) -> dict[str, Tensor]:
        self._run(self._graph.nodes)
        return {name: self._tensors[value] for name, value in self._graph.outputs.items()}

    def loss(self, body: Body) -> Tensor:
        self._run(body.nodes)
        return self._tensors[body.results[0]]

    def gradients(self, body: Body, inputs: Sequence[Tensor]) -> list[Tensor]:
        self._tensors.update(zip(body.arguments, inputs, strict=True))
        named = {str(position): x for position, x in enumerate(inputs)}
        return list(ops.value_and_grad(lambda: self.loss(body), named)[1].values())

    def _run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            results = self._results(node, [self._tensors[value] for value in node.inputs])
            self._tensors.update(zip(node.outputs, results, strict=True))

    def _results(self, node: Node, operands: Sequence[Tensor]) -> list[Tensor]:
        if node.op == "cast" and node.inputs[0].spec.dtype == "bfloat16":
            # Each op that reads the variable casts it as it needs.
            return list(operands)
        if (body := node.body) is None:
            attrs = {key: evaluate(value, self._sizes) for key, value in node.attrs.items()}
            return PRIMITIVES[node.op].run(*operands, **attrs)
        if node.op == WHEN:
            ops.when(operands[0], lambda: self._run(body.nodes))
            return []
        if node.op == RECOMPUTE:
            ops.recompute(self._read_later, body)
            return []
        return self.gradients(body, operands)

    def _read_later(self, body: Body) -> list[Tensor]:
        """Run the body, and keep only those of its values that are used outside it."""
        self._run(body.nodes)
        inside, used = set(map(id, body.nodes)), set(self._graph.outputs.values())
        for node in walk(self._graph.nodes):
            if id(node) not in inside:
                used.update(node.inputs, node.body.results if node.body else ())
        made = {value for node in body.nodes for value in node.outputs}
        for value in made - used:
            del self._tensors[value]
        return [self._tensors[value] for value in sorted(made & used)]


def decomposed(graph: Graph, keep: Collection[str] = ()) -> Graph:
    """Return it as exports need it: with float32 for bfloat16, and no composites but `keep`."""
    has_composites = any(keep_composites(n.call) and n.op not in keep for n in graph.nodes)
    if not has_composites and all(v.spec.dtype != "bfloat16" for v in graph.state.values()):
        return graph
    # Tracing needs no values.
    state = {
        name: Buffer(v.spec.shape, init.zeros, v.spec.widened.dtype)
        for name, v in graph.state.items()
    }
    specs = {name: value.spec for name, value in graph.inputs.items()}
    tracer = Tracer(state, fuses=lambda call: call.op in keep, lengths=graph.lengths)
    return tracer.trace(lambda **inputs: Replay(graph, state, inputs).outputs(), specs)
