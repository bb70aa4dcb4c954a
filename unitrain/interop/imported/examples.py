"""The inputs on which a model is captured and checked."""

from collections.abc import Iterator, Sequence

import numpy as np

from unitrain.ops.spec import Array, Spec

# PyTorch takes a size of 1 for a fixed one. More than a few rows only make the check slower.
_FEWEST_ROWS, _MOST_ROWS = 2, 4


def made_up(specs: Sequence[Spec]) -> list[Array]:
    """Integers are mostly 1 and else 0, so that they can be ids, labels, masks or lengths."""
    rng = np.random.default_rng(0)

    def example(shape: Sequence[int], dtype: str) -> Array:
        if dtype == "float32":
            return np.asarray(rng.standard_normal(shape, np.float32))
        array = np.ones(shape, dtype)
        if array.ndim > 1 and array.shape[-1] > 1:
            array[1::2, ..., -1] = 0
        return array

    return [example(*spec) for spec in specs]


def candidates(examples: Sequence[Array]) -> Iterator[list[Array]]:
    """Yield the examples with a better batch size, and then as they are."""
    # On nothing but zeros, wrong weights would give right results.
    examples = [
        made_up([Spec.of(x)])[0] if x.dtype.kind == "f" and not x.any() else x for x in examples
    ]
    batch = next((len(x) for x in examples if x.ndim), _FEWEST_ROWS)
    if (rows := min(max(batch, _FEWEST_ROWS), _MOST_ROWS)) != batch:
        yield [_with_rows(x, rows) if x.shape[:1] == (batch,) else x for x in examples]
    yield examples


def _with_rows(x: Array, rows: int) -> Array:
    if len(x) >= rows:
        return x[:rows]
    # Equal rows would leave BatchNorm with a variance of zero.
    return np.concatenate([x, np.flip(x) if x.dtype.kind == "f" else x])
