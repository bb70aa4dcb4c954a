import functools
import os
import resource
import signal

import pytest

from tests.toys import (
    AfterStep,
    assert_same_run,
    blobs,
    folder_content,
    linear_model,
    records,
    saved_steps,
    scripted,
    trainer_for,
)
from unitrain import CheckpointConfig, TrainConfig, optim
from unitrain.engine.checkpoint import Checkpoints
from unitrain.errors import CheckpointError, DataError
from unitrain.train import Interrupted

pytestmark = pytest.mark.slow_on("mindspore")

TRAIN, VAL = blobs(20), blobs(7, seed=1)


def train(backend, out, stop_after=None, data=(TRAIN, VAL), fit=None, **settings):
    settings = {
        "schedule": optim.Cosine(warmup_epochs=0.5),
        "train": TrainConfig(log_every=1, ema=0.9, stop_after=stop_after),
        **settings,
    }
    trainer = trainer_for(backend, out, **settings)
    return trainer.fit(*data, **{"epochs": 3, "batch_size": 4, **(fit or {})})


@pytest.fixture(scope="module")
def unbroken(backend, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    train(backend, out)
    return out


@pytest.mark.slow_on("paddle", mode="eager")
def test_a_stopped_run_ends_exactly_as_an_unbroken_one(backend, mode, tmp_path):
    train(backend, tmp_path / "whole", mode=mode)
    for stop in (3, 5, None, None):
        summary = train(backend, tmp_path / "parts", stop, mode=mode)
        assert summary["steps"] == (stop or 15)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.only_on("paddle")
def test_the_best_checkpoint_outlives_a_restart(backend, tmp_path):
    task = scripted([0.9, 0.5, 0.6])
    for stop in (10, None):
        summary = train(backend, tmp_path, stop, task=task)
    assert [line["val"]["top1"] for line in records(tmp_path, "val")] == [0.9, 0.5, 0.6]
    assert (summary["best_step"], summary["val"]["top1"]) == (5, 0.9)
    assert Checkpoints(tmp_path).load("best").progress.step == 5


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"optimizer": optim.AdamW(lr=0.02)}, "optimizer.lr: 0.01 there, 0.02 now"),
        ({"schedule": optim.Constant()}, "schedule.name"),
        ({"seed": 1}, "seed: 0 there, 1 now"),
        ({"model": linear_model()}, "model.structure"),
        ({"fit": {"epochs": 2}}, "train.epochs"),
        ({"fit": {"batch_size": 5}}, "data.batch_size"),
        ({"data": (blobs(20, seed=2), VAL)}, "data.first batch"),
    ],
)
@pytest.mark.only_on("paddle")
def test_another_recipe_is_refused_and_nothing_is_overwritten(backend, unbroken, change, key):
    before = folder_content(unbroken)
    with pytest.raises(CheckpointError, match=key):
        train(backend, unbroken, **change)
    assert folder_content(unbroken) == before


@pytest.mark.only_on("paddle")
def test_a_schedule_function_is_known_by_its_values(backend, tmp_path):
    train(backend, tmp_path, 2, schedule=lambda step, *_: 1.0)
    with pytest.raises(CheckpointError, match=r"schedule\.values"):
        train(backend, tmp_path, schedule=lambda step, *_: 1.0 if step < 9 else 0.1)


@pytest.mark.only_on("paddle")
def test_a_folder_with_someone_elses_files_is_refused(backend, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(CheckpointError, match="no run folder"):
        train(backend, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def flip_last_bit(content):
    return content[:-1] + bytes([content[-1] ^ 1])


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: b"",
        flip_last_bit,
        lambda content: content.replace(rb"\"step\": 7", rb"\"step\": 8"),
    ],
    ids=["half copied", "empty", "one bit of a tensor", "one digit of the manifest"],
)
@pytest.mark.only_on("paddle")
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    backend, unbroken, tmp_path, caplog, damage
):
    train(backend, tmp_path, 7)
    newest = Checkpoints(tmp_path).path(7)
    newest.write_bytes(damage(newest.read_bytes()))
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"step": 8, "lo')
    train(backend, tmp_path)
    assert f"{newest} is damaged" in caplog.text
    assert newest.with_suffix(".damaged").exists()
    assert_same_run(unbroken, tmp_path)


@pytest.mark.only_on("paddle")
def test_a_run_with_no_whole_checkpoint_is_not_started_over(backend, tmp_path):
    train(backend, tmp_path, 2)
    Checkpoints(tmp_path).path(2).write_bytes(b"")
    with pytest.raises(CheckpointError, match="There is no older checkpoint"):
        train(backend, tmp_path)
    assert len(records(tmp_path, "loss")) == 2


@pytest.mark.parametrize(
    ("number", "step"), [(signal.SIGTERM, 7), (signal.SIGINT, 10), (signal.SIGHUP, 2)]
)
def test_a_signal_checkpoints_and_ends_the_run(backend, unbroken, tmp_path, request, number, step):
    """Step 10 ends an epoch, so there the signal also puts a validation off."""
    send = AfterStep(lambda run: run.progress.step == step and os.kill(os.getpid(), number))
    # The suite itself may run under nohup.
    handler = signal.default_int_handler
    request.addfinalizer(functools.partial(signal.signal, number, signal.signal(number, handler)))
    with pytest.raises(Interrupted, match=f"stopped after step {step}") as caught:
        train(backend, tmp_path, callbacks=[send])
    assert caught.value.exit_code == 128 + number
    assert signal.getsignal(number) is handler
    assert saved_steps(tmp_path)[-1] == step
    train(backend, tmp_path)
    assert_same_run(unbroken, tmp_path)


@pytest.mark.only_on("paddle")
def test_a_bad_validation_file_does_not_cost_the_epoch(backend, unbroken, tmp_path):
    class Unreadable(list):
        def __getitem__(self, index):
            raise DataError("a.jpg is cut short.", "Replace it.")

    with pytest.raises(DataError, match="cut short"):
        train(backend, tmp_path, data=(TRAIN, Unreadable(VAL)))
    assert saved_steps(tmp_path) == [5]
    train(backend, tmp_path)
    assert_same_run(unbroken, tmp_path)


@pytest.mark.only_on("paddle")
def test_a_disk_that_takes_no_more_leaves_older_checkpoints_whole(backend, unbroken, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(run):
        if run.progress.step == 10:
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))

    try:
        with pytest.raises(CheckpointError, match=r"step-00000010.safetensors cannot be written"):
            train(
                backend, tmp_path, callbacks=[AfterStep(fill)], checkpoint=CheckpointConfig(keep=1)
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    names = sorted(path.name for path in (tmp_path / "checkpoints").iterdir())
    assert names == ["recipe.json", "step-00000005.safetensors"]
    train(backend, tmp_path)
    assert_same_run(unbroken, tmp_path)


@pytest.mark.only_on("paddle")
def test_two_live_runs_cannot_share_a_folder(backend, tmp_path):
    def intrude(run):
        with pytest.raises(CheckpointError, match="Another run is training"):
            train(backend, tmp_path)

    assert train(backend, tmp_path, 1, callbacks=[AfterStep(intrude)])["steps"] == 1
