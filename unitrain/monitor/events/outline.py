"""A graph as the viewers draw it: named boxes, nested by module."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.ir import Graph, Node, Value
from unitrain.ops.spec import Spec


class Box(NamedTuple):
    name: str
    """Unique, with a slash after each module that it lies in."""
    op: str
    inputs: list[int]
    """The places of other boxes in the outline."""
    outputs: list[Spec]
    attrs: Mapping[str, object]


def sizes_of(spec: Spec) -> list[int]:
    """Both viewers know an open size as -1."""
    return [-1 if is_symbolic(size) else size for size in spec.shape]


def outline(graph: Graph) -> list[Box]:
    boxes: list[Box] = []
    makers: dict[Value, int] = {}
    taken = Counter[str]()

    def add(path: str, node: Node) -> None:
        name = re.sub(r"[^\w/]", "_", path.strip(".").replace(".", "/"))
        taken[name] += 1
        name += f"-{taken[name]}" if taken[name] > 1 else ""
        # Constants have no box, since they would only crowd the picture.
        inputs = [makers[value] for value in node.inputs if value in makers]
        makers.update(dict.fromkeys(node.outputs, len(boxes)))
        boxes.append(Box(name, node.op, inputs, [v.spec for v in node.outputs], node.attrs))

    for name, value in graph.inputs.items():
        add(f"input_{name}", Node("Input", outputs=(value,)))
    state = {value: name for name, value in graph.state.items()}
    for node in graph.nodes:
        for value in node.inputs:
            if value in state and value not in makers:
                add(state[value], Node("Variable", outputs=(value,)))
        # The suffix keeps an op apart from a submodule of the same name.
        add(f"{node.module}.{node.op}_op", node)
    for name, value in graph.outputs.items():
        add(f"output_{name}", Node("Output", (value,), (value,)))
    return boxes
