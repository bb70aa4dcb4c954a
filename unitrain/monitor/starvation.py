"""A warning when the loader cannot keep the device busy."""

import logging

from unitrain.engine.callbacks import Callback, RunState

log = logging.getLogger(__name__)

STARVED_SHARE = 0.3
# Enough that a slow start or one slow file says nothing.
LEAST_STEPS, LEAST_SECONDS = 10, 5.0


def is_starved(run: RunState) -> bool:
    enough = run.timed_steps >= LEAST_STEPS and run.loading_seconds >= LEAST_SECONDS
    return enough and run.loading_seconds >= STARVED_SHARE * run.step_seconds


class StarvationWarning(Callback):
    def on_start(self, run: RunState) -> None:
        self._warned = False

    def on_step(self, run: RunState) -> None:
        if not self._warned and is_starved(run):
            self._warned = True
            log.warning(
                f"The loader starves the device: {run.loading_seconds / run.step_seconds:.0%} of "
                f"each step is spent waiting for data ({run.loading_seconds / run.timed_steps:.3f} "
                "s). Raise data.workers, or store the data smaller or on a faster disk."
            )
