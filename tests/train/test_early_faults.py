"""A user's faulty metric, and a run folder's damaged files."""

import shutil

import numpy as np
import pytest

from tests.toys import blobs, linear_model, records, saved_steps, trainer_for
from unitrain import Classification, Supervised, TrainConfig, ops
from unitrain.cli.sources import settings_of
from unitrain.errors import CheckpointError
from unitrain.monitor import MonitorConfig

pytestmark = pytest.mark.only_on("paddle")
DAMAGES = b"", b"\0\xff" * 50, b"[1]\n" * 9, b'{"step": "x", "train.epochs": "x"}\n'


def fit(backend, out, task=None, val=None, epochs=1):
    settings = {"train": TrainConfig(log_every=1), "monitor": MonitorConfig(measure=True)}
    trainer = trainer_for(backend, out, linear_model(), task=task, **settings)
    return trainer.fit(blobs(8), val or blobs(4), batch_size=4, epochs=epochs)


def faulty(outputs, labels):
    return outputs.no_such_thing


class OwnTally(Classification):
    def tally(self, outputs, batch):
        return faulty(outputs, batch)


@pytest.mark.parametrize(
    "task",
    [
        Supervised(ops.cross_entropy, {"m": faulty}),
        Classification(metrics={"m": faulty}),
        OwnTally(),
    ],
)
def test_a_faulty_metric_is_met_before_training(backend, tmp_path, task):
    with pytest.raises(AttributeError, match="no_such_thing"):
        fit(backend, tmp_path / "run", task)
    assert not (tmp_path / "run").exists()


def test_a_metric_may_need_more_than_the_first_batches(backend, tmp_path):
    val = sorted(blobs(51), key=lambda sample: sample[1])
    task = Classification(metrics={"m": lambda logits, labels: np.bincount(labels)[2]})
    assert fit(backend, tmp_path, task, val)["val"]["m"] == 17


def test_a_metric_that_fails_later_does_not_cost_the_epoch(backend, tmp_path):
    answers = iter([1])
    with pytest.raises(StopIteration):
        fit(backend, tmp_path, Classification(metrics={"m": lambda *_: next(answers)}))
    assert saved_steps(tmp_path) == [2]


def test_a_run_with_a_checkpoint_goes_on_whatever_became_of_its_other_files(
    backend, tmp_path, caplog
):
    fit(backend, tmp_path / "whole")
    for number, content in enumerate(DAMAGES):
        run = shutil.copytree(tmp_path / "whole", tmp_path / str(number))
        for file in run.rglob("*"):
            if file.is_file() and file.suffix != ".safetensors":
                file.write_bytes(content)
        caplog.clear()
        assert fit(backend, run, epochs=2)["steps"] == 4
        assert "metrics.jsonl is damaged, and the run goes on without 3 of its lines" in caplog.text
        assert [line["step"] for line in records(run, "step")] == [3, 4, 4]
        assert "Curves" in (run / "report.html").read_text()


def test_a_damaged_recipe_is_named_if_no_checkpoint_has_it(backend, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "metrics.jsonl").write_text('{"step": 1, "epoch": 1, "loss": 1.0}\n')
    for content in DAMAGES:
        (tmp_path / "checkpoints/recipe.json").write_bytes(content)
        with pytest.raises(CheckpointError, match=r"recipe\.json is damaged"):
            fit(backend, tmp_path)


def test_a_config_that_is_cut_short_is_named(tmp_path, caplog):
    (tmp_path / "config.yaml").write_text("seed: 0\nmodel:")
    assert settings_of(tmp_path) == {"seed": 0}
    assert "config.yaml is damaged, so its model is not used" in caplog.text
