"""Adding a graph's nodes to a static program, with its gradients and conditions."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import paddle
from paddle import pir
from paddle.pir.core import convert_np_dtype_to_dtype_

from unitrain.backend import Lowerings
from unitrain.graph.splitting import split
from unitrain.ops import ir
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import Body, Node, Value
from unitrain.ops.primitive import PRIMITIVES
from unitrain_paddle.lowering import kernels


def placeholder(name: str, shape: Sequence[int], dtype: Any) -> Handle:
    """This is the op of `paddle.static.data`, which walks the whole program to place it."""
    kind = convert_np_dtype_to_dtype_(dtype) if isinstance(dtype, str) else dtype
    return kernels.data(name, list(shape), kind, paddle.base.core.Place())


class Builder:
    """With `splits`, a large gradient is taken piece by piece, as autodiff is quadratic too."""

    def __init__(
        self, lowerings: Lowerings, values: dict[Value, Handle], splits: bool = False
    ) -> None:
        self.values = values
        self._lowerings, self._splits = lowerings, splits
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
                if op := PRIMITIVES.get(node.op):
                    self._written.update(v for n, v in enumerate(node.inputs) if op.changes(n))
                results = self._lowerings.lower(node.call, node.call, operands)
                self.values.update(zip(node.outputs, results, strict=True))

    def _build_condition(self, condition: Handle, body: Body) -> None:
        branch = Builder(self._lowerings, self.values, self._splits)
        branch._in_condition = True
        paddle.static.nn.cond(condition, lambda: branch.build(body.nodes))
        self._written |= branch._written
        if self._in_condition:
            # The executor orders ops after a condition by the writes that it holds directly.
            for value in sorted(branch._written):
                paddle.assign(paddle.assign(self.values[value]), self.values[value])

    def _build_gradient(self, region: Node, body: Body) -> None:
        """Differentiate in separate programs, and copy the ops from there.

        Once any op works in place, Paddle's autodiff walks through all the ops before the loss.
        It then raises for conditions and for the backward ops of an earlier gradient.
        """
        self.values |= zip(body.arguments, [self.values[v] for v in region.inputs], strict=True)
        runs = [piece.nodes for piece in split(body.nodes)] if self._splits else [body.nodes]
        active, segments = set(body.arguments), []
        for nodes in runs:
            segments.append(segment := _Segment(nodes, active))
            with segment.building():
                builder = Builder(self._lowerings, segment.values)
                builder.build(nodes)
            self._written |= builder._written
            active.update(
                value for value in segment.made if not segment.values[value].stop_gradient
            )
        (loss,) = body.results
        reached = {loss} & active
        for segment in reversed(segments):
            reached.update(segment.differentiate(reached))
        for segment in segments:
            self.values |= segment.copy_forward(self.values)
        gradients = {loss: paddle.ones([], loss.spec.dtype)}
        for segment in reversed(segments):
            for value, share in segment.copy_backward(gradients).items():
                gradients[value] = gradients[value] + share if value in gradients else share
        for argument, value in zip(body.arguments, region.outputs, strict=True):
            found = gradients.get(argument)
            self.values[value] = paddle.zeros(value.spec.shape) if found is None else found


class _Segment:
    """Some nodes of a gradient's body, in a program of their own."""

    def __init__(self, nodes: Sequence[Node], active: set[Value]) -> None:
        self._program, self._copies = paddle.static.Program(), pir.IrMapping()
        self.made = dict.fromkeys(value for node in nodes for value in node.outputs)
        read = dict.fromkeys(v for node in nodes for v in node.inputs if v not in self.made)
        with self.building():
            self._inputs = {value: placeholder(f"v{value.id}", *value.spec) for value in read}
        self._roots = {value: self._inputs[value] for value in read if value in active}
        for root in self._roots.values():
            root.stop_gradient = False
        self.values = dict(self._inputs)
        self._seeds: dict[Value, Handle] = {}
        self._gradients: dict[Value, Handle] = {}

    def building(self) -> Any:
        return paddle.static.program_guard(self._program, paddle.static.Program())

    def differentiate(self, reached: set[Value]) -> Iterable[Value]:
        """Take the gradients of the `reached` values back, and return the inputs that get one."""
        ends = [value for value in self.made if value in reached]
        with self.building():
            self._divider = placeholder("divider", (), "float32").get_defining_op().id()
            self._seeds = {value: placeholder(f"d{value.id}", *value.spec) for value in ends}
            outputs = [self.values[value] for value in ends]
            if len(ends) > 1 or any(x.get_defining_op().name() == "pd_op.data" for x in outputs):
                # The copy is a use, also where the value is a root itself or another end.
                outputs = list(map(paddle.assign, outputs))
            # Paddle logs a warning for a root that nothing uses.
            used = {value: root for value, root in self._roots.items() if not root.use_empty()}
            if outputs and used:
                seeds = list(self._seeds.values())
                found = zip(
                    used, paddle.static.gradients(outputs, [*used.values()], seeds), strict=True
                )
                self._gradients = {value: x for value, x in found if x is not None}
        return self._gradients

    def copy_forward(self, outer: Mapping[Value, Handle]) -> dict[Value, Handle]:
        self._ops = iter(self._program.global_block().ops)
        self._copy(self._inputs, outer)
        return {value: self._copies.look_up(self.values[value]) for value in self.made}

    def copy_backward(self, gradients: Mapping[Value, Handle]) -> dict[Value, Handle]:
        self._copy(self._seeds, gradients, casts_again=True)
        return {value: self._copies.look_up(x) for value, x in self._gradients.items()}

    def _copy(
        self,
        placeholders: Mapping[Value, Handle],
        outer: Mapping[Value, Handle],
        casts_again: bool = False,
    ) -> None:
        """Copy the next ops to the current program, up to the divider or the end."""
        for value, handle in placeholders.items():
            self._copies.add(handle, outer[value])
        for op in itertools.takewhile(lambda op: op.id() != self._divider, self._ops):
            if op.name() != "pd_op.data":
                for each in (*(_casts_of_weights(op) if casts_again else ()), op):
                    copy = each.clone(self._copies, pir.CloneOptions(True, True, True))
                    for result in copy.results():
                        result.stop_gradient = True


def _casts_of_weights(op: Any) -> Iterator[Any]:
    """Yield the casts of bfloat16 weights that `op` reads. Repeating one spares keeping it."""
    for value in op.operands_source():
        if (cast := value.get_defining_op()) is not None and cast.name() == "pd_op.cast":
            source = cast.operand_source(0)
            is_given = source.get_defining_op().name() == "pd_op.data"
            if is_given and source.dtype == paddle.base.core.DataType.BFLOAT16:
                yield cast
