"""The graph that tracing yields, and its stored form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from unitrain.ops.free_sizes import Length, is_symbolic, parse_size
from unitrain.ops.interpreter import Call
from unitrain.ops.spec import Array, Spec

# Regions are nodes with a body. They are not primitives: each backend gives them their meaning.
GRADIENT = "gradient"
"""Runs its body on its inputs, and returns the gradient of the body's result for each of them.
Later nodes may read the values of the body."""
WHEN = "when"
"""Runs its body only if its input is true. The body acts by writing variables."""
RECOMPUTE = "recompute"
"""Runs its body, inside that of a gradient, and keeps none of its values for the backward pass.
Later nodes may read them. `graph/recomputation.py` rewrites it before a backend sees it."""
REGIONS = (GRADIENT, WHEN, RECOMPUTE)


class Value(NamedTuple):
    id: int
    spec: Spec


class Body(NamedTuple):
    """Its nodes may also read any value that is visible where the region starts."""

    nodes: list[Node]
    arguments: tuple[Value, ...] = ()
    """What the region's inputs are called inside it."""
    results: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Node:
    op: str
    inputs: tuple[Value, ...] = ()
    outputs: tuple[Value, ...] = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    module: str = ""
    source: str = ""
    body: Body | None = None

    @property
    def call(self) -> Call:
        inputs, outputs = (tuple(v.spec for v in side) for side in (self.inputs, self.outputs))
        return Call(self.op, self.attrs, inputs, outputs)


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the nodes in program order, each region before the nodes of its body."""
    for node in nodes:
        yield node
        if node.body:
            yield from walk(node.body.nodes)


@dataclass
class Graph:
    """Nodes in program order. A state value names memory, which some nodes change in place."""

    inputs: dict[str, Value] = field(default_factory=dict)
    state: dict[str, Value] = field(default_factory=dict)
    constants: dict[Value, Array] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    outputs: dict[str, Value] = field(default_factory=dict)
    lengths: dict[str, Length] = field(default_factory=dict)

    @property
    def fixed_batch(self) -> int | None:
        """The only batch size that the graph takes, or None if it takes any."""
        size = next(iter(self.inputs.values())).spec.shape[0]
        return None if is_symbolic(size) else size

    def values(self) -> set[Value]:
        """Return all values, with those in bodies."""
        values = {*self.inputs.values(), *self.state.values(), *self.constants}
        for node in walk(self.nodes):
            values.update(node.outputs, node.body.arguments if node.body else ())
        return values

    def to_json(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the structure as plain data, and the constants to be stored beside it."""
        document = {
            "values": [
                [
                    value.id,
                    value.spec.dtype,
                    [repr(s) if is_symbolic(s) else s for s in value.spec.shape],
                ]
                for value in sorted(self.values(), key=lambda value: value.id)
            ],
            "nodes": list(map(_write_node, self.nodes)),
            "lengths": {name: asdict(length) for name, length in self.lengths.items()},
            **{
                side: {name: value.id for name, value in getattr(self, side).items()}
                for side in ("inputs", "state", "outputs")
            },
        }
        return document, {str(value.id): array for value, array in self.constants.items()}

    @classmethod
    def from_json(cls, document: dict[str, Any], constants: dict[str, Array]) -> Graph:
        values = {
            number: Value(number, Spec(tuple(map(_read_size, shape)), dtype))
            for number, dtype, shape in document["values"]
        }
        inputs, state, outputs = (
            {name: values[number] for name, number in document[side].items()}
            for side in ("inputs", "state", "outputs")
        )
        nodes = [_read_node(node, values) for node in _with_bodies(iter(document["nodes"]))]
        arrays = {values[int(number)]: array for number, array in constants.items()}
        lengths = {name: Length(**each) for name, each in document.get("lengths", {}).items()}
        return cls(inputs, state, arrays, nodes, outputs, lengths)


def _write_node(node: Node) -> dict[str, Any]:
    def ids(values: Iterable[Value]) -> list[int]:
        return [value.id for value in values]

    document = {**vars(node), "inputs": ids(node.inputs), "outputs": ids(node.outputs)}
    document["attrs"] = {key: _write_attribute(value) for key, value in node.attrs.items()}
    # A stored graph travels, and the folders of its author should not.
    document["source"] = PurePath(node.source).name
    if body := document.pop("body"):
        document["body"] = [list(map(_write_node, body.nodes)), *map(ids, body[1:])]
    return document


def _read_node(document: dict[str, Any], values: dict[int, Value]) -> Node:
    def found(ids: Iterable[int]) -> tuple[Value, ...]:
        return tuple(values[number] for number in ids)

    body = None
    if "body" in document:
        nodes, arguments, results = document["body"]
        body = Body([_read_node(node, values) for node in nodes], found(arguments), found(results))
    attrs = {key: _read_attribute(value) for key, value in document["attrs"].items()}
    ends = found(document["inputs"]), found(document["outputs"])
    return Node(document["op"], *ends, attrs, document["module"], document["source"], body)


def _with_bodies(nodes: Iterator[dict[str, Any]]) -> list[dict[str, Any]]:
    """Format 1 has no bodies. It brackets a region's nodes with two markers."""
    nested = []
    for node in nodes:
        if "body" not in node and node["op"] in ("watch", WHEN):
            *inner, end = _with_bodies(nodes)
            body = [inner, node["outputs"], end["inputs"]]
            op = WHEN if node["op"] == WHEN else GRADIENT
            node = {**node, "op": op, "outputs": end["outputs"], "body": body}
        nested.append(node)
        if "body" not in node and node["op"] in (GRADIENT, "end_when"):
            break
    return nested


def _write_attribute(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_write_attribute, value))
    return {"size": repr(value)} if is_symbolic(value) else value


def _read_attribute(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_read_attribute, value))
    return parse_size(value["size"]) if isinstance(value, dict) else value


def _read_size(size: int | str) -> int:
    return parse_size(size) if isinstance(size, str) else size
