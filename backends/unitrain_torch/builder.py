"""A graph as generated Python: one statement for each node, and one function for each region."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from unitrain.backend import Lowerings
from unitrain.ops import ir
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import Body, Graph, Node, Value
from unitrain_torch import autodiff

Function = Callable[..., Sequence[Handle]]
Optimizer = Callable[[Function, Sequence[Node]], Function]
"""Takes the function of a forward pass with its nodes, and returns one that computes the same."""


class Builder:
    def __init__(
        self, lowerings: Lowerings, held: Mapping[Value, Handle], optimize: Optimizer | None
    ) -> None:
        """`held` has the tensors of the graph's state and constants."""
        self._lowerings = lowerings
        self._held = held
        self._optimize: Optimizer = optimize or (lambda function, nodes: function)

    def build(self, graph: Graph) -> Function:
        """Return a function from the graph's inputs to its outputs, both in order."""
        function = self._function(graph.nodes, graph.inputs.values(), graph.outputs.values())
        has_regions = any(node.body for node in graph.nodes)
        return function if has_regions else self._optimize(function, graph.nodes)

    def _function(
        self, nodes: Sequence[Node], inputs: Iterable[Value], outputs: Collection[Value]
    ) -> Function:
        scope: dict[str, Any] = {}
        lines, needed = [f"return [{_names(outputs)}]"], set(outputs)
        # Going backwards finds each value's last use, after which its memory is freed.
        for number, node in reversed(list(enumerate(nodes))):
            function, operands, results = self._statement(node, needed)
            touched = dict.fromkeys([*operands, *results])
            if dead := [v for v in touched if v not in needed and v not in self._held]:
                lines.append(f"del {_names(dead)}")
            lines.append(f"[{_names(results)}] = node{number}([{_names(operands)}])")
            scope[f"node{number}"] = function
            needed.update(operands)
        scope |= {_names([value]): self._held[value] for value in needed if value in self._held}
        source = "\n    ".join([f"def program({_names(inputs)}):", *reversed(lines)])
        exec(compile(source, "<unitrain graph>", "exec"), scope)
        # Left in its own globals, it would keep the tensors alive until a garbage collection.
        program: Function = scope.pop("program")
        return program

    def _statement(
        self, node: Node, needed: Collection[Value]
    ) -> tuple[Function, Sequence[Value], Sequence[Value]]:
        """Return a function of a list of operands, those operands, and the function's results."""
        if (body := node.body) is None:
            call = node.call
            return functools.partial(self._lowerings.lower, call, call), node.inputs, node.outputs
        captured = [value for value in _captured(body) if value not in self._held]
        operands = [*node.inputs, *captured]
        if node.op == ir.WHEN:
            return functools.partial(_when, self._function(body.nodes, captured, ())), operands, ()
        escaping = [value for value in _made_in(body) if value in needed]
        inputs, outputs = [*body.arguments, *captured], [*body.results, *escaping]
        forward = self._optimize(self._function(body.nodes, inputs, outputs), body.nodes)
        gradient = functools.partial(_gradient, forward, len(node.inputs))
        return gradient, operands, [*node.outputs, *escaping]


def _when(action: Function, operands: Sequence[Handle]) -> Sequence[Handle]:
    condition, *captured = operands
    return action(*captured) if condition else ()


def _gradient(forward: Function, count: int, operands: Sequence[Handle]) -> Sequence[Handle]:
    with autodiff.recording():
        placeholders = list(map(autodiff.watched, operands[:count]))
        loss, *escaping = forward(*placeholders, *operands[count:])
        return [*autodiff.gradients(loss, placeholders), *(x.detach() for x in escaping)]


def _made_in(body: Body) -> list[Value]:
    made = list(body.arguments)
    for node in body.nodes:
        made += [*node.outputs, *(_made_in(node.body) if node.body else ())]
    return made


def _captured(body: Body) -> list[Value]:
    """Return the values from outside a region that it reads."""
    read, made = list(body.results), set(_made_in(body))
    for node in ir.walk(body.nodes):
        read += [*node.inputs, *(node.body.results if node.body else ())]
    return [value for value in dict.fromkeys(read) if value not in made]


def _names(values: Iterable[Value]) -> str:
    return ", ".join(f"v{value.id}" for value in values)
