"""Cases that Hypothesis draws, from a fixed seed."""

from functools import partial

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes

from tests.conformance import targets
from tests.conformance.case import Case, between, normal
from tests.conformance.cases import arithmetic, reductions, spatial
from unitrain import ops


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def convolutions(draw):
    groups, inputs, outputs = (draw(st.integers(1, 3)) for _ in range(3))
    kernel, dilation, padding = draw(pairs(1, 3)), draw(pairs(1, 2)), draw(pairs(0, 2))
    spans = [d * (k - 1) + 1 - 2 * p for k, d, p in zip(kernel, dilation, padding, strict=True)]
    return spatial.convolution(
        "drawn",
        groups * inputs,
        groups * outputs,
        kernel,
        size=[max(span, 1) + draw(st.integers(0, 3)) for span in spans],
        bias=draw(st.booleans()),
        batch=draw(st.integers(1, 2)),
        stride=draw(pairs(1, 3)),
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


@st.composite
def pools(draw):
    kernel = draw(pairs(1, 4))
    padding = tuple(draw(st.integers(0, k // 2)) for k in kernel)
    size = [
        max(k - 2 * p, 1) + draw(st.integers(0, 4)) for k, p in zip(kernel, padding, strict=True)
    ]
    x = between(-9, 1, *draw(pairs(1, 3)), *size)
    window = {"kernel_size": kernel, "stride": draw(pairs(1, 3)), "padding": padding}
    return spatial.with_settings(*draw(st.sampled_from(spatial.POOLS)), x, **window)


@st.composite
def broadcasts(draw):
    sides = draw(shapes.mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=3))
    row = draw(st.sampled_from(arithmetic.ARITHMETIC + arithmetic.FRACTIONAL))
    return Case(*row, *(between(0.5, 2, *shape) for shape in sides.input_shapes))


@st.composite
def products(draw):
    sides = draw(shapes.mutually_broadcastable_shapes(signature=np.matmul.signature, max_side=3))
    return Case("matmul", ops.matmul, np.matmul, *(normal(*shape) for shape in sides.input_shapes))


@st.composite
def reduced(draw):
    shape = draw(shapes.array_shapes(min_dims=1, max_dims=5, max_side=3))
    axes = {"axis": draw(shapes.valid_tuple_axes(len(shape))), "keepdims": draw(st.booleans())}
    name, function, reference = draw(st.sampled_from(reductions.NUMERIC))
    return Case(name, partial(function, **axes), partial(reference, **axes), normal(*shape))


@st.composite
def indexed(draw):
    shape = draw(shapes.array_shapes(min_dims=1, max_dims=4, max_side=4))

    def items(size):
        position = st.integers(-size, size - 1)
        filled = st.slices(size).filter(lambda item: range(size)[item])
        arrays = shapes.arrays(np.int64, st.sampled_from([(1,), (3,), (2, 1)]), elements=position)
        return position | filled | arrays

    key = [draw(items(size)) for size in shape]
    if draw(st.booleans()):
        start = draw(st.integers(0, len(key)))
        key[start : draw(st.integers(start, len(key)))] = [...]
    if draw(st.booleans()):
        key.insert(draw(st.integers(0, len(key))), None)
    return Case(f"index {key}", *[lambda x: x[tuple(key)]] * 2, normal(*shape))


FAMILIES = [convolutions, pools, broadcasts, products, reduced, indexed]
each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)


@pytest.mark.slow
@each_family
def test_values_and_gradients(family, backend, mode):
    # Several cases share a compilation, and shrinking would take hundreds of those.
    @settings(max_examples=4, phases=[Phase.generate])
    @given(st.lists(family(), min_size=5, max_size=5))
    def holds(cases):
        for case, results in zip(cases, targets.gradients(cases, backend, mode), strict=True):
            targets.check(case, results)

    holds()


@each_family
def test_values_on_numpy(family):
    @settings(max_examples=100)
    @given(family())
    def holds(case):
        targets.check(case, targets.on_numpy([case])[0])

    holds()
