"""MLflow and W&B, on their real local stores. They run with no network and no telemetry."""

import json
import os
import struct
import subprocess
import sys

import pytest

from tests.conftest import LOCAL_ONLY
from tests.monitor import tracked_runs
from tests.network import isolated
from tests.toys import blobs, linear_model, python_path_with_tests, records, summary_of, trainer_for
from unitrain.errors import ConfigError
from unitrain.monitor import MonitorConfig
from unitrain.monitor.events import stream

pytestmark = pytest.mark.only_on("paddle")


@pytest.fixture(scope="module")
def tracked(backend_name, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracked")
    own = {"PYTHONPATH": python_path_with_tests(), "WANDB_API_KEY": "hunter2".ljust(40, "0")}
    own |= {f"WANDB_{kind}_DIR": str(folder / "home") for kind in ("CACHE", "CONFIG", "DATA")}
    inherited = {k: x for k, x in os.environ.items() if not k.startswith(("MLFLOW_", "WANDB_"))}
    command = isolated([sys.executable, "-m", tracked_runs.__name__, "data.token=hunter2"])
    environment = inherited | LOCAL_ONLY | own
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "goes on without" not in done.stderr, done.stderr
    assert "so a new one begins" in done.stderr
    return folder


def curves(run):
    return {
        "train/loss": [[line["step"], line["loss"]] for line in records(run, "loss")],
        "val/top1": [[line["step"], line["val"]["top1"]] for line in records(run, "val")],
    }


@pytest.mark.slow
def test_mlflow_has_one_run_through_a_failure_and_an_extension(tracked):
    (failed,), (run,), later = json.loads((tracked / "mlflow.json").read_text())
    assert (failed["status"], run["status"], run["name"]) == ("FAILED", "FINISHED", "run")
    for tag, points in curves(tracked / "run").items():
        assert run["history"][tag] == points
    assert (run["params"]["train.epochs"], run["tags"]["now.train.epochs"]) == ("1", "2")
    assert run["params"]["data.url"] == "https://***@data.invalid/x?***"
    summary = summary_of(tracked / "run")
    assert run["metrics"]["best/loss"] == summary["val"]["loss"]
    assert summary in [json.loads(x.read_text()) for x in tracked.glob("mlruns/**/summary.json")]
    assert sorted(each["name"] for each in later) == ["moved", "run"]


def wandb_records(file):
    """The file is a LevelDB log: blocks of 32 KiB, with a header of 7 bytes before each part."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, parts = file.read_bytes(), 7, b""
    while place + 7 <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, place)
        parts += content[place + 7 : (place := place + 7 + length)]
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""
        place += left if (left := -place % 2**15) < 7 else 0


def values(items):
    return {x.key or ".".join(x.nested_key): json.loads(x.value_json) for x in items}


@pytest.mark.slow
def test_wandb_has_one_run_through_a_failure_and_an_extension(tracked, monkeypatch):
    for key, value in LOCAL_ONLY.items():
        monkeypatch.setenv(key, value)
    files = sorted(tracked.glob("wandb/offline-run-*/*.wandb"))
    found = [record for file in files for record in wandb_records(file)]

    def of(kind):
        return [getattr(record, kind) for record in found if record.HasField(kind)]

    run_id = json.loads((tracked / "run/tracking.json").read_text())["wandb"]
    assert {(run.run_id, run.project, run.display_name) for run in of("run")} == {
        (run_id, "toys", "run")
    }
    assert [end.exit_code for end in of("exit")] == [1, 0, 0]
    rows = [values(row.item) for row in of("history")]
    for tag, points in curves(tracked / "run").items():
        assert {row["step"]: row[tag] for row in rows if tag in row} == dict(points)
    config, summary = (
        values(x for each in of(kind) for x in each.update) for kind in ("config", "summary")
    )
    assert (config["train.epochs"], config["data.password"]) == (2, "***")
    assert (summary["steps"], summary["best/loss"]) == (
        8,
        summary_of(tracked / "run")["val"]["loss"],
    )


@pytest.mark.slow
def test_no_secret_reaches_a_tracker(tracked):
    files = [x for x in tracked.rglob("*") if x.is_file() and x.name != "config.yaml"]
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []


@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_a_missing_tracker_is_refused_and_a_broken_one_ends_no_run(
    backend, tmp_path, monkeypatch, caplog, name
):
    settings = {"monitor": MonitorConfig(sinks=(name,), report=False)}
    monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(stream, "is_installed", lambda _: False)
    with pytest.raises(ConfigError, match=rf"unitrain\[{name}\]"):
        trainer_for(backend, tmp_path, **settings)
    monkeypatch.setattr(stream, "is_installed", lambda _: True)
    trainer = trainer_for(backend, tmp_path, linear_model(), **settings)
    assert trainer.fit(blobs(8), batch_size=4, epochs=1)["finished"]
    assert caplog.text.count(f"goes on without events for {name}") == 1


def test_an_address_with_a_login_is_refused_without_being_shown():
    for uri in ("mysql://me:hunter2@db/x", "https://hunter2@host", "https://host?token=hunter2"):
        with pytest.raises(ConfigError, match="MLFLOW_TRACKING_URI") as refusal:
            MonitorConfig(mlflow_uri=uri)
        assert "hunter2" not in str(refusal.value)
