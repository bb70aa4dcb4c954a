"""Schedules against their formulas, over 5 epochs of 4 steps."""

import numpy as np
import pytest

from unitrain import optim
from unitrain.errors import ConfigError


def half_cosine(start, end, progress):
    return start + (end - start) * np.sin(np.pi / 2 * progress) ** 2


SCHEDULES = [
    (optim.Constant(), [1] * 20),
    (optim.Constant(warmup_epochs=0.75), [1 / 3, 2 / 3] + [1] * 18),
    (optim.Plateau(warmup_epochs=0.75), [1 / 3, 2 / 3] + [1] * 18),
    (optim.Constant(warmup_epochs=10), np.arange(1, 21) / 40),
    (optim.Step(milestones=(1, 3), gamma=0.5), [1] * 4 + [0.5] * 8 + [0.25] * 8),
    (optim.Step(milestones=(2,), warmup_epochs=1), [0.25, 0.5, 0.75] + [1] * 5 + [0.1] * 12),
    (optim.Linear(warmup_epochs=0.5, final=0.1), [0.5, 1, *np.linspace(1, 0.1, 19)[:-1]]),
    (optim.Cosine(), half_cosine(1, 0, np.arange(20) / 20)),
    (
        optim.Cosine(warmup_epochs=0.5, final=0.1),
        [0.5, 1, *half_cosine(1, 0.1, np.arange(18) / 18)],
    ),
    (
        optim.OneCycle(peak=5 / 19, initial=0.1, final=0.01),
        [*half_cosine(0.1, 1, np.arange(5) / 5), *half_cosine(1, 0.01, np.arange(15) / 14)],
    ),
]


@pytest.mark.parametrize(("schedule", "expected"), SCHEDULES, ids=[str(s) for s, _ in SCHEDULES])
def test_schedule_follows_its_formula(schedule, expected):
    np.testing.assert_allclose([schedule(step, 4, 20) for step in range(20)], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        (optim.Cosine, "warmup_epochs", -1),
        (optim.Cosine, "final", 2),
        (optim.Step, "milestones", (0,)),
        (optim.Step, "gamma", 0),
        (optim.OneCycle, "peak", 1),
    ],
)
def test_setting_out_of_range_is_refused_by_its_key(kind, key, value):
    with pytest.raises(ConfigError, match=f"schedule.{key} is"):
        kind(**{key: value})
