"""Variables, conditions and the calling of compiled functions."""

import copy
from typing import NamedTuple

import numpy as np
import pytest

import unitrain
from tests.conformance import reference as ref
from tests.conformance.case import assert_matches
from unitrain import nn, ops, optim
from unitrain.graph.executor import on_host

X = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]])


def test_snapshots_and_views_keep_their_value_after_assign(compiled):
    v = nn.Buffer(X)

    def function():
        before = [ops.copy(v), v.reshape(3, 2), v.T, v[1], v.detach(), v + 0, v * 1, v[None]]
        ops.assign(v, v * 2)
        return [x * 1 for x in before], before, v

    run = compiled(function)
    for old, (used, returned, new) in [(X, run()), (2 * X, run())]:
        expected = [old, old.reshape(3, 2), old.T, old[1], old, old, old, old[None]]
        for actual, value in zip(used + returned, expected * 2, strict=True):
            assert_matches(actual, value)
        assert_matches(new, 2 * old)


def test_assignments_happen_in_program_order(compiled):
    a, b = nn.Buffer(X[0]), nn.Buffer(X[1])

    def swap_and_grow():
        old = ops.copy(a)
        a.assign(b)
        b.assign(old)
        between = a + b
        b.assign(b + 1)
        b.assign(b * 2)
        a.assign(a)
        return between

    assert_matches(compiled(swap_and_grow)(), X.sum(0))
    assert_matches(a.numpy(), X[1])
    assert_matches(b.numpy(), (X[0] + 1) * 2)


def test_variable_shares_no_memory_with_what_it_was_assigned(compiled):
    a, b, argument = nn.Buffer(X), nn.Buffer(X), np.float32(X + 1)

    def function(x):
        y = x * 2
        a.assign(y)
        b.assign(x)
        a.assign(a + 1)
        b.assign(b + 1)
        return x, y

    x, y = compiled(function)(argument)
    assert_matches(argument, X + 1)
    argument[:] = 0
    for actual, expected in [(x, X + 1), (y, 2 * X + 2), (a, 2 * X + 3), (b, X + 2)]:
        assert_matches(actual.numpy(), expected)


def test_variables_of_every_type_and_rank(compiled):
    count, flag, turned = nn.Buffer(2**53 + 1), nn.Buffer([True, False]), nn.Buffer(X.T)
    filled, images = nn.Buffer(X), nn.Buffer(np.zeros((1, 3, 2, 2)))
    x = np.arange(12.0).reshape(1, 3, 2, 2)

    def function(matrix, x):
        count.assign(count + 2)
        flag.assign(~flag)
        turned.assign((matrix * 2).T)
        filled.assign(7)
        images.assign(ops.conv2d(x, ops.tensor(np.eye(3)[..., None, None])))

    assert compiled(function)(X, x) is None
    assert_matches(count.numpy(), 2**53 + 3)
    assert_matches(flag.numpy(), [False, True])
    assert_matches(turned.numpy(), 2 * X.T)
    assert_matches(filled.numpy(), np.full((2, 3), 7.0))
    assert_matches(images.numpy(), x)


class Pair(NamedTuple):
    left: object
    right: object


def test_outputs_may_repeat_or_pass_through(compiled):
    def function(x, unused, *, y):
        z = x + y
        return {"pair": Pair(z, z), "through": [x, None], "number": 2.5, "constant": ops.arange(2)}

    result = compiled(function)(X, np.arange(3), y=1)
    assert_matches(result["pair"].left, X + 1)
    assert_matches(result["pair"].right, X + 1)
    assert_matches(result["through"][0], X)
    assert result["through"][1] is None
    assert_matches(result["number"], 2.5)
    assert_matches(result["constant"], [0, 1])


def test_functions_that_compute_nothing(compiled):
    assert compiled(lambda: None)() is None
    assert_matches(compiled(lambda x: x)(X), X)
    assert_matches(compiled(lambda: ops.tensor(X))(), X)


def test_arguments_of_any_layout_and_width(compiled):
    run = compiled(lambda x: x + 1)
    assert_matches(run(X.T[::-1]), X.T[::-1] + 1)
    assert_matches(run(np.broadcast_to(np.float32(1), (3, 2))), np.full((3, 2), 2.0))
    assert_matches(run(np.uint8([255])), np.int32([256]))
    assert_matches(run(run(1.0)), 3.0)


def test_nested_conditions(compiled):
    outer, inner, after = nn.Buffer(0.0), nn.Buffer(X[0]), nn.Buffer(0)

    def function(a, b):
        def action():
            step = outer + 1
            outer.assign(step)
            ops.when(b, lambda: inner.assign(inner + step))
            after.assign(after + 1)

        before = ops.copy(outer)
        ops.when(a, action)
        ops.when(b, lambda: None)
        return outer - before, inner

    run = compiled(function)
    calls = [
        (False, True, 0),
        (True, False, 0),
        (True, True, 2),
        (False, False, 2),
        (True, True, 5),
    ]
    for a, b, added in calls:
        change, seen = run(a, b)
        assert_matches(change, float(a))
        assert_matches(seen, X[0] + added)
    assert (outer.numpy(), after.numpy()) == (3, 3)


def test_condition_may_be_a_variable_that_its_action_changes(compiled):
    first, total = nn.Buffer(True), nn.Buffer(0.0)

    def once():
        first.assign(False)
        total.assign(total + 1)

    run = compiled(lambda: ops.when(first, once))
    run()
    run()
    assert total.numpy() == 1


def test_gradient_may_be_taken_under_a_condition(compiled):
    w = nn.Parameter(X[0])

    def descend():
        _, found = ops.value_and_grad(lambda: (w * w).sum(), {"w": w})
        optim.SGD(lr=0.25).step({"w": w}, found)

    run = compiled(lambda now: ops.when(now, descend))
    for now, share in [(True, 0.5), (False, 0.5), (True, 0.25)]:
        run(now)
        assert_matches(w.numpy(), X[0] * share)


def test_graph_is_traced_again_only_for_new_shapes_types_and_flags(backend):
    traces = []

    class Model(nn.Module):
        def forward(self, x):
            traces.append(x.shape)
            return x + 1 if self.training else x - 1

    model = Model()
    run = unitrain.compile(nn.Sequential(model), backend)
    for _ in range(2):
        model.train()
        for x in (X, X[0], np.arange(3)):
            assert_matches(run(x), x + 1)
        model.eval()
        assert_matches(run(X), X - 1)
    assert traces == [(2, 3), (3,), (3,), (2, 3)]


def test_variable_moves_between_modes_and_takes_values_from_the_host(backend):
    v = nn.Buffer(X)

    def grow():
        v.assign(v + 1)
        return v

    graph, eager = (unitrain.compile(grow, backend, mode) for mode in ("graph", "eager"))
    results = [run() for run in (graph, eager, graph, on_host(grow), eager, eager, graph)]
    v.set(-X)
    assert_matches(graph(), 1 - X)
    v.set(X * 3)
    assert_matches(eager(), X * 3 + 1)
    for count, result in enumerate(results, start=1):
        assert_matches(result, X + count)


def test_copy_of_a_model_has_its_own_state(compiled):
    model = nn.Linear(3, 2).init(0)
    start = model.state()
    grow = compiled(lambda: model.bias.assign(model.bias + 1))
    grow()
    twin = copy.deepcopy(model)
    grow()
    assert_matches(compiled(twin)(X), ref.linear(X, start["weight"], start["bias"] + 1))
    assert_matches(compiled(model)(X), ref.linear(X, start["weight"], start["bias"] + 2))


@pytest.mark.parametrize("shape", [(2, 1, 2, 3), (3, 19, 2, 1), (2, 3)], ids=str)
def test_statistics_move_once_in_each_training_call_and_are_unbiased(compiled, shape):
    """On the first shape, biased and unbiased variance differ by 9%."""
    norm, rng = nn.BatchNorm(shape[1], momentum=0.3).init(0), np.random.default_rng(0)
    plain = compiled(norm)
    differentiated = compiled(
        lambda x: ops.value_and_grad(lambda: norm(x).sum(), norm.parameters())
    )
    ignored = compiled(lambda x: norm(x) is None)
    mean, variance, others = np.zeros(shape[1]), np.ones(shape[1]), (0, *range(2, len(shape)))
    for training in (True, False, True):
        norm.train(training)
        for run in (differentiated, ignored, plain):
            x = rng.normal(1, 2, shape)
            result = run(x)
            if training:
                mean = 0.7 * mean + 0.3 * x.mean(others)
                variance = 0.7 * variance + 0.3 * x.var(others, ddof=1)
            assert_matches(norm.running_mean.numpy(), mean)
            assert_matches(norm.running_var.numpy(), variance)
        norm_of = ref.batch_norm_train if training else ref.batch_norm
        assert_matches(result, norm_of(x, 1, 0, mean, variance))


def test_frozen_batch_norm_keeps_its_statistics(compiled):
    norm = nn.BatchNorm(3).init(0)
    norm.weight.trainable = norm.bias.trainable = False
    assert_matches(compiled(norm)(X), ref.batch_norm(X, 1, 0, 0, 1))
    assert_matches(norm.running_mean.numpy(), np.zeros(3))


def test_gradient_through_statistics_that_a_later_call_moves(compiled):
    norm = nn.BatchNorm(3).init(0)

    def loss(x):
        fixed = norm.eval()(x).sum()
        norm.train()(x)
        return fixed

    _, found = compiled(lambda x: ops.value_and_grad(lambda: loss(x), {"x": x}))(X)
    assert_matches(found["x"], np.full((2, 3), (1 + 1e-5) ** -0.5))
    assert_matches(norm.running_mean.numpy(), 0.1 * X.mean(0))
