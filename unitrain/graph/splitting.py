"""Cutting a large graph into pieces, because the frameworks' compilers are quadratic in its size.

The host reads the condition of a large `when`. That would stall a card, so only CPUs use this.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from unitrain.backend import Program
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import WHEN, Graph, Node, Value, walk
from unitrain.ops.spec import Array

# Both count nodes, with those in bodies.
LARGEST_WHOLE, PIECE_SIZE = 1000, 256


class Piece(NamedTuple):
    nodes: list[Node]
    conditions: tuple[Value, ...] = ()
    """It runs only if all of these hold. The outermost is the first."""


def split(nodes: Sequence[Node]) -> list[Piece]:
    """Return pieces in program order, of which the last always runs. A gradient stays whole."""
    if _size(nodes) <= LARGEST_WHOLE:
        return [Piece(list(nodes))]
    pieces = [piece for piece in _pieces(nodes, ()) if piece.nodes]
    return [*pieces, Piece([])] if not pieces or pieces[-1].conditions else pieces


def _pieces(nodes: Sequence[Node], conditions: tuple[Value, ...]) -> Iterator[Piece]:
    run: list[Node] = []
    total = 0
    for node in nodes:
        size = _size([node])
        if total + size > PIECE_SIZE:
            yield Piece(run, conditions)
            run, total = [], 0
        if node.op == WHEN and node.body and size > PIECE_SIZE:
            yield from _pieces(node.body.nodes, (*conditions, node.inputs[0]))
        else:
            run.append(node)
            total += size
    yield Piece(run, conditions)


def _size(nodes: Sequence[Node]) -> int:
    return sum(1 for _ in walk(nodes))


def compile_in_pieces(
    graph: Graph, compile_whole: Callable[[Graph], Program], read: Callable[[Handle], Array]
) -> Program:
    """Compile each piece as a graph of its own, whose outputs are inputs of later ones."""
    pieces = split(graph.nodes)
    if len(pieces) == 1:
        return compile_whole(graph)
    stages: list[tuple[Graph, Program, list[str], set[str]]] = []
    needed: set[Value] = set()
    for piece in reversed(pieces):
        inner = _graph_of(piece.nodes, graph, needed, {} if stages else graph.outputs)
        used = {*inner.inputs.values(), *piece.conditions}
        guards, last_uses = list(map(_name, piece.conditions)), set(map(_name, used - needed))
        stages.insert(0, (inner, compile_whole(inner), guards, last_uses))
        needed |= used

    def run(inputs: Mapping[str, Array | Handle]) -> Mapping[str, Handle]:
        values = {_name(value): inputs[name] for name, value in graph.inputs.items()}
        for inner, program, guards, last_uses in stages:
            if all(read(values[name]) for name in guards):
                values.update(program({name: values[name] for name in inner.inputs}))
            for name in last_uses:
                values.pop(name, None)
        return {name: values[name] for name in graph.outputs}

    return run


def _graph_of(
    nodes: list[Node], whole: Graph, needed: set[Value], outputs: Mapping[str, Value]
) -> Graph:
    """Return `outputs`, and the values of `nodes` that are `needed` later."""
    made, used = set[Value](), set(outputs.values())
    for node in walk(nodes):
        made.update(node.outputs, node.body.arguments if node.body else ())
        used.update(node.inputs, node.body.results if node.body else ())
    state = {name: value for name, value in whole.state.items() if value in used}
    constants = {value: array for value, array in whole.constants.items() if value in used}
    given = sorted(used.difference(made, state.values(), constants))
    results = {_name(value): value for value in sorted(made & needed)} | dict(outputs)
    return Graph({_name(value): value for value in given}, state, constants, nodes, results)


def _name(value: Value) -> str:
    return f"value:{value.id}"
