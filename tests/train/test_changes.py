"""What a script or a callback changes takes effect, and survives a resume."""

import dataclasses

import numpy as np
import onnxruntime
import pytest
from scipy.special import log_softmax

from tests.toys import AfterStep, assert_same_run, blobs, linear_model, tiny_cnn, trainer_for
from unitrain import Classification, TrainConfig, TrainStep, compile, nn, ops, optim
from unitrain.engine.checkpoint import Checkpoints
from unitrain.errors import CheckpointError, ConfigError, ModelError

TRAIN, VAL = blobs(24), blobs(9, seed=1)
IMAGES, LABELS = map(np.array, zip(*VAL, strict=True))
BATCH = Classification().collate(TRAIN)
# The trainer is neutral, and the tests of `compile` below run on both backends.
on_one_backend = pytest.mark.parametrize("backend_name", ["paddle"], indirect=True)


def two_layers():
    return nn.Sequential(nn.Flatten(), nn.Linear(24, 8), nn.Tanh(), nn.Linear(8, 3))


def set_trainable(layer, trainable):
    for parameter in layer.parameters().values():
        parameter.trainable = trainable


def loss_of(state):
    hidden = np.tanh(IMAGES.reshape(-1, 24) @ state["1.weight"].T + state["1.bias"])
    logits = hidden @ state["3.weight"].T + state["3.bias"]
    return -log_softmax(logits, 1)[range(len(VAL)), LABELS].mean()


def at_steps(actions):
    return AfterStep(lambda run: actions.get(run.progress.step, lambda _: None)(run.trainer))


@on_one_backend
def test_weights_loaded_after_the_trainer_is_made_reach_the_average(backend, tmp_path):
    model, loaded = two_layers(), two_layers().init(5).state()
    set_trainable(model[1], False)
    trainer = trainer_for(backend, tmp_path, model, train=TrainConfig(ema=0.9))
    model.load_state(loaded)
    assert trainer.evaluate(VAL)["loss"] == pytest.approx(loss_of(loaded), rel=1e-5)
    summary = trainer.fit(TRAIN, VAL, epochs=1, batch_size=8)
    average = Checkpoints(tmp_path).load("last").state["ema"]
    np.testing.assert_array_equal(average["1.weight"], loaded["1.weight"])
    assert summary["val"]["loss"] == pytest.approx(loss_of(average), rel=1e-5)


@on_one_backend
def test_weights_loaded_in_a_callback_replace_their_average(backend, tmp_path):
    loaded = two_layers().init(5).state()
    callbacks = [at_steps({3: lambda trainer: trainer.model.load_state(loaded)})]
    settings = {"train": TrainConfig(ema=0.9), "callbacks": callbacks}
    trainer = trainer_for(backend, tmp_path, two_layers(), **settings)
    summary = trainer.fit(TRAIN, VAL, epochs=1, batch_size=8)
    assert summary["val"]["loss"] == pytest.approx(loss_of(loaded), rel=1e-5)


@on_one_backend
@pytest.mark.parametrize("settings", [{}, {"ema": 0.9, "accumulate": 2}], ids=["plain", "ema"])
def test_changes_before_fit_give_the_run_of_a_trainer_made_after_them(
    backend, mode, tmp_path, settings
):
    def change(model, optimizer):
        setattr(model, "3", nn.Sequential(nn.Linear(8, 5), nn.Linear(5, 3)))
        model[1].bias.trainable = False
        optimizer.weight_decay = 0.5

    for name in ("early", "late"):
        model, optimizer = two_layers(), optim.AdamW(lr=0.01)
        if name == "early":
            change(model, optimizer)
        config = TrainConfig(log_every=1, **settings)
        trainer = trainer_for(backend, tmp_path / name, model, optimizer, mode=mode, train=config)
        if name == "late":
            trainer.evaluate(VAL)
            change(model, optimizer)
        trainer.fit(TRAIN, VAL, epochs=1, batch_size=8)
    assert_same_run(tmp_path / "early", tmp_path / "late")


def unfreezing(backend, out, **train):
    def unfreeze(trainer):
        set_trainable(trainer.model[1], True)
        trainer.optimizer.weight_decay, trainer.optimizer.betas = 0.0, (0.8, 0.99)
        trainer.optimizer.lr = np.float32(trainer.optimizer.lr * 0.5)

    model = two_layers()
    set_trainable(model[1], False)
    actions = {
        2: unfreeze,
        4: lambda trainer: set_trainable(trainer.model[3], False),
        7: lambda trainer: set_trainable(trainer.model[3], True),
    }
    optimizer = optim.AdamW(lr=0.01, lr_scales={"1.*": 0.1})
    config = TrainConfig(epochs=3, log_every=1, ema=0.9, **train)
    return trainer_for(backend, out, model, optimizer, train=config, callbacks=[at_steps(actions)])


@on_one_backend
def test_gradual_unfreezing_works_and_survives_a_resume(backend, tmp_path):
    whole, states = unfreezing(backend, tmp_path / "whole"), []
    whole.callbacks.append(AfterStep(lambda run: states.append(whole.model.state())))
    whole.fit(TRAIN, VAL, batch_size=8)

    def moves(name):
        return np.abs(np.diff([state[name] for state in states], axis=0)).max((1, 2))

    # These are steps 2 to 9. Adam's first step for a parameter is as long as its learning rate.
    assert moves("1.weight")[:2] == pytest.approx([0, 0.01 * 0.5 * 0.1], rel=1e-3)
    assert (moves("3.weight") > 0).tolist() == [True] * 3 + [False] * 3 + [True] * 2

    for stop in (2, 5, None):
        unfreezing(backend, tmp_path / "parts", stop_after=stop).fit(TRAIN, VAL, batch_size=8)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")

    again = unfreezing(backend, tmp_path / "again", stop_after=5)
    again.fit(TRAIN, VAL, batch_size=8)
    again.config = dataclasses.replace(again.config, stop_after=None)
    again.fit(TRAIN, VAL, batch_size=8)
    assert_same_run(tmp_path / "whole", tmp_path / "again")


@on_one_backend
def test_a_layer_replaced_in_a_callback_trains_and_is_exported(backend, tmp_path):
    def replace(model):
        setattr(model, "3", nn.Sequential(nn.Linear(8, 3)))

    def trainer_of(model, stop_after):
        config = TrainConfig(epochs=2, ema=0.5, stop_after=stop_after)
        callbacks = [at_steps({1: lambda trainer: replace(trainer.model)})]
        return trainer_for(backend, tmp_path, model, train=config, callbacks=callbacks)

    trainer = trainer_of(two_layers(), 3)
    summary = trainer.fit(TRAIN, VAL, batch_size=8)
    fresh = two_layers()
    replace(fresh)
    assert (trainer.model.state()["3.0.weight"] != fresh.init(0).state()["3.0.weight"]).all()
    session = onnxruntime.InferenceSession(trainer.export(tmp_path / "model.onnx"))
    (logits,) = session.run(None, {"image": IMAGES})
    loss = -log_softmax(logits, 1)[range(len(VAL)), LABELS].mean()
    assert loss == pytest.approx(summary["val"]["loss"], rel=1e-5)

    with pytest.raises(CheckpointError, match="make the same change to the model before fit"):
        trainer_of(two_layers(), None).fit(TRAIN, VAL, batch_size=8)
    assert trainer_of(fresh, None).fit(TRAIN, VAL, batch_size=8)["finished"]


@on_one_backend
@pytest.mark.parametrize("ema", [None, 0.9])
def test_a_submodule_in_evaluation_mode_stays_so(backend, tmp_path, ema):
    model = tiny_cnn()
    settings = {"train": TrainConfig(ema=ema), "callbacks": [at_steps({4: lambda _: model.eval()})]}
    trainer = trainer_for(backend, tmp_path, model, **settings)
    trainer.evaluate(VAL)
    model[1].eval()
    trainer.callbacks.insert(0, AfterStep(lambda run: dropping.append(model[4].training)))
    dropping = []
    trainer.fit(TRAIN, VAL, epochs=2, batch_size=8)
    assert not model[1].running_mean.numpy().any()
    assert dropping == [True] * 6


@on_one_backend
def test_the_weights_that_export_writes_can_be_evaluated(backend, tmp_path):
    spoil = at_steps({6: lambda trainer: trainer.model.load_state(two_layers().init(1).state())})
    trainer = trainer_for(backend, tmp_path, two_layers(), callbacks=[spoil])
    summary = trainer.fit(TRAIN, VAL, epochs=2, batch_size=8)
    assert summary["best_step"] == 3
    best = loss_of(Checkpoints(tmp_path).load("best").weights())
    assert trainer.evaluate(VAL, weights="export")["loss"] == pytest.approx(best, rel=1e-5)
    assert trainer.evaluate(VAL)["loss"] == pytest.approx(summary["last_val"]["loss"])


@on_one_backend
def test_what_cannot_take_effect_is_refused(backend, tmp_path, caplog):
    trainer = trainer_for(backend, tmp_path, linear_model())
    others = {"model": linear_model(), "optimizer": optim.SGD(), "config": TrainConfig(ema=0.9)}
    for name, other in others.items():
        with pytest.raises(ConfigError, match=f"Replacing trainer.{name} would have no effect"):
            setattr(trainer, name, other)
    trainer.optimizer.weight_decay = -1
    with pytest.raises(ConfigError, match=r"optimizer\.weight_decay is -1"):
        trainer.fit(TRAIN, batch_size=8)
    trainer.optimizer.learning_rate = 0.1
    assert "AdamW ignores learning_rate" in caplog.text


@on_one_backend
def test_a_resume_does_not_overwrite_weights_loaded_since_the_last_fit(backend, tmp_path):
    trainer = trainer_for(backend, tmp_path, linear_model())
    for _ in range(3):
        trainer.fit(TRAIN, epochs=1, batch_size=8)
    trainer.model.load_state(linear_model().init(1).state())
    with pytest.raises(CheckpointError, match="Weights were loaded after the last fit"):
        trainer.fit(TRAIN, epochs=1, batch_size=8)


def test_a_native_model_that_changes_after_it_is_wrapped_is_refused(backend, tmp_path):
    from tests.interop.natives import native_cnn

    model = native_cnn(backend.name)
    trainer = trainer_for(None, tmp_path, model, mode="eager")
    flag = {"paddle": ("stop_gradient", True), "mindspore": ("requires_grad", False)}
    setattr(model[0].weight, *flag[backend.name])
    with pytest.raises(ModelError, match=r"0\.weight was replaced, frozen or unfrozen"):
        trainer.fit(TRAIN, batch_size=8)


class Encoder(nn.Module):
    def __init__(self):
        self.gains, self.traces = [nn.Parameter(1.0)], 0
        self.p = 0.5

    def encode(self, x):
        self.traces += 1
        self.last = x * self.gains[0]
        return ops.dropout(self.last, self.p) if self.training else self.last

    forward = encode


def test_a_compiled_method_follows_the_attributes_that_it_reads(backend):
    model, x = Encoder(), np.ones(200)
    encode = compile(model.encode, backend)
    for _ in range(2):
        model.train()
        assert set(encode(x).numpy()) == {0, 2}
        model.eval()
        assert set(encode(x).numpy()) == {1}
    assert model.traces == 2
    model.gains[0] = nn.Parameter(3.0)
    assert set(encode(x).numpy()) == {3}
    model.train().p = 0.75
    assert set(encode(x).numpy()) == {0, 12}


def test_a_step_is_traced_again_only_for_a_change_that_it_reads(backend):
    model = nn.Sequential(Encoder(), linear_model())
    optimizer = optim.SGD(lr=0.1)
    step = TrainStep(model, Classification(), optimizer, backend, config=TrainConfig(ema=0.9))
    for number in range(3):
        step(BATCH)
        optimizer.lr, optimizer.weight_decay, model.note = 0.1 / (number + 1), float("0"), number
    assert model[0].traces == 1
    optimizer.lr, optimizer.weight_decay = 1e-6, 5e5
    before = model.state()["1.1.weight"]
    step(BATCH)
    np.testing.assert_allclose(model.state()["1.1.weight"], before / 2, atol=1e-5)
