"""Adding a graph's nodes to a static program, with its gradients and conditions."""

from collections.abc import Sequence

import paddle
from paddle import pir

from unitrain.backend import Lowerings
from unitrain.ops import ir
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import Body, Node, Value
from unitrain.ops.primitive import PRIMITIVES


class Builder:
    def __init__(self, lowerings: Lowerings, values: dict[Value, Handle]) -> None:
        self.values = values
        self._lowerings = lowerings
        self._written: set[Value] = set()
        self._in_condition = False

    def build(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            operands = [self.values[value] for value in node.inputs]
            if node.body and node.op == ir.WHEN:
                self._build_condition(operands[0], node.body)
            elif node.body:
                self._build_gradient(node, node.body)
            else:
                writes = PRIMITIVES[node.op].writes if node.op in PRIMITIVES else ()
                self._written.update(node.inputs[position] for position in writes)
                results = self._lowerings.lower(node.call, node.call, operands)
                self.values.update(zip(node.outputs, results, strict=True))

    def _build_condition(self, condition: Handle, body: Body) -> None:
        branch = Builder(self._lowerings, self.values)
        branch._in_condition = True
        paddle.static.nn.cond(condition, lambda: branch.build(body.nodes))
        self._written |= branch._written
        if self._in_condition:
            # The executor orders ops after a condition by the writes that it holds directly.
            for value in sorted(branch._written):
                paddle.assign(paddle.assign(self.values[value]), self.values[value])

    def _build_gradient(self, region: Node, body: Body) -> None:
        """Differentiate in a program of its own, and copy the ops from there.

        Once any op works in place, Paddle's autodiff walks through all the ops before the loss.
        It then raises for conditions and for the backward ops of an earlier gradient.
        """
        read = [*(value for node in body.nodes for value in node.inputs), *body.results]
        outer = {value: self.values[value] for value in read if value in self.values}
        outer |= zip(body.arguments, (self.values[value] for value in region.inputs), strict=True)
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()):
            inner = {value: paddle.static.data(f"v{value.id}", *value.spec) for value in outer}
            roots = [inner[value] for value in body.arguments]
            for root in roots:
                root.stop_gradient = False
            builder = Builder(self._lowerings, inner)
            builder.build(body.nodes)
            self._written |= builder._written
            # The copy is a use, also where the loss is a root itself.
            loss = paddle.assign(inner[body.results[0]])
            # Paddle logs a warning for a root that nothing uses.
            used = [root for root in roots if not (loss.stop_gradient or root.use_empty())]
            found = iter(paddle.static.gradients(loss, used) if used else ())
            used_ids = set(map(id, used))
            for value, root in zip(region.outputs, roots, strict=True):
                gradient = next(found) if id(root) in used_ids else None
                inner[value] = paddle.zeros(value.spec.shape) if gradient is None else gradient
        copies = pir.IrMapping()
        for value, handle in outer.items():
            copies.add(inner[value], handle)
        for op in program.global_block().ops[len(outer) :]:
            for result in op.clone(copies, pir.CloneOptions(True, True, True)).results():
                result.stop_gradient = True
        self.values.update({value: copies.look_up(handle) for value, handle in inner.items()})
