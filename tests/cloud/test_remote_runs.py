"""Training into a store. Nothing here depends on the backend, so the quicker one is used."""

import json
import shutil
import threading
import time
from pathlib import Path

import pytest
import yaml

from tests.cloud import seaweed
from unitrain.cloud import s3
from unitrain.cloud.credentials import Credentials
from unitrain.cloud.hooks import After
from unitrain.cloud.store import UnreachableError
from unitrain.engine.checkpoint import Checkpoint
from unitrain.errors import ConfigError
from unitrain.train import Callback

pytestmark = pytest.mark.parametrize("backend_name", ["paddle"])

ACTIONS = {}


class Act(Callback):
    def on_step(self, run):
        ACTIONS.pop(run.progress.step, lambda: None)()


def stamp(run, text, times=1):
    with (run.folder / "hooks.txt").open("a") as file:
        print(text * times, run.progress.step, file=file)


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def train(cli, store, photos, backend_name):
    """Eight steps, with a checkpoint after each."""
    ACTIONS.clear()
    store.put_folder("data", photos)
    words = f"backend={backend_name} data=folder data.root={store / 'data'} out={store / 'run'}"
    words += " data.batch_size=8 train.epochs=2 train.log_every=1 checkpoint.every=1"
    words += f" callbacks.act._target_={__name__}.Act"
    return lambda *more, code=0: cli(*words.split(), *more, code=code)


def stored_steps(store):
    names = store.names("run/checkpoints")
    return [int(name[5:13]) for name in names if name.endswith(".safetensors")]


def logged_steps(store):
    records = map(json.loads, store.get("run/metrics.jsonl").splitlines())
    return [record["step"] for record in records if "loss" in record]


def local_copy():
    (folder,) = Path("cache/stores").glob("*/runs/obs/*/*/run")
    return folder


def test_another_machine_evaluates_exports_and_resumes_the_run(cli, store, train, backend_name):
    hooks = {
        "first": {"_target_": "unitrain.cloud.hooks.Before", "text": "a", "times": 2},
        "last": {"_target_": "unitrain.cloud.hooks.After", "text": "z"},
    }
    hook_words = [
        f"--callbacks.{name}.{key}={value}"
        for name, hook in hooks.items()
        for key, value in {**hook, "function": f"{__name__}.stamp"}.items()
    ]
    said = train("train.stop_after=6", *hook_words)
    files = {str(f.relative_to(local_copy())): f for f in local_copy().rglob("*") if f.is_file()}
    files.pop(".lock", None)
    stored = {name: store.get(f"run/{name}") for name in store.names("run")}
    assert stored == {name: file.read_bytes() for name, file in files.items()}
    assert stored["hooks.txt"] == b"aa 0\nz 6\n"
    assert yaml.safe_load(stored["config.yaml"])["data"]["root"] == store / "data"
    for secret in seaweed.WRITER:
        assert not any(secret.encode() in content for content in stored.values())
        assert secret not in said.out + said.err

    shutil.rmtree("cache")
    run = f"run={store / 'run'}", f"backend={backend_name}"
    cli("eval", *run, f"output={store / 'scores/val.json'}")
    expected = json.loads(stored["summary.json"])["val"]
    assert json.loads(store.get("scores/val.json"))["loss"] == pytest.approx(expected["loss"])
    cli("export", *run, "export.format=onnx")
    assert "model.onnx" in store.names("run")
    assert "Uploaded" not in cli("eval", f"artifact={store / 'run/model.onnx'}").err

    shutil.rmtree("cache")
    before = {name: store.get(f"run/{name}") for name in store.names("run")}
    assert "other settings" in train("seed=1", code=2).err
    assert {name: store.get(f"run/{name}") for name in store.names("run")} == before
    assert "Resuming after step 6" in train().out
    assert logged_steps(store) == list(range(1, 9))
    assert 5 not in stored_steps(store)


def test_the_store_has_a_run_to_resume_after_every_request(store, train, monkeypatch):
    checked, faults = [], []

    def check():
        if steps := stored_steps(store):
            Path("newest").write_bytes(
                store.get(f"run/checkpoints/step-{steps[-1]:08d}.safetensors")
            )
            progress = Checkpoint.load(Path("newest")).progress
            whole = len(store.get("run/metrics.jsonl").splitlines()) >= progress.log_lines
            checked.append(whole and progress.best_step in (None, *steps))
        else:
            faults.extend(checked)

    for name in ("upload", "delete"):
        request = getattr(s3.S3Store, name)
        monkeypatch.setattr(s3.S3Store, name, lambda *a, request=request: (request(*a), check()))
    ACTIONS[3] = lambda: until(lambda: checked)
    train("checkpoint.keep=1")
    assert len(checked) > 3
    assert all(checked)
    assert not faults


def test_a_store_that_goes_away_for_a_while_loses_nothing(store, train, caplog):
    ACTIONS[2] = lambda: setattr(store.relay, "away", True)
    ACTIONS[6] = lambda: (
        until(lambda: "Training goes on" in caplog.text),
        setattr(store.relay, "away", False),
    )
    train()
    assert logged_steps(store) == list(range(1, 9))
    assert stored_steps(store)[-2:] == [7, 8]


def test_a_failed_upload_fails_the_run_and_the_same_command_mends_it(store, train):
    ACTIONS[3] = lambda: (
        until(lambda: 2 in stored_steps(store)),
        setattr(store.relay, "away", True),
    )
    assert "are kept in" in train("storage.patience=0", code=1).err
    assert (local_copy() / "checkpoints/step-00000008.safetensors").exists()
    assert stored_steps(store)[-1] == 2
    store.relay.away = False
    assert "Resuming after step 8" in train().out
    assert logged_steps(store) == list(range(1, 9))
    assert stored_steps(store)[-1] == 8


def test_an_upload_whose_answer_is_lost_is_not_taken_for_another_machines(
    store, train, monkeypatch
):
    upload = s3.S3Store.upload

    def unanswered(self, file, address):
        result = upload(self, file, address)
        if str(address).endswith(".safetensors"):
            store.relay.away = True
            raise UnreachableError("The answer was lost.", "Try again.")
        return result

    with monkeypatch.context() as patch:
        patch.setattr(s3.S3Store, "upload", unanswered)
        ACTIONS[3] = lambda: until(lambda: store.relay.away)
        train("storage.patience=0", code=1)
    store.relay.away = False
    assert "Resuming after step 8" in train().out
    assert stored_steps(store)[-1] == 8


def test_a_store_that_starts_to_refuse_uploads_stops_the_run(store, train, monkeypatch):
    """The server refuses PUT from a key that may only read, and still answers its HEAD."""
    upload = s3.S3Store.upload

    def as_reader(self, file, address):
        keys = Credentials("KEY", *seaweed.READER, None)
        upload(s3.S3Store(self.config, "obs", store.endpoint, None, keys), file, address)

    ACTIONS[1] = lambda: monkeypatch.setattr(s3.S3Store, "upload", as_reader)
    ACTIONS[3] = lambda: until(
        lambda: not any("_keep_sending" in t.name for t in threading.enumerate())
    )
    result = train("storage.upload_every=0.05", code=1)
    assert "AccessDenied" in result.err
    assert "Stopped after step 3" in result.out
    assert (local_copy() / "checkpoints/step-00000003.safetensors").exists()


def test_a_run_that_was_deleted_from_the_store_does_not_come_back_from_the_cache(store, train):
    train("train.stop_after=2")
    for name in store.names("run"):
        store.delete(f"run/{name}")
    assert "Resuming" not in train("train.stop_after=1", "seed=1").out
    assert stored_steps(store) == [1]


def test_a_folder_that_is_no_run_is_not_overwritten(store, train):
    store.put("run/config.yaml", b"mine")
    assert "is no run folder" in train(code=2).err
    assert (store.names("run"), store.get("run/config.yaml")) == (["config.yaml"], b"mine")


def test_a_hook_with_a_wrong_argument_is_refused_at_once(backend_name):
    with pytest.raises(ConfigError, match="txet"):
        After(stamp, txet="a")
    with pytest.raises(ConfigError, match="text"):
        After(stamp)
