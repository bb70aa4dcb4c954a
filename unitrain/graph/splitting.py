"""Cutting a large graph into pieces, because the frameworks' compilers are quadratic in its size.

The host reads the condition of a large `when`. That would stall a card, so only CPUs use this.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from unitrain.backend import Program, Slot
from unitrain.graph.repeats import as_template, repeated_runs
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import GRADIENT, WHEN, Graph, Node, Value, walk
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Array

# Both count nodes, with those in bodies.
LARGEST_WHOLE, PIECE_SIZE = 1000, 256
# This many equal pieces share a program.
FEWEST_USES = 2


class Piece(NamedTuple):
    nodes: list[Node]
    conditions: tuple[Value, ...] = ()
    """It runs only if all of these hold. The outermost is the first."""


def split(nodes: Sequence[Node], at_repeats: bool = False) -> list[Piece]:
    """Return pieces in program order, of which the last always runs. A gradient stays whole."""
    if not is_large(nodes):
        return [Piece(list(nodes))]
    pieces = [piece for piece in _pieces(nodes, (), at_repeats) if piece.nodes]
    return [*pieces, Piece([])] if not pieces or pieces[-1].conditions else pieces


def _pieces(
    nodes: Sequence[Node], conditions: tuple[Value, ...], at_repeats: bool
) -> Iterator[Piece]:
    done = 0
    for run in repeated_runs(nodes, most_joined=PIECE_SIZE) if at_repeats else ():
        yield from _by_size(nodes[done : run.start], conditions, at_repeats)
        yield Piece(list(nodes[run.start : run.stop]), conditions)
        done = run.stop
    yield from _by_size(nodes[done:], conditions, at_repeats)


def _by_size(
    nodes: Sequence[Node], conditions: tuple[Value, ...], at_repeats: bool
) -> Iterator[Piece]:
    run: list[Node] = []
    total = 0
    for node in nodes:
        size = _size([node])
        if total + size > PIECE_SIZE:
            yield Piece(run, conditions)
            run, total = [], 0
        if node.op == WHEN and node.body and size > PIECE_SIZE:
            yield from _pieces(node.body.nodes, (*conditions, node.inputs[0]), at_repeats)
        else:
            run.append(node)
            total += size
    yield Piece(run, conditions)


def is_large(nodes: Sequence[Node]) -> bool:
    return _size(nodes) > LARGEST_WHOLE


def has_large_gradient(nodes: Sequence[Node]) -> bool:
    return any(node.op == GRADIENT and _size([node]) > PIECE_SIZE for node in walk(nodes))


def _size(nodes: Sequence[Node]) -> int:
    return sum(1 for _ in walk(nodes))


def compile_in_pieces(
    graph: Graph,
    state: Mapping[str, Slot],
    read: Callable[[Handle], Array],
    compile_whole: Callable[[Graph, Mapping[str, Slot]], Program],
    compile_template: Callable[[Graph], Program] | None = None,
) -> Program:
    """Compile each piece as a graph of its own, whose outputs are inputs of later ones.

    With `compile_template`, equal pieces share one program, which takes its variables' slots
    among its inputs.
    """
    pieces = split(graph.nodes, at_repeats=compile_template is not None)
    graphs: list[Graph] = []
    last_uses: list[set[str]] = []
    needed: set[Value] = set()
    for piece in reversed(pieces):
        graphs.insert(0, _graph_of(piece.nodes, graph, needed, {} if graphs else graph.outputs))
        used = {*graphs[0].inputs.values(), *piece.conditions}
        last_uses.insert(0, set(map(_name, used - needed)))
        needed |= used
    shared = _shared_programs(graphs, state, compile_template) if compile_template else {}
    stages = [
        (inner, shared.get(n) or compile_whole(inner, state), [*map(_name, piece.conditions)], last)
        for n, (inner, piece, last) in enumerate(zip(graphs, pieces, last_uses, strict=True))
    ]

    def run(inputs: Mapping[str, Array | Handle]) -> Mapping[str, Handle]:
        values = {_name(value): inputs[name] for name, value in graph.inputs.items()}
        for inner, program, guards, last_uses in stages:
            if all(read(values[name]) for name in guards):
                values.update(program({name: values[name] for name in inner.inputs}))
            for name in last_uses:
                values.pop(name, None)
        return {name: values[name] for name in graph.outputs}

    return run


def _shared_programs(
    graphs: Sequence[Graph], state: Mapping[str, Slot], compile_template: Callable[[Graph], Program]
) -> dict[int, Program]:
    """Return a program for each graph that equals another, by its position."""
    users = defaultdict(list)
    for position, graph in enumerate(graphs):
        if not any(map(_writes_in_gradient, walk(graph.nodes))):
            template, names = as_template(graph)
            users[template].append((position, names))

    def bound(graph: Graph, program: Program, names: Mapping[str, str]) -> Program:
        slots = {name: state[names[name]] for name in graph.state}

        def run(inputs: Mapping[str, Array | Handle]) -> Mapping[str, Handle]:
            results = program({name: inputs[names[name]] for name in graph.inputs} | slots)
            return {names[name]: result for name, result in results.items()}

        return run

    programs: dict[int, Program] = {}
    for template, uses in users.items():
        if len(uses) >= FEWEST_USES:
            program = compile_template(template.graph)
            programs |= {n: bound(template.graph, program, names) for n, names in uses}
    return programs


def _writes_in_gradient(node: Node) -> bool:
    """MindSpore differentiates a write only to a variable that the function holds itself."""
    inner = node.body.nodes if node.op == GRADIENT and node.body else ()
    return any(PRIMITIVES[each.op].has_effects for each in inner)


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
