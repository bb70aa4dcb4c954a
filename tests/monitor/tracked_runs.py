"""A user's script with both trackers. It writes what MLflow's store then has to mlflow.json."""

import contextlib
import json
import shutil
from pathlib import Path

from tests.toys import AfterStep, blobs, linear_model, trainer_for
from unitrain import CheckpointConfig, TrainConfig
from unitrain.monitor import MonitorConfig

STORE = "sqlite:///store.db"
DATA = {"password": "hunter2", "url": "https://me:hunter2@data.invalid/x?sig=hunter2", "a*": 1}


def fit(epochs, fail_at=None, out="run", sinks=("mlflow", "wandb")):
    monitor = MonitorConfig(sinks=sinks, project="toys", mlflow_uri=STORE, report=False)
    settings = {"train": TrainConfig(log_every=1), "checkpoint": CheckpointConfig(every=2)}
    fault = AfterStep(lambda run: 1 / (run.progress.step != fail_at))
    trainer = trainer_for(
        "paddle", out, linear_model(), monitor=monitor, callbacks=[fault], **settings
    )
    with contextlib.suppress(ZeroDivisionError):
        trainer.fit(blobs(16), blobs(4), batch_size=4, epochs=epochs, config={"data": DATA})


def in_the_store():
    import mlflow

    client = mlflow.MlflowClient(STORE)
    return [
        {
            **run.data.to_dictionary(),
            "status": run.info.status,
            "name": run.info.run_name,
            "history": {
                key: sorted(
                    (x.step, x.value) for x in client.get_metric_history(run.info.run_id, key)
                )
                for key in run.data.metrics
            },
        }
        for run in client.search_runs([client.get_experiment_by_name("toys").experiment_id])
    ]


if __name__ == "__main__":
    fit(1, fail_at=3)
    found = [in_the_store()]
    fit(1)
    fit(2)
    found.append(in_the_store())
    shutil.copytree("run", "moved")
    Path("moved/tracking.json").write_text(json.dumps({"mlflow": "0" * 32}))
    fit(3, out="moved", sinks=("mlflow",))
    Path("mlflow.json").write_text(json.dumps([*found, in_the_store()]))
