"""A stored graph as a function of tensors again, which any side can compile in its own way."""

from collections.abc import Iterator, Mapping

from unitrain import ops
from unitrain.ops import ir
from unitrain.ops.ir import Graph, Node, Value
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Variable
from unitrain.parity.sides import Live

# Small gradients vanish in float16 unless the loss is scaled. A power of two adds no rounding.
_FLOAT16_LOSS_SCALE = 128.0


def bracketed(nodes: Iterator[Node]) -> tuple[list[Node], Node]:
    """Take the nodes that follow an opening marker, and the marker that closes them."""
    body: list[Node] = []
    depth = 0
    for node in nodes:
        depth += (node.op in (ir.WATCH, ir.WHEN)) - (node.op in (ir.GRADIENT, ir.END_WHEN))
        if depth < 0:
            return body, node
        body.append(node)
    raise ValueError("a run of nodes is never closed")


def replay(
    graph: Graph, variables: Mapping[str, Variable], side: Live, /, **inputs: Tensor
) -> dict[str, Tensor]:
    tensors: dict[Value, Tensor] = {v: ops.tensor(array) for v, array in graph.constants.items()}
    tensors |= {value: inputs[name] for name, value in graph.inputs.items()}
    tensors |= {value: variables[name] for name, value in graph.state.items()}
    scale = _FLOAT16_LOSS_SCALE if side.precision == "float16" else None

    def differentiate(watch: Node, body: list[Node], closing: Node) -> None:
        def loss() -> Tensor:
            with side.in_precision():
                run(body)
            total = tensors[closing.inputs[0]]
            return total * scale if scale else total

        watched = [tensors[value] for value in watch.inputs]
        tensors.update(zip(watch.outputs, watched, strict=True))
        _, found = ops.value_and_grad(loss, {str(n): x for n, x in enumerate(watched)})
        gradients = [gradient / scale if scale else gradient for gradient in found.values()]
        tensors.update(zip(closing.outputs, gradients, strict=True))

    def run(listed: list[Node]) -> None:
        nodes = iter(listed)
        for node in nodes:
            operands = [tensors[value] for value in node.inputs]
            if node.op == ir.WATCH:
                differentiate(node, *bracketed(nodes))
            elif node.op == ir.WHEN:
                run_when(operands[0], bracketed(nodes)[0])
            else:
                results = PRIMITIVES[node.op].run(*operands, **node.attrs)
                tensors.update(zip(node.outputs, results, strict=True))

    def run_when(condition: Tensor, body: list[Node]) -> None:
        ops.when(condition, lambda: run(body))

    if any(node.op == ir.WATCH for node in graph.nodes):
        run(graph.nodes)
    else:
        with side.in_precision():
            run(graph.nodes)
    return {name: tensors[value] for name, value in graph.outputs.items()}
