"""The conformance table. A new op or layer needs a row in one of these modules."""

from tests.conformance.cases import (
    activations,
    arithmetic,
    bfloat16,
    indexing,
    layers,
    losses,
    ordering,
    products,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
    spatial,
)

_FAMILIES = [
    *(arithmetic, activations, reductions, shapes, indexing, products, spatial, layers),
    *(resampling, sequences, losses, ordering, recurrent, bfloat16),
]
CASES = [case for family in _FAMILIES for case in family.CASES]
