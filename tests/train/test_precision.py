"""Mixed precision and the loss scale. Only MindSpore has float16 on CPU."""

import numpy as np
import pytest

from tests.toys import assert_same_run, blobs, losses, records, summary_of, trainer_for
from tests.train.test_step import SteepAtTimes
from unitrain import Classification, TrainConfig, compile, nn, optim
from unitrain.engine import precision
from unitrain.engine.checkpoint import Checkpoints
from unitrain.errors import ConfigError, DivergenceError
from unitrain.graph.tracer import Tracer
from unitrain.ops.precision import mixed_precision
from unitrain.ops.spec import Spec
from unitrain.train import TrainStep

on_mindspore = pytest.mark.parametrize("backend_name", ["mindspore"], indirect=True)
DATA = blobs(24)


def network():
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Flatten(),
        nn.Linear(24, 3),
    )


@pytest.mark.parametrize(
    ("level", "halved"),
    [
        ("O0", set()),
        ("O1", {"conv2d", "linear"}),
        ("O2", {"conv2d", "relu", "max_pool2d", "reshape", "linear"}),
    ],
)
def test_each_level_halves_its_ops_and_leaves_state_and_results_in_float32(level, halved):
    model = network().init(0)

    def forward(x):
        with mixed_precision(level, "bfloat16"):
            return {"y": model(x)}

    graph = Tracer().trace(forward, {"x": Spec((2, 1, 4, 6), "float32")})
    nodes = [node for node in graph.nodes if node.op != "cast"]
    types = [(node.op, {value.spec.dtype for value in node.inputs}) for node in nodes]
    assert {op for op, found in types if found != {"float32"}} == halved
    assert all(len(found) == 1 for _, found in types)
    assert {v.spec.dtype for v in (*graph.state.values(), *graph.outputs.values())} == {"float32"}


@on_mindspore
def test_products_are_rounded_as_float16_rounds(backend, mode):
    def product(a, b):
        with mixed_precision("O1"):
            return a @ b

    a, b = np.float32([[1 + 2**-12, 3e-8]]), np.eye(2, dtype=np.float32)
    assert compile(product, backend, mode)(a, b).numpy().tolist() == a.astype(np.float16).tolist()


@on_mindspore
@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.slow_on("mindspore", level="O2", mode="eager")
@pytest.mark.slow_on("mindspore", level="O1", mode="graph")
def test_training_follows_float32_closely_but_not_exactly(backend, mode, tmp_path, level):
    for amp in ("O0", level):
        config = TrainConfig(amp=amp, log_every=1)
        trainer = trainer_for(backend, tmp_path / amp, network(), mode=mode, train=config)
        if trainer._step.loss_scale:
            trainer._step.loss_scale.scale.set(256.0)
        trainer.fit(DATA, epochs=4, batch_size=12)
    whole, half = losses(tmp_path / "O0"), losses(tmp_path / level)
    np.testing.assert_allclose(half, whole, atol=5e-3)
    assert half != whole


class Faint(Classification):
    def loss(self, outputs, batch):
        total, count = super().loss(outputs, batch)
        return total * 1e-7, count


@on_mindspore
def test_the_scale_keeps_gradients_that_float16_would_flush(backend):
    batch = Classification().collate(DATA)

    def gradient(amp, scale=None):
        model = nn.Sequential(nn.Flatten(), nn.Linear(24, 3))
        step = TrainStep(model, Faint(), optim.SGD(lr=0.1), backend, config=TrainConfig(amp=amp))
        step.keep_gradients(1)
        if scale:
            step.loss_scale.scale.set(scale)
        step(batch)
        return step.kept_gradients["1.weight"].numpy()

    exact = gradient("O0")
    assert not gradient("O1", scale=1.0).any()
    np.testing.assert_allclose(gradient("O1"), exact, atol=2e-3 * abs(exact).max())


@on_mindspore
def test_a_scale_that_overflows_comes_down_by_itself(backend, tmp_path):
    trainer = trainer_for(backend, tmp_path, network(), train=TrainConfig(amp="O1", log_every=1))
    trainer._step.loss_scale.scale.set(2.0**24)
    skipped = trainer.fit(DATA, epochs=10, batch_size=12)["skipped_updates"]
    assert 3 < skipped < 15
    assert records(tmp_path, "loss")[-1]["loss_scale"] == 2.0 ** (24 - skipped)
    assert losses(tmp_path)[-1] < losses(tmp_path)[0]


def test_the_scale_grows_shrinks_and_keeps_its_bounds(backend, mode, monkeypatch):
    monkeypatch.setattr(precision, "GROWTH_INTERVAL", 2)
    scale = precision.LossScale()
    update = compile(scale.update, backend, mode)

    def scales(start, outcomes):
        scale.scale.set(start)
        return [(update(finite), scale.scale.item())[1] for finite in outcomes]

    assert scales(8, [True, False, True, True, True, True]) == [8, 4, 4, 8, 8, 16]
    assert scales(2, [False, False]) == [1, 1]
    assert scales(2**24, [True, True]) == [2**24, 2**24]


@pytest.mark.slow_on("mindspore")
@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_scale_is_checkpointed(backend, tmp_path, monkeypatch, accumulate):
    monkeypatch.setattr(precision, "GROWTH_INTERVAL", 3)
    monkeypatch.setattr(precision, "FIRST_SCALE", 4.0)

    def train(name, **settings):
        config = TrainConfig(log_every=1, accumulate=accumulate, **settings)
        trainer_for(backend, tmp_path / name, train=config).fit(DATA, epochs=2, batch_size=6)

    train("whole", amp="O1")
    train("broken", amp="O1", stop_after=4)
    train("broken", amp="O1")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    assert Checkpoints(tmp_path / "broken").load("last").state["loss_scale"]["scale"] == 16

    train("taken up", stop_after=4)
    train("taken up", amp="O1")
    assert summary_of(tmp_path / "taken up")["finished"]
    np.testing.assert_allclose(losses(tmp_path / "taken up"), losses(tmp_path / "whole"), atol=5e-3)


@pytest.mark.only_on("paddle")
def test_a_long_run_of_skipped_steps_stops_the_training(backend, tmp_path):
    task = SteepAtTimes()
    task.gate.set(0.0)
    trainer = trainer_for(backend, tmp_path, task=task, train=TrainConfig(amp="O1"))
    with pytest.raises(DivergenceError, match="No gradient was finite in the 30 steps up to 30"):
        trainer.fit(DATA, epochs=10, batch_size=3)


def test_what_the_cpu_cannot_do_is_said(backend, backend_name, caplog):
    def step(**settings):
        config = TrainConfig(**settings)
        return TrainStep(network(), Classification(), optim.SGD(), backend, config=config)

    if backend_name == "paddle":
        assert step(amp="O2", dtype="bfloat16").loss_scale is None
        assert "no half precision, so train.amp=O2 computes in float32" in caplog.text
    else:
        with pytest.raises(
            ConfigError, match=r"cannot compute in bfloat16.\nUse train.dtype=float16"
        ):
            step(amp="O1", dtype="bfloat16")
