"""A run whose length is given in steps, and the rate of a task that counts tokens."""

import math

import pytest

from tests.toys import (
    CountingTokens,
    assert_same_run,
    blobs,
    linear_model,
    records,
    saved_steps,
    trainer_for,
)
from unitrain import Supervised, Trainer, nn, ops, optim
from unitrain.errors import CheckpointError, ConfigError, ShapeError
from unitrain.graph.function import Function
from unitrain.train import TrainConfig

pytestmark = pytest.mark.only_on("paddle")
DATA = {"train_set": blobs(32), "val_set": blobs(8, 1), "batch_size": 8, "workers": 0}


def fit(backend, out, schedule=None, **train):
    settings = {"schedule": schedule or optim.Cosine(), "train": TrainConfig(log_every=1, **train)}
    return trainer_for(backend, out, linear_model(), **settings).fit(**DATA)


def test_the_schedule_spans_the_steps_and_the_end_is_validated_and_saved(backend, tmp_path):
    summary = fit(backend, tmp_path, steps=6, epochs=1)
    assert (summary["steps"], summary["finished"], summary["tokens_per_second"]) == (6, True, None)
    rates = [0.01 * (1 + math.cos(math.pi * step / 6)) / 2 for step in range(6)]
    assert [line["lr"] for line in records(tmp_path, "lr")] == pytest.approx(rates)
    assert [(line["step"], line["epoch"]) for line in records(tmp_path, "val")] == [(4, 1), (6, 2)]
    assert saved_steps(tmp_path)[-1] == 6


def test_it_resumes_and_is_not_cut_short(backend, tmp_path):
    fit(backend, tmp_path / "whole", steps=6)
    assert not fit(backend, tmp_path / "run", steps=6, stop_after=5)["finished"]
    with pytest.raises(CheckpointError, match=r"train\.steps=6 there, train\.steps=5 now"):
        fit(backend, tmp_path / "run", steps=5)
    fit(backend, tmp_path / "run", steps=6, epochs=9)
    assert_same_run(tmp_path / "whole", tmp_path / "run")


def test_the_argument_of_fit_decides_the_length(backend, tmp_path):
    trainer = trainer_for(backend, tmp_path, linear_model(), train=TrainConfig(steps=2))
    with pytest.raises(ConfigError, match="both epochs=1 and steps=3"):
        trainer.fit(**DATA, epochs=1, steps=3)
    assert trainer.fit(**DATA, epochs=1)["steps"] == 4


def test_a_warm_up_that_outlasts_the_run_is_pointed_out(backend, tmp_path, caplog):
    fit(backend, tmp_path, optim.Cosine(warmup_epochs=1), steps=2)
    assert "The warm-up takes 4 steps, and the run only 2" in caplog.text


def test_tokens_are_counted_and_shown(backend, tmp_path, capsys):
    trainer = Trainer(
        linear_model(), optim.SGD(), task=CountingTokens(), backend=backend, out=tmp_path
    )
    summary, shown = trainer.fit(**DATA, steps=3), capsys.readouterr().out
    assert summary["tokens_per_second"] == pytest.approx(4 * summary["samples_per_second"])
    assert "3 steps, with 4 to an epoch" in shown
    assert "tokens/s" in shown
    assert "images" not in shown
    assert "tokens/s" in (tmp_path / "report.html").read_text()


def test_outputs_that_no_task_looks_at_are_checked_without_running(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(Function, "__call__", lambda *_, **__: pytest.fail("It ran."))
    model = nn.Sequential(linear_model(), nn.Flatten(0))
    trainer = trainer_for(backend, tmp_path, model, task=Supervised(ops.cross_entropy))
    with pytest.raises(ShapeError, match=r"\(24,\), for a batch of 8"):
        trainer.fit(**DATA)
