"""Passing results between compiled functions, and the cache of their programs."""

import gc
import weakref

import numpy as np
import pytest

import unitrain
from unitrain import nn, ops
from unitrain.backend import GraphRuntime
from unitrain.errors import ConfigError
from unitrain.graph.function import Function

X = np.float32([[1, -2, 3], [4, 5, -6]])


def test_a_result_is_an_argument_without_a_download(backend, mode, monkeypatch):
    first = unitrain.compile(lambda x: (x * 2, x > 0, x.argmax(1)), backend, mode)
    second = unitrain.compile(
        lambda y, on, best: ops.where(on, ops.exp(-y), 0.0) + best[:, None], backend, mode
    )
    with monkeypatch.context() as patch:
        patch.setattr(getattr(backend, mode), "read", lambda _: pytest.fail("a download"))
        early, late = first(X), first(X + 1)
        results = [second(*early), second(*late), second(*early)]
    for result, x in zip(results, [X, X + 1, X], strict=True):
        expected = np.where(x > 0, np.exp(-2 * x), 0) + x.argmax(1)[:, None]
        np.testing.assert_allclose(result, expected, rtol=1e-6)
    np.testing.assert_array_equal(early[0], 2 * X)


def test_a_result_of_another_runtime_comes_through_the_host(backend):
    graph, eager = (unitrain.compile(lambda x: x + 1, backend, mode) for mode in ("graph", "eager"))
    np.testing.assert_array_equal(graph(eager(graph(X))), X + 3)


def test_results_and_variables_outlive_a_dropped_program(backend, monkeypatch):
    monkeypatch.setenv("UNITRAIN_MAX_PROGRAMS", "2")
    total = nn.Buffer(np.zeros(3))

    def add(x):
        total.assign(total + x.sum(0))
        return x * 2, ops.tensor([1.0, 2.0]), total * 1

    function, sizes = unitrain.compile(add, backend), [1, 2, 3, 4, 1, 4, 2]
    results = [function(np.ones((size, 3))) for size in sizes]
    for (doubled, constant, running), size, expected in zip(
        results, sizes, np.cumsum(sizes), strict=True
    ):
        np.testing.assert_array_equal(doubled, np.full((size, 3), 2))
        np.testing.assert_array_equal(constant, [1, 2])
        np.testing.assert_array_equal(running, [expected] * 3)


class Counting(GraphRuntime):
    """Its programs return their input."""

    def __init__(self):
        self.programs = []

    def compile(self, graph, state):
        def program(inputs):
            return {"0": inputs["x"]}

        self.programs.append(weakref.ref(program))
        return program

    allocate = read = None


def test_the_cache_drops_the_program_that_was_used_least_recently(monkeypatch):
    monkeypatch.setenv("UNITRAIN_MAX_PROGRAMS", "3")
    function = Function(lambda x: x, runtime := Counting())
    for size in (1, 2, 3, 1, 4, 1):
        function(x=np.zeros(size))
    gc.collect()
    assert [program() is not None for program in runtime.programs] == [True, False, True, True]


def test_a_bad_limit_is_refused(monkeypatch):
    monkeypatch.setenv("UNITRAIN_MAX_PROGRAMS", "many")
    with pytest.raises(ConfigError, match="UNITRAIN_MAX_PROGRAMS"):
        Function(abs, Counting())


def test_a_function_that_keeps_compiling_names_the_input(caplog):
    function = Function(lambda x: x, Counting())
    for size in range(1, 16):
        function(x=np.zeros(size))
    assert not caplog.text
    for size in range(16, 40):
        function(x=np.zeros(size))
    (warning,) = caplog.messages
    assert "compiled 16 times" in warning
    assert "the input x is float32 (16,), after float32 (15,)" in warning


def test_a_function_that_keeps_compiling_names_the_attribute(caplog):
    class Annealed(nn.Module):
        def forward(self, x):
            return x / self.temperature

    model = Annealed()
    function = Function(model, Counting())
    for model.temperature in range(1, 20):
        function(x=X)
    (warning,) = caplog.messages
    assert "Annealed.temperature has changed" in warning
