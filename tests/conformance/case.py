"""One row of the conformance table, and the inputs that rows are made of."""

import functools
import zlib

import numpy as np

from tests.conformance.reference import finite_differences
from unitrain import nn

# An input whose first size is N has a batch axis, which exports make symbolic.
N = 2
# Some tens of float32 roundings. Integers and booleans must be exact.
TOLERANCE = 2e-5


def normal(*shape, scale=1.0, shift=0.0):
    return lambda rng: np.float32(rng.normal(shift, scale, shape))


def between(low, high, *shape):
    return lambda rng: np.float32(rng.uniform(low, high, shape))


def integers(low, high, *shape, dtype="int64"):
    return lambda rng: rng.integers(low, high, shape, dtype)


def booleans(*shape):
    return lambda rng: rng.random(shape) < 0.5


def floats(*values):
    return np.array(values, np.float32)


def widen(array):
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def assert_matches(actual, expected, what=""):
    """Compare shape, element type and values with a reference's result."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, what
    if expected.dtype.kind == "f":
        assert actual.dtype == np.float32, what
        np.testing.assert_allclose(actual, expected, TOLERANCE, TOLERANCE, err_msg=what)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=what, strict=True)


class Case:
    """A function of tensors, its definition in NumPy, and arrays to try them on.

    If `function` is a module, the reference gets its variables after the inputs.
    `gradients` is True for finite differences, False for none, or a function that takes the
    result's gradient and the inputs and returns theirs. `portable` cases can be exported.
    """

    def __init__(self, name, function, reference, *inputs, gradients=True, portable=True):
        self.name = name
        self.function = function
        self.reference = reference
        self.portable = portable
        self._gradients = gradients
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.inputs = [np.asarray(x(rng) if callable(x) else x) for x in inputs]
        is_module = isinstance(function, nn.Module)
        self.variables = list(function.variables().values()) if is_module else []
        for variable in self.variables:
            is_buffer = isinstance(variable, nn.Buffer)
            variable.set(rng.uniform(0.5 if is_buffer else -1.0, 1.0, variable.shape))
        self._state = [variable.numpy() for variable in self.variables]

    def __repr__(self):
        settings = getattr(self.function, "keywords", "")
        return f"{self.name} of {[x.shape for x in self.inputs]} {settings}".strip()

    def value(self, inputs=None):
        with np.errstate(all="ignore"):
            return np.asarray(self.reference(*map(widen, [*(inputs or self.inputs), *self._state])))

    @functools.cached_property
    def watched(self):
        """The positions, among inputs and then variables, that have a gradient."""
        if not self._gradients or self.value().dtype.kind != "f":
            return []
        return [
            position
            for position, x in enumerate([*self.inputs, *self.variables])
            if x.dtype == "float32" and not isinstance(x, nn.Buffer)
        ]

    @functools.cached_property
    def upstream(self):
        """The result's gradient. It is uneven, so that a misplaced element shows."""
        return np.float32(np.random.default_rng(0).uniform(0.5, 1.5, self.value().shape))

    @functools.cached_property
    def gradients(self):
        arrays, upstream = list(map(widen, self.inputs + self._state)), widen(self.upstream)
        if callable(self._gradients):
            return dict(zip(self.watched, self._gradients(upstream, *arrays), strict=True))

        def loss(*arrays):
            return (self.reference(*arrays) * upstream).sum()

        return {position: finite_differences(loss, arrays, position) for position in self.watched}
