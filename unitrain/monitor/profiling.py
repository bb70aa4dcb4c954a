"""`train.profile=true`: a few steps under the framework's own profiler."""

import contextlib
import logging

from unitrain.engine.callbacks import Callback, RunState
from unitrain.monitor.faults import warn_on_error

log = logging.getLogger(__name__)

# The first steps compile and fill caches.
WARM_STEPS, PROFILED_STEPS = 3, 5

_LOSS = "The run goes on without a profile"


class Profile(Callback):
    def on_start(self, run: RunState) -> None:
        last = min(run.total_steps, run.trainer.config.stop_after or run.total_steps)
        left = last - run.progress.step
        self._after = run.progress.step + max(0, min(WARM_STEPS, left - 1))
        self._recording: contextlib.ExitStack | None = None
        self._folder = run.folder / "profile" / f"step-{self._after + 1:08d}"
        if left > 0:
            self.on_step(run)

    def on_step(self, run: RunState) -> None:
        if run.progress.step == self._after:
            with warn_on_error(_LOSS), contextlib.ExitStack() as stack:
                stack.enter_context(run.trainer.backend.profile(self._folder))
                self._recording = stack.pop_all()
        elif run.progress.step == self._after + PROFILED_STEPS:
            self.on_end(run)

    def on_finish(self, run: RunState, summary: object) -> None:
        self.on_end(run)

    def on_end(self, run: RunState) -> None:
        recording, self._recording = self._recording, None
        if recording is not None:
            with warn_on_error(_LOSS):
                recording.close()
                steps = f"{self._after + 1} to {run.progress.step}"
                log.info("The profile of steps %s is in %s.", steps, self._folder)
