"""The plateau schedule, against PyTorch's and through kills."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.toys import (
    assert_same_run,
    blobs,
    linear_model,
    python_path_with_tests,
    records,
    saved_steps,
    scripted,
    trainer_for,
)
from unitrain import Callback, TrainConfig, optim
from unitrain.cli import main
from unitrain.errors import ConfigError

DATA = {"train_set": blobs(20), "val_set": blobs(7, seed=1), "batch_size": 4}


def test_the_rates_are_those_of_pytorch():
    import torch

    rng, drops = np.random.default_rng(0), 0
    for _ in range(200):
        choices = {
            "mode": ["min", "max"],
            "factor": [0.1, 0.7],
            "patience": [0, 1, 3],
            "threshold": [0, 1e-4, 0.2],
            "threshold_mode": ["rel", "abs"],
            "cooldown": [0, 2],
            "min_lr": [0, 0.003, 0.5],
            "eps": [1e-8, 1e-3],
        }
        settings = {key: values[rng.integers(len(values))] for key, values in choices.items()}
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
        theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, **settings)
        ours, state = optim.Plateau(**settings), optim.PlateauState()
        values = rng.normal(0, 0.3, 30).cumsum().round(1)
        for value in np.where(rng.random(30) < 0.1, np.nan, values).tolist():
            theirs.step(value)
            state = ours.after(state, value, 0.1)
            assert 0.1 * state.scale == pytest.approx(optimizer.param_groups[0]["lr"], rel=1e-12)
        drops += state.scale < 1
    assert drops > 100


@pytest.mark.only_on("paddle")
def test_drops_follow_the_regular_validations_after_the_warm_up(backend, tmp_path):
    schedule = optim.Plateau(metric="top1", mode="max", patience=1, factor=0.5, warmup_epochs=0.8)
    # Before training, then of the steps 2, 4, 6, 7 (the end), and 8, 10.
    task = scripted([0, 0.9, 0.5, 0.4, 0.1, 0, 0.4, 0.6])
    for steps in (7, 10):
        config = TrainConfig(steps=steps, log_every=1, validate_every_steps=2)
        settings = {"schedule": schedule, "task": task, "train": config}
        trainer_for(backend, tmp_path, linear_model(), **settings).fit(**DATA)
    factors = [0.25, 0.5, 0.75, 1, 1, 1, 1, 1, 0.5, 0.5]
    assert [100 * line["lr"] for line in records(tmp_path, "lr")] == pytest.approx(factors)


@pytest.mark.only_on("paddle")
def test_what_cannot_be_watched_is_refused_before_training(backend, tmp_path):
    with pytest.raises(ConfigError, match="min if a lower top1 is better, or max"):
        optim.Plateau(metric="top1")
    schedule = optim.Plateau(metric="acc", mode="max")
    trainer = trainer_for(backend, tmp_path / "run", linear_model(), schedule=schedule)
    with pytest.raises(ConfigError, match="no validation set"):
        trainer.fit(blobs(20), batch_size=4)
    with pytest.raises(ConfigError, match="numbers: loss, top1"):
        trainer.fit(**DATA)
    assert not (tmp_path / "run").exists()


class Kill(Callback):
    def __init__(self, hook, step):
        def kill(run, *_):
            if run.progress.step == step:
                os.kill(os.getpid(), signal.SIGKILL)

        setattr(self, hook, kill)


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_a_killed_run_ends_as_an_unbroken_one(backend_name, tmp_path):
    words = [f"backend={backend_name}", "data.limit=80", "data.batch_size=16", "train.epochs=5"]
    words += ["optimizer=adamw", "train.ema=0.9", "train.log_every=1", "train.sampler=balanced"]
    words += ["schedule=plateau", "schedule.patience=1", "schedule.threshold=0.9"]
    words += ["schedule.cooldown=1", "schedule.factor=0.5", "schedule.warmup_epochs=0.4"]
    words += ["train.validate_every_steps=2", "checkpoint.every=4", "monitor.report=false"]
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    assert main([*words, f"out={whole}"]) == 0
    rates = [line["lr"] for line in records(whole, "lr")]
    assert [step for step in range(2, 25) if rates[step] < rates[step - 1]] == [6, 12, 18, 24]
    # After a drop but before its checkpoint; in the cooldown; with a bad validation counted.
    for hook, step in (
        ("on_validation", 6),
        ("on_save", 12),
        ("on_step", 17),
        ("on_validation", 24),
    ):
        kill = [f"_target_={__name__}.Kill", f"hook={hook}", f"step={step}"]
        command = [sys.executable, "-m", "unitrain", *words, f"out={killed}"]
        command += [f"callbacks.kill.{word}" for word in kill]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": python_path_with_tests()})
        assert done.returncode == -signal.SIGKILL
        assert (saved_steps(killed)[-1] == step) == (hook == "on_save")
    assert main([*words, f"out={killed}"]) == 0
    assert_same_run(whole, killed)
