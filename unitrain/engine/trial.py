"""Trying a user's metrics before training, so that a fault in them costs no epoch."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

from unitrain.engine.evaluation import Batches, Evaluator, Totals
from unitrain.engine.learning_rate import watched_value
from unitrain.optim import Plateau, Schedule
from unitrain.tasks import Task
from unitrain.tasks.predictions import plain

_TRIED_BATCHES = 8


def try_validation(
    evaluator: Evaluator, task: Task, schedule: Schedule, batches: Callable[[], Batches]
) -> None:
    """Shipped metrics are not tried, unless a schedule names one."""
    tried: list[Totals] = []

    def first_tallies() -> dict[str, Any]:
        if not tried:
            tried.append(evaluator.tally(itertools.islice(batches(), _TRIED_BATCHES)))
        return tried[0].tallies

    def measure(totals: Totals) -> dict[str, Any]:
        val: dict[str, Any] = plain(totals.metrics(task))
        task.score(val)
        return val

    task.check_tallies(first_tallies)
    if _has_own_tally(task) or (isinstance(schedule, Plateau) and schedule.metric != "loss"):
        first_tallies()
    if not tried or not tried[0].samples:
        return
    # An untrained model may well make a metric divide by zero.
    with contextlib.suppress(ArithmeticError):
        val = None
        # The first batches may lack what a metric needs, such as a second class.
        with contextlib.suppress(Exception):
            val = measure(tried[0])
        val = val or measure(evaluator.tally(batches()))
        if isinstance(schedule, Plateau):
            watched_value(schedule, val)


def _has_own_tally(task: Task) -> bool:
    hooks = type(task).tally, type(task).tally_on_device
    return not all(hook.__module__.startswith("unitrain.") for hook in hooks)
