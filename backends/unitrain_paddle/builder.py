"""Adding a graph's nodes to a static program, with its gradients and conditions."""

from collections.abc import Iterator

import paddle
from paddle import pir

from unitrain.backend import Lowerings
from unitrain.graph import ir
from unitrain.graph.ir import Node, Value
from unitrain.ops.interpreter import Handle


class Builder:
    def __init__(self, lowerings: Lowerings, values: dict[Value, Handle]) -> None:
        self.values = values
        self._lowerings = lowerings

    def build_run(self, nodes: Iterator[Node]) -> None:
        """Add nodes up to the marker that closes a condition, or to the end."""
        for node in nodes:
            if node.op == ir.END_WHEN:
                return
            operands = [self.values[value] for value in node.inputs]
            if node.op == ir.WATCH:
                self._build_gradient(node, nodes)
            elif node.op == ir.WHEN:
                paddle.static.nn.cond(operands[0], lambda: self.build_run(nodes))
            else:
                results = self._lowerings.lower(node.call, node.call, operands)
                self.values.update(zip(node.outputs, results, strict=True))

    def _build_gradient(self, watch: Node, nodes: Iterator[Node]) -> None:
        """Differentiate in a program of its own, and copy the ops from there.

        Once any op works in place, Paddle's autodiff walks through all the ops before the loss.
        It then raises for conditions and for the backward ops of an earlier gradient.
        """
        body = []
        while (closing := next(nodes)).op != ir.GRADIENT:
            body.append(closing)
        read = (value for node in (*body, closing) for value in node.inputs)
        outer = {value: self.values[value] for value in read if value in self.values}
        outer |= zip(watch.outputs, (self.values[value] for value in watch.inputs), strict=True)
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()):
            inner = {value: paddle.static.data(f"v{value.id}", *value.spec) for value in outer}
            roots = [inner[value] for value in watch.outputs]
            for root in roots:
                root.stop_gradient = False
            Builder(self._lowerings, inner).build_run(iter(body))
            loss = inner[closing.inputs[0]]
            found = [None] * len(roots) if loss.stop_gradient else paddle.static.gradients(loss, roots)
            for value, gradient in zip(closing.outputs, found, strict=True):
                inner[value] = paddle.zeros(value.spec.shape) if gradient is None else gradient
        copies = pir.IrMapping()
        for value, handle in outer.items():
            copies.add(inner[value], handle)
        for op in program.global_block().ops[len(outer) :]:
            for result in op.clone(copies, pir.CloneOptions(True, True, True)).results():
                result.stop_gradient = True
        self.values.update({value: copies.look_up(handle) for value, handle in inner.items()})
