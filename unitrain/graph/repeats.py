"""Finding the runs of nodes that repeat, as a model's layers do, so that they share a program."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from unitrain.ops.ir import Body, Graph, Node, Value

# Both count nodes.
SHORTEST, LONGEST = 32, 1000
FEWEST_REPEATS = 3
# Calling a program costs as much as writing about a million elements. A run that writes fewer, as
# a layer does in generation, is joined with its neighbours.
_WORTH_A_CALL = 1 << 20


def _signature(node: Node) -> Hashable:
    specs = tuple(value.spec for value in (*node.inputs, *node.outputs))
    inner = tuple(map(_signature, node.body.nodes)) if node.body else ()
    return node.op, repr(node.attrs), specs, inner


def _elements_written(nodes: Sequence[Node]) -> int:
    """An op without a result writes to its first operand."""
    return sum(math.prod(v.spec.shape) for node in nodes for v in node.outputs or node.inputs[:1])


def repeated_runs(nodes: Sequence[Node], most_joined: int) -> Iterator[range]:
    """Yield, in order, the place of each run that has equal neighbours."""
    numbers: dict[Hashable, int] = {}
    kinds = [numbers.setdefault(_signature(node), len(numbers)) for node in nodes]
    places = defaultdict(list)
    for place, kind in enumerate(kinds):
        places[kind].append(place)

    def covered(start: int, period: int) -> int:
        end, first = start + period, kinds[start : start + period]
        while kinds[end : end + period] == first:
            end += period
        return end - start if end - start >= FEWEST_REPEATS * period else 0

    start = 0
    while start < len(nodes):
        periods = [n - start for n in places[kinds[start]] if SHORTEST <= n - start <= LONGEST]
        lengths = {period: length for period in periods if (length := covered(start, period))}
        # A period is compiled once, so what it covers beyond that is saved.
        period = max(lengths, key=lambda period: lengths[period] - period, default=1)
        end = start + lengths.get(period, 0)
        if end > start and _elements_written(nodes[start : start + period]) < _WORTH_A_CALL:
            period *= max(min(most_joined, (end - start) // FEWEST_REPEATS) // period, 1)
            end -= (end - start) % period
        yield from (range(first, first + period) for first in range(start, end, period))
        start = max(end, start + 1)


@dataclasses.dataclass(frozen=True)
class Template:
    """A graph whose values are numbered in their order. Equal ones compute the same function."""

    key: Hashable
    graph: Graph = dataclasses.field(compare=False)


def as_template(graph: Graph) -> tuple[Template, dict[str, str]]:
    """Also return what `graph` calls each input, variable and output of the template."""
    new: dict[Value, Value] = {}

    def numbered(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(new.setdefault(value, Value(len(new), value.spec)) for value in values)

    def copied(node: Node) -> Node:
        inputs = numbered(node.inputs)
        if body := node.body:
            arguments, inner = numbered(body.arguments), list(map(copied, body.nodes))
            body = Body(inner, arguments, numbered(body.results))
        return Node(node.op, inputs, numbered(node.outputs), node.attrs, body=body)

    template = Graph(nodes=list(map(copied, graph.nodes)))
    names: dict[str, str] = {}
    for side in ("inputs", "state", "outputs"):
        named = getattr(graph, side)
        for value, name in sorted(zip(numbered(list(named.values())), named, strict=True)):
            getattr(template, side)[own := f"{side}:{len(names)}"] = value
            names[own] = name
    template.constants = {numbered([value])[0]: x for value, x in graph.constants.items()}
    contents = sorted((value, x.tobytes()) for value, x in template.constants.items())
    key = repr(dataclasses.replace(template, constants={})), tuple(contents)
    return Template(key, template), names
