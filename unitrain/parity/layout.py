"""The part that each node of a stored graph plays, and the words that name it."""

from collections.abc import Iterator
from typing import NamedTuple

from unitrain.ops import ir
from unitrain.ops.interpreter import Call
from unitrain.ops.ir import Graph, Node, Value
from unitrain.ops.primitive import PRIMITIVES
from unitrain.parity.readings import Phase, Place, Stage


class Setting(NamedTuple):
    """A call, and the operands that are special. A backend may choose its kernel by these."""

    call: Call
    variables: tuple[int, ...] = ()
    watched: tuple[int, ...] = ()


class Part(NamedTuple):
    depth: int
    node: Node
    phase: Phase
    setting: Setting
    keys: tuple[str, ...]
    """Where the recording holds each operand, as it is when this node runs."""
    results: tuple[str, ...]
    """Where it holds the outputs, and after them the variables that the node has written."""
    conditions: tuple[str, ...]
    """The keys of the booleans that must be true for the node to run."""


class Layout:
    """`number` sets this graph's values apart from another's in the recording."""

    def __init__(self, graph: Graph, number: int) -> None:
        self.graph = graph
        self.names = {value: name for name, value in graph.state.items()}
        self._prefix = f"values {number}"
        self._first_use: dict[str, tuple[int, Node]] = {}
        self._concerns: dict[Value, str] = {}
        self._rewritten: dict[Value, str] = {}
        # The values that a gradient flows through.
        self._active: set[Value] = set()
        self._depth = 0
        training = any(node.op == ir.GRADIENT for node in graph.nodes)
        self._phase: Phase = "forward" if training else "evaluation"
        self.parts = list(self._parts(graph.nodes, ()))

    def key(self, value: Value) -> str:
        return f"state/{self.names[value]}" if value in self.names else f"{self._prefix}/{value.id}"

    def place(self, part: Part, phase: Phase, tensor: str) -> Place:
        """An update runs outside all modules, so it takes the place of its parameter's layer."""
        node = origin = part.node
        if part.phase == "update" and (name := self._parameter_of(node)) in self._first_use:
            origin = self._first_use[name][1]
        source = node.source or origin.source
        return Place("nodes", phase, part.depth, tensor, origin.module, node.op, source)

    def place_of_variable(self, stage: Stage, phase: Phase, name: str) -> Place:
        """Return the place of the first node that uses the variable, or else its parameter."""
        used = self._concerns.get(self.graph.state[name], name)
        depth, node = self._first_use.get(used, (self._depth, Node("")))
        return Place(stage, phase, depth, name, node.module, node.op, node.source)

    def output_name(self, part: Part, position: int) -> str:
        return "output" if len(part.node.outputs) == 1 else f"output {position + 1}"

    def operand_name(self, part: Part, position: int) -> str:
        value = part.node.inputs[position]
        alone = len(part.node.inputs) == 1 or (position == 0 and part.setting.variables)
        return self.names.get(value, "input" if alone else f"input {position + 1}")

    def _parameter_of(self, node: Node) -> str:
        if node.op == "all_finite":
            return ""
        return next((self._concerns[x] for x in node.inputs if x in self._concerns), "")

    def _parts(self, nodes: list[Node], conditions: tuple[str, ...]) -> Iterator[Part]:
        for node in nodes:
            keys = tuple(self._rewritten.get(value) or self.key(value) for value in node.inputs)
            depth, self._depth = self._depth, self._depth + 1
            if node.body is None:
                yield self._part(depth, node, keys, conditions)
                continue
            if node.op == ir.WHEN:
                yield from self._parts(node.body.nodes, (*conditions, keys[0]))
            elif node.op == ir.RECOMPUTE:
                yield from self._parts(node.body.nodes, conditions)
            else:
                trained = [self.names[value] for value in node.inputs]
                self.names.update(zip(node.body.arguments, trained, strict=True))
                for values in (node.inputs, node.outputs):
                    self._concerns.update(zip(values, trained, strict=True))
                self._active = set(node.body.arguments)
                yield from self._parts(node.body.nodes, conditions)
                self._phase, self._active = "update", set()
            # Recordings name nodes by depth, and in those a region's end counts as one.
            self._depth += 1

    def _part(
        self, depth: int, node: Node, keys: tuple[str, ...], conditions: tuple[str, ...]
    ) -> Part:
        self._note_uses(depth, node, self._phase)
        writes = PRIMITIVES[node.op].writes
        written = {node.inputs[n]: f"{self._prefix}/written {depth}.{n}" for n in writes}
        self._rewritten |= written
        results = (*map(self.key, node.outputs), *written.values())
        setting = self._setting(node, self._active)
        if setting.watched and node.op != "detach":
            self._active.update(x for x in node.outputs if x.spec.dtype == "float32")
        return Part(depth, node, self._phase, setting, keys, results, conditions)

    def _setting(self, node: Node, active: set[Value]) -> Setting:
        operands = list(enumerate(node.inputs))
        has_gradient = any(value.spec.dtype == "float32" for value in node.outputs)
        return Setting(
            node.call,
            tuple(position for position, value in operands if value in self.names),
            tuple(position for position, value in operands if has_gradient and value in active),
        )

    def _note_uses(self, depth: int, node: Node, phase: Phase) -> None:
        if phase != "update":
            for value in filter(self.names.__contains__, node.inputs):
                self._first_use.setdefault(self.names[value], (depth, node))
        elif parameter := self._parameter_of(node):
            written = [node.inputs[position] for position in PRIMITIVES[node.op].writes]
            self._concerns |= dict.fromkeys([*node.outputs, *written], parameter)
