"""The flat graph that tracing yields, and its stored form."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from unitrain.ops.interpreter import Call
from unitrain.ops.spec import Array, BatchSize, Spec

# Markers that bracket runs of nodes. They are no primitives: each backend gives them meaning.
WATCH = "watch"  # Opens a differentiated run; its outputs stand for its inputs there.
GRADIENT = "gradient"  # Closes it; takes the loss and gives a gradient for each stand-in.
WHEN = "when"  # Opens a run that happens only if the input is true.
END_WHEN = "end_when"


class Value(NamedTuple):
    id: int
    spec: Spec


@dataclass(frozen=True)
class Node:
    op: str
    inputs: tuple[Value, ...] = ()
    outputs: tuple[Value, ...] = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    module: str = ""
    source: str = ""

    @property
    def call(self) -> Call:
        inputs, outputs = (tuple(v.spec for v in side) for side in (self.inputs, self.outputs))
        return Call(self.op, self.attrs, inputs, outputs)


@dataclass
class Graph:
    """Nodes in program order. A state value names memory, which some nodes change in place."""

    inputs: dict[str, Value] = field(default_factory=dict)
    state: dict[str, Value] = field(default_factory=dict)
    constants: dict[Value, Array] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    outputs: dict[str, Value] = field(default_factory=dict)

    @property
    def fixed_batch(self) -> int | None:
        """The only batch size that the graph takes, or None if it takes any."""
        size = next(iter(self.inputs.values())).spec.shape[0]
        return None if isinstance(size, BatchSize) else size

    def to_json(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the structure as plain data, and the constants to be stored beside it."""
        values = {*self.inputs.values(), *self.state.values(), *self.constants}
        values.update(value for node in self.nodes for value in node.outputs)
        document = {
            "values": [
                [value.id, value.spec.dtype, [_write_size(size) for size in value.spec.shape]]
                for value in sorted(values, key=lambda value: value.id)
            ],
            "nodes": [
                {
                    **vars(node),
                    "inputs": [value.id for value in node.inputs],
                    "outputs": [value.id for value in node.outputs],
                    # A stored graph travels, and the folders of its author should not.
                    "source": PurePath(node.source).name,
                }
                for node in self.nodes
            ],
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
        nodes = [
            Node(
                node["op"],
                tuple(values[number] for number in node["inputs"]),
                tuple(values[number] for number in node["outputs"]),
                {k: tuple(v) if isinstance(v, list) else v for k, v in node["attrs"].items()},
                node["module"],
                node["source"],
            )
            for node in document["nodes"]
        ]
        arrays = {values[int(number)]: array for number, array in constants.items()}
        return cls(inputs, state, arrays, nodes, outputs)


def _write_size(size: int | BatchSize) -> int | str:
    return repr(size) if isinstance(size, BatchSize) else size


def _read_size(size: int | str) -> Any:
    return BatchSize(int(size.removesuffix("N") or 1)) if isinstance(size, str) else size
