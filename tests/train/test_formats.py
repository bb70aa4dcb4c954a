"""Run folders that released versions wrote. They are never written again, and must always open."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.toys import blobs, losses, records, trainer_for
from unitrain import TrainConfig, nn, optim
from unitrain.engine.checkpoint import FORMAT, Checkpoint, Checkpoints
from unitrain.errors import CheckpointError
from unitrain.graph.executor import on_host

FORMAT_1 = Path(__file__).parent / "format1"


def train(backend, out, stop_after=None):
    """`format1/run` is this, stopped after step 7; `unbroken.json` has the losses to the end."""
    config = TrainConfig(log_every=1, ema=0.9, stop_after=stop_after)
    trainer = trainer_for(backend, out, schedule=optim.Cosine(), train=config)
    trainer.fit(blobs(20), blobs(7, seed=1), epochs=2, batch_size=4)


def test_format_1_resumes_as_the_run_that_wrote_it_went_on(backend, tmp_path):
    run = Path(shutil.copytree(FORMAT_1 / "run", tmp_path / "run"))
    assert len(losses(run)) == 7
    train(backend, run)
    unbroken = json.loads((FORMAT_1 / "unbroken.json").read_text())
    np.testing.assert_allclose(losses(run), unbroken, atol=1e-5)


def train_with_large_masks(backend, out, stop_after=None):
    """`format1/large_masks` is this, stopped after step 2. A sample's mask has 4,704 numbers."""
    wide = nn.Upsample(scale_factor=14), nn.Dropout(0.5), nn.MaxPool2d(2), nn.AvgPool2d(7)
    model = nn.Sequential(*wide, nn.Flatten(), nn.Linear(24, 3))
    config = TrainConfig(log_every=1, stop_after=stop_after)
    trainer_for(backend, out, model, train=config).fit(blobs(20), blobs(3), epochs=1, batch_size=4)


@pytest.mark.slow_on("mindspore")
def test_format_1_keeps_its_dropout_masks_through_every_resume(backend, tmp_path):
    run = Path(shutil.copytree(FORMAT_1 / "large_masks", tmp_path / "run"))
    train_with_large_masks(backend, run, stop_after=3)
    train_with_large_masks(backend, run)
    unbroken = json.loads((FORMAT_1 / "large_masks.json").read_text())
    np.testing.assert_allclose(losses(run), unbroken, atol=1e-5)
    train_with_large_masks(backend, tmp_path / "new")
    assert not np.allclose(losses(tmp_path / "new"), unbroken, atol=1e-4)


def test_format_1_gives_each_parameter_the_step_count_that_all_shared():
    checkpoint = Checkpoints(FORMAT_1 / "run").load("last")
    state = checkpoint.state["optimizer"]
    names = [key.removeprefix("mean.") for key in state if key.startswith("mean.")]
    assert len(state) == 4 * len(names) == 20
    for name in names:
        powers = [state[f"{key}.{name}"] for key in ("beta1_power", "beta2_power")]
        assert powers == pytest.approx([0.9**7, 0.999**7])


def test_the_graph_of_format_1_gives_the_logged_loss_without_the_models_code():
    checkpoint = Checkpoints(FORMAT_1 / "run").load("best")
    images, labels = zip(*blobs(7, seed=1), strict=True)
    logits = on_host(checkpoint.frozen_model())(image=np.stack(images))["logits"].numpy()
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[range(7), labels])
    assert loss == pytest.approx(records(FORMAT_1 / "run", "val")[0]["val"]["loss"], rel=1e-5)


def test_a_later_format_asks_for_an_upgrade_and_is_not_taken_for_damage(tmp_path):
    header = {"unitrain": json.dumps({"format": FORMAT + 1})}
    safetensors.numpy.save_file({"x": np.zeros(1)}, tmp_path / "later", header)
    with pytest.raises(CheckpointError, match="Upgrade unitrain"):
        Checkpoint.load(tmp_path / "later")
