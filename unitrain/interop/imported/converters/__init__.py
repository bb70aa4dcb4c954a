"""PyTorch's operators, written with `unitrain.ops`.

Each converter takes the arguments of the operator's ATen schema. PyTorch breaks an operator that
has none down into others, so a converter is needed only for a basic operator, for one that should
reach a backend whole, or for one whose breakdown has a wrong gradient somewhere.
"""

from unitrain.interop.imported.converters import (
    activations,
    arithmetic,
    indexing,
    layers,
    norms,
    random,
    reductions,
    shapes,
    spatial,
)
from unitrain.interop.imported.converters.registry import (
    convert,
    has_converter,
    require_converters,
    torch_op,
)

__all__ = [
    "activations",
    "arithmetic",
    "convert",
    "has_converter",
    "indexing",
    "layers",
    "norms",
    "random",
    "reductions",
    "require_converters",
    "shapes",
    "spatial",
    "torch_op",
]
