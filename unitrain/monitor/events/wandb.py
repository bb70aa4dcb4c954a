"""The sink for Weights & Biases. Login, team and offline mode are left to its own settings."""

import os
import uuid
from collections.abc import Mapping
from typing import Any

from unitrain.monitor.events import tracker
from unitrain.monitor.events.sink import RunInfo


class WandbSink(tracker.Tracker):
    def __init__(self, info: RunInfo) -> None:
        import wandb

        run_id = tracker.stored_id(info, "wandb") or uuid.uuid4().hex[:12]
        tracker.store_id(info, "wandb", run_id)
        self._run = wandb.init(
            id=run_id,
            resume="allow",
            reinit="create_new",
            project=info.config.project or os.getenv("WANDB_PROJECT") or tracker.DEFAULT_PROJECT,
            name=tracker.run_name(info),
            # The command line and the console may hold secrets.
            settings=wandb.Settings(console="off", x_disable_meta=True),
        )
        self._run.config.update(tracker.public_settings(info), allow_val_change=True)
        # W&B's own step may never go back, and a run that resumes after a kill does.
        self._run.define_metric("*", step_metric="step")

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        self._run.log({**scalars, "step": step})

    def conclude(self, best: Mapping[str, float]) -> None:
        self._run.summary.update({f"best/{name}": x for name, x in best.items()})

    def close(self, summary: Mapping[str, Any] | None) -> None:
        if summary is not None:
            self._run.summary.update(
                {k: x for k, x in summary.items() if isinstance(x, int | float | str)}
            )
        self._run.finish(exit_code=int(summary is None))
