"""Making a run longer, and validating by steps."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.toys import (
    assert_same_run,
    blobs,
    folder_content,
    linear_model,
    records,
    scripted,
    tiny_cnn,
    trainer_for,
)
from unitrain import TrainConfig, Trainer, optim
from unitrain.engine.checkpoint import Checkpoints
from unitrain.errors import CheckpointError

pytestmark = pytest.mark.only_on("paddle")
DATA = {"train_set": blobs(20), "val_set": blobs(7, seed=1), "batch_size": 4}


def fit(backend, out, schedule=None, task=None, **train):
    settings = {"schedule": schedule, "task": task, "train": TrainConfig(log_every=1, **train)}
    return trainer_for(backend, out, linear_model(), **settings).fit(**DATA)


@pytest.mark.parametrize("schedule", [optim.Constant(warmup_epochs=0.5), lambda *_: 0.5])
def test_with_a_constant_schedule_it_is_the_run_of_the_full_length(backend, tmp_path, schedule):
    settings = {"schedule": schedule, "train": TrainConfig(log_every=1, ema=0.9)}
    trainer_for(backend, tmp_path / "whole", **settings).fit(**DATA, epochs=3)
    trainer = trainer_for(backend, tmp_path / "parts", **settings)
    assert trainer.fit(**DATA, epochs=1)["finished"]
    trainer.fit(**DATA, steps=10)
    assert trainer_for(backend, tmp_path / "parts", **settings).fit(**DATA, epochs=3)["steps"] == 15
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_the_schedule_spans_the_new_length_also_through_a_stop(backend, tmp_path):
    fit(backend, tmp_path / "one", optim.Cosine(), epochs=1)
    shutil.copytree(tmp_path / "one", tmp_path / "other")
    fit(backend, tmp_path / "one", optim.Cosine(), epochs=2)
    assert not fit(backend, tmp_path / "other", optim.Cosine(), epochs=2, stop_after=7)["finished"]
    fit(backend, tmp_path / "other", optim.Cosine(), epochs=2)
    assert_same_run(tmp_path / "one", tmp_path / "other")
    rates = [0.005 * (1 + math.cos(math.pi * n / (5 if n < 5 else 10))) for n in range(10)]
    assert [line["lr"] for line in records(tmp_path / "one", "lr")] == pytest.approx(rates)


def test_a_released_run_is_extended_and_says_what_becomes_of_the_rate(backend, tmp_path, capsys):
    run = Path(shutil.copytree(Path(__file__).parent / "format1/run", tmp_path / "run"))
    settings = {"schedule": optim.Cosine(), "train": TrainConfig(log_every=1, ema=0.9)}
    trainer = Trainer(tiny_cnn(), optim.AdamW(lr=0.01), backend=backend, out=run, **settings)
    assert trainer.fit(**DATA, epochs=3)["steps"] == 15
    before, after = (line["lr"] for line in records(run, "lr")[6:8])
    assert after == pytest.approx(0.005 * (1 + math.cos(math.pi * 7 / 15)))
    shown = capsys.readouterr().out
    assert "from 10 to 15 steps" in shown
    assert f"was {before:.3g} at step 7, and is {after:.3g} at step 8" in shown
    power = Checkpoints(run).load("last").state["optimizer"]["beta1_power.5.weight"]
    np.testing.assert_allclose(power, 0.9**15, rtol=1e-5)


def test_early_stopping_by_steps_holds_until_the_patience_is_raised(backend, tmp_path):
    task, every = scripted([0.5, 0.9, 0.1, 0.2, 0.3, 0.4, 0.5]), {"validate_every_steps": 2}
    summary = fit(backend, tmp_path, task=task, epochs=2, patience=2, **every)
    assert (summary["steps"], summary["best_step"], summary["finished"]) == (8, 4, True)
    before = folder_content(tmp_path)
    with pytest.raises(CheckpointError, match=r"Raise train\.patience above 2"):
        fit(backend, tmp_path, task=task, steps=13, patience=2, **every)
    with pytest.raises(CheckpointError, match=r"train\.epochs=2 there, train\.steps=9 now"):
        fit(backend, tmp_path, task=task, steps=9, **every)
    assert folder_content(tmp_path) == before
    fit(backend, tmp_path, task=task, steps=13, **every)
    assert [line["step"] for line in records(tmp_path, "val")] == [2, 4, 6, 8, 10, 12, 13]
    assert Checkpoints(tmp_path).load("best").progress.step == 4


def test_validating_by_steps_changes_no_weight_and_resumes(backend, tmp_path):
    def train(name, **settings):
        config = TrainConfig(epochs=2, log_every=1, **settings)
        trainer_for(backend, tmp_path / name, train=config).fit(**DATA)

    train("by epochs")
    for name, stop in (("whole", None), ("parts", 3), ("parts", None)):
        train(name, validate_every_steps=3, stop_after=stop)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    assert [line["step"] for line in records(tmp_path / "whole", "val")] == [3, 6, 9, 10]
    assert records(tmp_path / "whole", "val")[-1] == records(tmp_path / "by epochs", "val")[-1]
