"""A model's layers, with their output shapes, parameters and FLOPs."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from unitrain.graph.tracer import Tracer
from unitrain.nn import Module
from unitrain.nn.modes import keeping_modes
from unitrain.ops.free_sizes import BATCH, evaluate
from unitrain.ops.ir import Graph, Node
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Array, Shape, Spec, as_array
from unitrain.ops.tensors import Tensor

HEADER = ("Layer", "Type", "Output", "Parameters", "FLOPs")


class Layer(NamedTuple):
    path: str
    kind: str
    output: Shape | None
    parameters: int
    flops: int


@dataclass(frozen=True)
class ModelSummary:
    """A model's layers, with their output shapes, parameters and FLOPs.

    Print it for a table. A row counts what a module does itself, without its submodules.
    """

    layers: tuple[Layer, ...]
    parameters: int
    trainable: int
    flops: int | None
    """For one sample: two for each multiply-add of the convolutions and matmuls.
    None if the model cannot be traced, or holds a Cell or a Layer."""

    def rows(self) -> list[tuple[str, ...]]:
        """Return each layer's path, type, output shape, parameters and FLOPs, as text."""
        return [
            (
                layer.path or "(model)",
                layer.kind,
                "" if layer.output is None else " x ".join(map(str, layer.output)),
                *(f"{count:,}" if count else "" for count in (layer.parameters, layer.flops)),
            )
            for layer in self.layers
        ]

    def totals(self) -> str:
        """Return the line with the numbers of parameters and FLOPs."""
        flops = "unknown FLOPs" if self.flops is None else f"{self.flops:,} FLOPs a sample"
        return f"{self.parameters:,} parameters, {self.trainable:,} of them trainable; {flops}"

    def __repr__(self) -> str:
        rows = [HEADER, *self.rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        layout = "  ".join(f"{{:{side}{n}}}" for side, n in zip("<<<>>", widths, strict=True))
        return "\n".join([*(layout.format(*row).rstrip() for row in rows), self.totals()])


def summarize(model: Module, *inputs: Array | Shape) -> ModelSummary:
    """Describe `model(*inputs)` without computing it, so no backend and no weights are needed.

    An input is an example batch, or the shape of a float32 one, such as `(1, 3, 224, 224)`.
    """

    def forward(**tensors: Tensor) -> dict[str, Tensor]:
        model(*tensors.values())
        return {}

    specs = [Spec(x, "float32") if isinstance(x, tuple) else Spec.of(as_array(x)) for x in inputs]
    with keeping_modes(model):
        tracer = Tracer(model.eval().variables())
        return summary_of(model, tracer.trace(forward, {str(n): s for n, s in enumerate(specs)}))


def summary_of(model: Module, graph: Graph | None) -> ModelSummary:
    modules = model.named_modules()
    sizes = {name: math.prod(parameter.shape) for name, parameter in model.parameters().items()}
    parameters = Counter[str]()
    for name, size in sizes.items():
        owner = name
        while owner not in modules:
            owner = owner.rpartition(".")[0]
        parameters[owner] += size
    outputs: dict[str, Shape | None] = {}
    flops = Counter[str]()
    batch = (graph and graph.fixed_batch) or 1
    lengths = graph.lengths if graph else {}
    free = {BATCH: 1, **{name: length.seen[0] for name, length in lengths.items()}}
    for node in graph.nodes if graph else ():
        # A module that runs ops around its submodules stands where it ends.
        outputs.pop(node.module, None)
        outputs[node.module] = node.outputs[0].spec.shape if node.outputs else None
        flops[node.module] += 2 * _multiply_adds(node, free) // batch
    kinds = {path: type(module).__name__ for path, module in modules.items()}
    layers = tuple(
        Layer(path, kinds.get(path, ""), outputs.get(path), parameters[path], flops[path])
        for path in {**outputs, **parameters}
    )
    trainable = sum(sizes[name] for name in model.trainable_parameters())
    total = flops.total() if is_neutral(graph) else None
    return ModelSummary(layers, parameters.total(), trainable, total)


def is_neutral(graph: Graph | None) -> bool:
    """A Cell or a Layer is one node of the graph, and nothing is known of its inside."""
    return graph is not None and all(node.op in PRIMITIVES for node in graph.nodes)


def _multiply_adds(node: Node, sizes: Mapping[str, int]) -> int:
    if node.op not in ("conv2d", "linear", "matmul", "attention"):
        return 0
    first, second, *_, result = (evaluate(v.spec.shape, sizes) for v in node.inputs + node.outputs)
    if node.op == "attention":
        return int(math.prod(result[:-1]) * second[-2] * (first[-1] + result[-1]))
    return int(math.prod(result) * math.prod(second[1:] if node.op == "conv2d" else first[-1:]))
