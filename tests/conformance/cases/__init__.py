"""The conformance table. A new op or layer needs a row in one of these modules."""

from tests.conformance.cases import (
    activations,
    arithmetic,
    indexing,
    layers,
    products,
    reductions,
    shapes,
    spatial,
)

CASES = [
    case
    for family in (arithmetic, activations, reductions, shapes, indexing, products, spatial, layers)
    for case in family.CASES
]
