"""Dropout and uniform draws, from the host and from the device."""

import importlib

import numpy as np

from tests.conformance.case import assert_matches
from unitrain import nn, ops
from unitrain.graph.rng import Draws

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
            kept = Draws(7, step).uniform(ONES.shape, key) >= 0.25
            assert_matches(actual, kept / 0.75)
            masks.add(kept.tobytes())
    assert len(masks) == 6


def test_a_part_of_the_batch_gets_its_own_rows_of_the_mask(compiled):
    run = compiled(lambda x: ops.dropout(x, 0.5))
    run.draws = Draws(seed=3, step=9)
    whole = run(ONES).numpy()
    run.draws = Draws(seed=3, step=9, first_row=4)
    np.testing.assert_array_equal(run(ONES[4:]), whole[4:])
    assert not np.array_equal(whole[4:], whole[:2])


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
