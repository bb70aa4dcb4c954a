"""One recipe on both backends, each in processes of its own."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.toys import losses, records, summary_of
from unitrain import models
from unitrain.engine.checkpoint import Checkpoints

BACKENDS = "mindspore", "paddle"


def on_each_backend(script):
    commands = ([sys.executable, "-c", script, name] for name in BACKENDS)
    return [subprocess.check_output(command).splitlines() for command in commands]


@pytest.mark.parametrize(
    "modes", [["graph"], pytest.param(["graph", "eager"], marks=pytest.mark.slow)], ids=",".join
)
def test_backends_and_modes_give_the_same_first_five_losses(process, modes):
    sweep = "--multirun", "backend=mindspore,paddle", f"mode={','.join(modes)}"
    process(*sweep, "train.stop_after=5", "train.log_every=1", "out=sweep")
    runs = sorted(Path("sweep").glob("[0-9]"))
    assert [summary_of(run)["backend"] for run in runs] == sorted(BACKENDS * len(modes))
    curves = np.array([losses(run) for run in runs])
    assert curves.shape == (len(runs), 5)
    assert np.ptp(curves, axis=0).max() < 1e-4


@pytest.mark.slow
def test_long_runs_differ_no_more_than_one_backend_does_from_itself():
    """A ReLU network magnifies rounding, so its own noise is the only fair measure."""
    script = """if True:
        import json, sys
        import numpy as np
        from unitrain import Callback, TrainConfig, Trainer, data, models, optim

        class Curve(Callback, list):
            def on_log(self, run, record):
                self.append(record["loss"])

        for nudge in range(4):
            model, rng, curve = models.SmallCNN().init(0), np.random.default_rng(nudge), Curve()
            for p in model.parameters().values():
                p.set(p.numpy() + bool(nudge) * rng.normal(0, 1e-7, p.shape))
            settings = dict(train=TrainConfig(log_every=1), callbacks=[curve], quiet=True)
            trainer = Trainer(model, optim.Momentum(), backend=sys.argv[1], **settings)
            trainer.fit(data.load_data(data.DataConfig(), seed=0).train, epochs=1)
            print(json.dumps(curve))
    """
    curves = np.array([[json.loads(line) for line in lines] for lines in on_each_backend(script)])
    noise = np.abs(curves[:, 1:] - curves[:, :1]).max()
    gap = np.abs(curves[0, 0] - curves[1, 0])
    assert gap[:5].max() < 1e-4
    assert gap.max() < 2 * noise < 1


@pytest.mark.slow
def test_first_weights_and_batches_are_bit_identical():
    """At a rate of 0 the checkpoint holds the first weights, after a trip through the device."""
    script = """if True:
        import hashlib, sys
        from unitrain import Classification, Trainer, data, models, optim

        class Recording(Classification):
            def collate(self, samples):
                batch = super().collate(samples)
                print(hashlib.sha256(b"".join(x.tobytes() for x in batch.values())).hexdigest())
                return batch

        config = data.DataConfig(limit=192, augment=data.AugmentConfig(crop="pad", flip=0.5))
        settings = dict(task=Recording(), backend=sys.argv[1], out=sys.argv[1], seed=3, quiet=True)
        trainer = Trainer(models.SmallCNN(), optim.SGD(lr=0), **settings)
        trainer.fit(data.load_data(config, seed=3).train, epochs=2)
    """
    printed = on_each_backend(script)
    assert printed[0] == printed[1]
    assert len(set(printed[0])) == 6
    expected = models.SmallCNN().init(3).parameters()
    for name in BACKENDS:
        weights = Checkpoints(Path(name)).load("last").weights()
        assert all(weights[key].tobytes() == p.numpy().tobytes() for key, p in expected.items())


@pytest.mark.slow
def test_a_run_goes_on_mid_epoch_on_the_other_backend(cli, process, backend_name):
    other = {"mindspore": "paddle", "paddle": "mindspore"}[backend_name]
    recipe = "optimizer=adamw", "train.ema=0.99", "data.augment.flip=0.5", "train.log_every=1"
    recipe += "data.limit=480", "data.batch_size=16"
    cli(*recipe, f"backend={backend_name}", "out=whole", "train.stop_after=25")
    cli(*recipe, f"backend={backend_name}", "out=moved", "train.stop_after=20")
    process(*recipe, f"backend={other}", "out=moved", "train.stop_after=25")

    whole, moved = Path("whole"), Path("moved")
    assert summary_of(moved)["backend"] == other
    assert [r["lr"] for r in records(moved, "lr")] == [r["lr"] for r in records(whole, "lr")]
    np.testing.assert_allclose(losses(moved)[20:], losses(whole)[20:], rtol=0, atol=1e-3)
    averages = [Checkpoints(run).load("last").state["ema"] for run in (whole, moved)]
    for name, average in averages[0].items():
        np.testing.assert_allclose(averages[1][name], average, rtol=0, atol=1e-3)


@pytest.mark.slow
def test_a_sweep_survives_a_job_that_fails(process):
    words = "backend=paddle", "data.limit=64", "train.epochs=1", "data.batch_size=128,32"
    result = process("-m", *words, "out=a,b", code=2)
    _, refused, done = result.out.split("\n\njob")[-1].splitlines()[:3]
    assert refused.split()[:4] == ["0", "128", "exit", "2"]
    assert done.split()[:3] == ["1", "32", "done"]
    assert summary_of(Path("a,b", "1"))["steps"] == 2
