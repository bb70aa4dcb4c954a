"""The sink for MLflow. It uses the client alone, so a script's own active run is left as it is."""

import logging
import os
import re
import time
from collections.abc import Mapping
from typing import Any

from unitrain.monitor.events import tracker
from unitrain.monitor.events.sink import RunInfo

log = logging.getLogger(__name__)

_LONGEST_KEY, _LONGEST_VALUE = 240, 6000


class MlflowSink(tracker.Tracker):
    def __init__(self, info: RunInfo) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        self._client = client = MlflowClient(info.config.mlflow_uri)
        if not (run := self._earlier_run(tracker.stored_id(info, "mlflow"))):
            run = client.create_run(self._experiment(info), run_name=tracker.run_name(info))
            tracker.store_id(info, "mlflow", run.info.run_id)
        self._id, self._step = run.info.run_id, info.resumed_at
        client.update_run(self._id, "RUNNING")
        # MLflow cannot drop the points that a kill left after the checkpoint, so they stand.
        self._logged_up_to = {
            key: max(point.step for point in client.get_metric_history(self._id, key))
            for key in run.data.metrics
        }
        settings = tracker.public_settings(info).items()
        now, first = {_key(k): str(x)[:_LONGEST_VALUE] for k, x in settings}, run.data.params
        # Nor can it change a parameter, as an extended run or another backend would.
        changed = [k for k, x in now.items() if first.get(k, x) != x or f"now.{k}" in run.data.tags]
        client.log_batch(
            self._id,
            params=[Param(key, value) for key, value in now.items() if key not in first],
            tags=[RunTag(f"now.{key}", now[key]) for key in changed],
        )

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        self._step, milliseconds = step, int(1000 * time.time())
        points = [Metric(_key(tag), x, milliseconds, step) for tag, x in scalars.items()]
        if new := [x for x in points if step > self._logged_up_to.get(x.key, -1)]:
            self._client.log_batch(self._id, metrics=new)

    def conclude(self, best: Mapping[str, float]) -> None:
        self.write_scalars(self._step, {f"best/{name}": x for name, x in best.items()})

    def close(self, summary: Mapping[str, Any] | None) -> None:
        status = "FAILED" if summary is None else "FINISHED" if summary["finished"] else "KILLED"
        self._client.set_terminated(self._id, status)
        if summary is not None:
            self._client.log_dict(self._id, dict(summary), "summary.json")

    def _earlier_run(self, run_id: str | None) -> Any:
        from mlflow.exceptions import MlflowException

        if run_id is None:
            return None
        try:
            if (run := self._client.get_run(run_id)).info.lifecycle_stage == "active":
                return run
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        log.warning("MLflow's store does not have the run %s, so a new one begins.", run_id)
        return None

    def _experiment(self, info: RunInfo) -> str:
        name = info.config.project or os.getenv("MLFLOW_EXPERIMENT_NAME") or tracker.DEFAULT_PROJECT
        found = self._client.get_experiment_by_name(name)
        return str(found.experiment_id if found else self._client.create_experiment(name))


def _key(name: str) -> str:
    """MLflow refuses other characters, such as those of a pattern in `optimizer.lr_scales`."""
    return re.sub(r"[^/\w.\- ]", "_", name)[:_LONGEST_KEY]
