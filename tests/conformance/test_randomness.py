"""Dropout and uniform draws, from the host and from the device."""

import importlib

import numpy as np
import scipy.stats

from tests.conformance.case import assert_matches
from unitrain import nn, ops
from unitrain.graph.executor import on_host
from unitrain.graph.rng import RngKey
from unitrain.graph.tracer import Tracer
from unitrain.ops.spec import Spec

ONES = np.ones((6, 50))


class TwoPlaces(nn.Module):
    def __init__(self):
        self.first = nn.Dropout(0.25)
        self.second = nn.Dropout(0.25)

    def forward(self, x):
        return [self.first(x), self.first(x), self.second(x)]


def test_masks_depend_only_on_seed_step_module_and_call(compiled):
    run, masks = compiled(TwoPlaces(), seed=7), set()
    for step in range(2):
        for actual, key in zip(run(ONES), [("first", 1), ("first", 2), ("second", 1)], strict=True):
            kept = RngKey(7, step).uniform(ONES.shape, key) >= 0.25
            assert_matches(actual, kept / 0.75)
            masks.add(kept.tobytes())
    assert len(masks) == 6


def test_a_part_of_the_batch_gets_its_own_rows_of_the_mask(compiled):
    run = compiled(lambda x: ops.dropout(x, 0.5))
    run.draws = RngKey(seed=3, step=9)
    whole = run(ONES).numpy()
    run.draws = RngKey(seed=3, step=9, first_row=4)
    np.testing.assert_array_equal(run(ONES[4:]), whole[4:])
    assert not np.array_equal(whole[4:], whole[:2])


def hashed(keys, rows):
    """The definition of the graph's generator, in integers."""
    a, b, r = (np.int64(keys[:, n, :rows, None] * 2.0**bits) for n, bits in enumerate([11, 11, 22]))
    x, y, s = (np.int64(keys[:, n, None, rows:] * 2.0**bits) for n, bits in enumerate([11, 11, 22]))
    return (((a * x + b * y) * 2**11 + r + s) % 2**22) / 2**22


def test_large_draws_are_made_in_the_graph_with_the_defined_bits(compiled):
    run = compiled(lambda x: ops.uniform((len(x), 3, 50, 60)), seed=5)
    whole = run(ONES).numpy()
    expected = hashed(RngKey(5).uniform((6, 3, 90 + 100), ("", 1)), 90)
    np.testing.assert_array_equal(whole, expected.reshape(whole.shape))
    run.draws = RngKey(5, first_row=4)
    np.testing.assert_array_equal(run(ONES[4:]), whole[4:])
    run.draws = RngKey(5, host_only=True)
    np.testing.assert_array_equal(run(ONES), RngKey(5).uniform(whole.shape, ("", 1)))


def test_the_host_sends_only_keys_for_a_large_mask():
    specs = {"x": Spec((4, 12, 1024, 1024), "float32")}
    graph = Tracer(rng=RngKey()).trace(lambda x: {"y": ops.dropout(x, 0.1)}, specs)
    sent = [value.spec.shape for name, value in graph.inputs.items() if name != "x"]
    assert sent == [(4, 3, 3072 + 4096)]


def test_masks_from_the_graph_have_no_pattern():
    run = on_host(lambda: ops.uniform((2, 512, 512)))
    run.draws = RngKey()
    signs = np.where(run().numpy() < 0.5, 1.0, -1.0)
    for mask in (signs[0], signs[0].T):
        # Independent signs give correlations and sums with a standard deviation of 1.
        correlations = (mask @ mask.T / 512**0.5)[np.triu_indices(512, 1)]
        assert abs(correlations.std() - 1) < 0.02
        assert np.sort(abs(correlations))[-100] < 4
        assert abs((mask.sum(1) / 512**0.5).std() - 1) < 0.15
    assert abs((signs[0] * signs[1]).mean() * 512) < 4


def test_draws_are_uniform_and_fresh_from_either_source(compiled):
    for deterministic in (True, False):
        run = compiled(
            lambda: [ops.uniform((100, 200)), ops.uniform((100, 200)), ops.uniform(())],
            deterministic=deterministic,
        )
        first, second = run(), run()
        draws = [x.numpy() for x in (*first[:2], *second[:2])]
        assert len({x.tobytes() for x in draws}) == 4
        assert first[2].numpy().shape == ()
        for x in draws:
            assert 0 <= x.min() < x.max() < 1
            # Each quarter holds 5000, with a standard deviation of 61.
            np.testing.assert_allclose(np.histogram(x, 4, (0, 1))[0], 5000, atol=450)


def test_two_places_draw_apart_after_the_framework_is_seeded(backend_name, compiled):
    importlib.import_module(f"unitrain_{backend_name}.bridge").bridge.seed(3)
    run = compiled(lambda: [ops.uniform((50,)), ops.uniform((50,))], deterministic=False)
    assert len({x.numpy().tobytes() for x in (*run(), *run())}) == 4


def test_gradient_passes_through_the_mask_that_was_applied(compiled):
    def function(x):
        def loss():
            y = ops.dropout(x, 0.5)
            return y.sum(), y

        return ops.value_and_grad(loss, {"x": x})

    for deterministic in (True, False):
        (_, y), found = compiled(function, deterministic=deterministic)(ONES)
        assert set(np.unique(y)) == {0, 2}
        np.testing.assert_array_equal(found["x"], y)


def draws(x):
    normal = ops.randn(x.size(0), 500) + 0 * ops.randn_like(x)
    return normal, ops.bernoulli(ops.rand(x.shape) * 0 + 0.2), ops.rand_like(x)


def test_other_distributions_are_right_and_the_same_as_on_numpy(compiled):
    x, on_numpy = np.ones((40, 500)), on_host(draws)
    run = compiled(draws)
    run.draws = on_numpy.draws = RngKey(seed=5)
    normal, coins, even = (y.numpy() for y in run(x))
    for actual, expected in zip((normal, coins, even), on_numpy(x), strict=True):
        np.testing.assert_allclose(actual, expected.numpy(), atol=1e-4)
    assert scipy.stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert abs(coins.mean() - 0.2) < 0.01


def test_dropout2d_drops_whole_channels():
    run = on_host(nn.Dropout2d(0.5))
    run.draws = RngKey()
    y = run(np.ones((8, 16, 2, 3))).numpy()
    assert (y == y[:, :, :1, :1]).all()
    assert set(y.ravel()) == {0, 2}
