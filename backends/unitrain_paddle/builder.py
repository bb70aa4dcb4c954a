"""Adding a graph's nodes to a static program, with its gradients and conditions."""

import itertools
from collections.abc import Iterator

import paddle

from unitrain.backend import Lowerings
from unitrain.graph import ir
from unitrain.graph.ir import Node, Value
from unitrain.ops.interpreter import Handle


class Builder:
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
