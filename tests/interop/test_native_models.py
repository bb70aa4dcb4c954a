"""A framework's own Cell or Layer under the Trainer."""

import numpy as np
import pytest

import unitrain
from tests.interop.natives import native_cnn, native_outputs, train_natively, weights_of
from tests.toys import assert_same_run, blobs, losses, trainer_for
from unitrain import Classification, ExportConfig, TrainConfig, nn, ops, optim
from unitrain.data import Loader
from unitrain.engine.checkpoint import Checkpoints
from unitrain.errors import BackendError, CheckpointError, ConfigError, ModelError
from unitrain.inference import load_artifact
from unitrain.interop import NativeModule, to_native
from unitrain.interop.bridge import bridge_of
from unitrain.parity import compare

TRAIN, VAL = blobs(24), blobs(7, seed=1)
IMAGES = np.stack([image for image, _ in VAL])
FILES = {"mindspore": "model.mindir", "paddle": "model_paddle"}
FORMATS = {"mindspore": "mindir", "paddle": "paddle"}


def fit(out, model, mode="eager", optimizer=None, **train):
    config = TrainConfig(epochs=2, log_every=1, **train)
    trainer = trainer_for(None, out, model, optimizer, mode=mode, train=config)
    trainer.fit(TRAIN, VAL, batch_size=8, workers=0)
    return trainer


def test_training_equals_the_frameworks_own_loop(backend, mode, tmp_path):
    ours, theirs = native_cnn(backend.name), native_cnn(backend.name)
    trainer = fit(tmp_path, ours, mode, optim.Momentum(lr=0.05))
    batches = Loader(TRAIN, 8, collate=Classification().collate).train_batches(0, 6)
    expected = train_natively(backend.name, theirs, batches, lr=0.05)
    assert trainer.backend is backend
    np.testing.assert_allclose(losses(tmp_path), expected, atol=1e-5)
    # Batch norm's statistics too: they moved once in each step, and never in a validation.
    saved = Checkpoints(tmp_path).load("last").state["model"]
    assert saved.keys() == weights_of(theirs).keys()
    for name, weight in weights_of(theirs).items():
        np.testing.assert_allclose(weights_of(ours)[name], weight, atol=1e-5, err_msg=name)
        np.testing.assert_array_equal(weights_of(ours)[name], saved[name], err_msg=name)


@pytest.mark.slow_on("mindspore", "paddle", mode="graph")
def test_a_resumed_run_equals_an_unbroken_one(backend, mode, tmp_path):
    # MindSpore's Dropout keeps a generator in its kernel, which no seed rewinds.
    dropout = 0.25 if backend.name == "paddle" else 0.0
    fit(tmp_path / "whole", native_cnn(backend.name, dropout), mode, ema=0.9)
    fit(tmp_path / "parts", native_cnn(backend.name, dropout), mode, ema=0.9, stop_after=2)
    fit(tmp_path / "parts", native_cnn(backend.name, dropout), mode, ema=0.9)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_a_finished_run_puts_its_weights_in_the_users_model(backend, tmp_path):
    first, second = native_cnn(backend.name), native_cnn(backend.name)
    fit(tmp_path, first)
    fit(tmp_path, second)
    np.testing.assert_equal(weights_of(second), weights_of(first))


def test_dropout_acts_in_training_only(backend, mode):
    module = NativeModule(native_cnn(backend.name, dropout=0.5))
    module.jit = mode == "graph"
    forward = unitrain.compile(module, backend, "eager")
    for training in (True, False, True):
        module.train(training)
        assert np.array_equal(forward(IMAGES), forward(IMAGES)) != training


def test_gradients_pass_through_a_native_part_of_a_neutral_model(backend):
    class Mixed(nn.Module):
        def __init__(self):
            self.scale = nn.Parameter(np.float32(1.0))
            self.body = NativeModule(native_cnn(backend.name)).eval()

        def forward(self, x):
            return (self.body(x * self.scale + 0.1) ** 2).mean()

    model = Mixed()

    def slope(x):
        return ops.value_and_grad(lambda: model(x), model.trainable_parameters())[1]["scale"]

    def loss(scale):
        images = IMAGES * np.float32(scale) + np.float32(0.1)
        return (native_outputs(backend.name, model.body.model, images).astype(float) ** 2).mean()

    found = unitrain.compile(slope, backend, "eager")(IMAGES).item()
    assert found == pytest.approx((loss(1.001) - loss(0.999)) / 0.002, rel=2e-3)


def test_frozen_parameters_stay(backend, tmp_path):
    model = native_cnn(backend.name)
    flag = {"paddle": ("stop_gradient", True), "mindspore": ("requires_grad", False)}
    setattr(model[0].weight, *flag[backend.name])
    before = weights_of(model)
    fit(tmp_path, model)
    np.testing.assert_array_equal(weights_of(model)["0.weight"], before["0.weight"])
    assert not np.array_equal(weights_of(model)["5.weight"], before["5.weight"])


def test_the_export_holds_the_average_and_leaves_the_model(backend, tmp_path):
    model = native_cnn(backend.name, dropout=0.25)
    trainer = fit(tmp_path / "run", model, ema=0.9)
    trained = weights_of(model)
    config = ExportConfig(FORMATS[backend.name], softmax=True)
    path = trainer.export(tmp_path / FILES[backend.name], config)
    np.testing.assert_equal(weights_of(model), trained)

    NativeModule(model).load_state(Checkpoints(tmp_path / "run").load("best").state["ema"])
    powers = np.exp(native_outputs(backend.name, model, IMAGES))
    found = load_artifact(path)(image=IMAGES)["probabilities"]
    np.testing.assert_allclose(found, powers / powers.sum(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("backend_name", ["paddle"])
def test_a_layer_reaches_onnx_through_paddles_converter(backend_name, tmp_path):
    unitrain.load_backend(backend_name)
    model = native_cnn(backend_name)
    trainer = fit(tmp_path / "run", model)
    trainer.checkpointing = unitrain.CheckpointConfig(load="last")
    path = trainer.export(tmp_path / "model.onnx", ExportConfig(via="paddle2onnx"))
    expected = native_outputs(backend_name, model, IMAGES)
    np.testing.assert_allclose(load_artifact(path)(image=IMAGES)["logits"], expected, atol=1e-5)


def test_what_needs_the_neutral_graph_refuses(backend, tmp_path):
    model = native_cnn(backend.name)
    other = next(name for name in FORMATS if name != backend.name)
    trainer = fit(tmp_path / "run", model)
    remedy = f"no neutral graph.*\n.*export.format={FORMATS[backend.name]}"
    with pytest.raises(ConfigError, match=remedy):
        trainer.export(tmp_path / "model.onnx")
    with pytest.raises(ConfigError, match=remedy):
        trainer.export(tmp_path / FILES[other], ExportConfig(FORMATS[other]))
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    with pytest.raises(BackendError, match=f"only on its own.\nUse backend={backend.name}"):
        trainer_for(other, tmp_path / "run", model)
    with pytest.raises(ConfigError, match=r"train\.amp changes a model's graph"):
        trainer_for(None, None, model, train=TrainConfig(amp="O1"))
    with pytest.raises(CheckpointError, match="holds no code"):
        Checkpoints(tmp_path / "run").load("last").frozen_model()
    with pytest.raises(ModelError, match="no neutral graph"):
        to_native(trainer.model, backend, IMAGES)
    with pytest.raises(ModelError, match="compare needs a neutral graph"):
        compare(trainer.model, optim.SGD(lr=0.1), TRAIN)
    for training in (True, False):
        with pytest.raises(ModelError, match="no neutral graph"):
            unitrain.compile(trainer.model.train(training), backend)(IMAGES)


def test_an_input_that_does_not_fit_gets_a_short_error(backend, mode, tmp_path):
    trainer = trainer_for(None, tmp_path, native_cnn(backend.name), mode=mode)
    with pytest.raises(
        ModelError, match=r"fails on float32 \(2, 3, 4, 6\).*(channel|C_in)"
    ) as caught:
        trainer.predict({"image": np.zeros((2, 3, 4, 6))})
    assert len(str(caught.value).splitlines()) == 2


def test_what_is_no_model_is_refused():
    with pytest.raises(ModelError, match="The model is a function"):
        trainer_for(None, None, lambda x: x)


def two_headed(backend_name):
    body = native_cnn(backend_name)

    class TwoHeaded(bridge_of(backend_name).model_class):
        def __init__(self):
            super().__init__()
            self.body = body

        def forward(self, x):
            y = self.body(x)
            return {"logits": y, "unused": y * 2, "positive": y > 0}

        construct = forward

    return TwoHeaded()


class EveryOutput(Classification):
    def predict(self, model, inputs):
        return model(inputs["image"])


@pytest.mark.slow_on("mindspore")
def test_a_model_with_several_outputs_trains_and_exports(backend, tmp_path):
    fit(tmp_path / "one", native_cnn(backend.name))
    config = TrainConfig(epochs=2, log_every=1)
    settings = {"task": EveryOutput(), "mode": "graph", "train": config}
    trainer = trainer_for(None, tmp_path / "several", two_headed(backend.name), **settings)
    trainer.fit(TRAIN, VAL, batch_size=8, workers=0)
    np.testing.assert_allclose(losses(tmp_path / "several"), losses(tmp_path / "one"), atol=1e-5)
    path = trainer.export(tmp_path / FILES[backend.name], ExportConfig(FORMATS[backend.name]))
    outputs = load_artifact(path)(image=IMAGES)
    np.testing.assert_allclose(outputs["unused"], outputs["logits"] * 2, rtol=1e-6)
    np.testing.assert_array_equal(outputs["positive"], outputs["logits"] > 0)


def test_a_buffer_that_the_model_changes_is_saved_and_resumed(backend, tmp_path):
    class Counting(bridge_of(backend.name).model_class):
        def __init__(self):
            super().__init__()
            self.body = native_cnn(backend.name)
            self.register_buffer("steps", backend.eager.upload(np.zeros(1, np.float32)))

        def forward(self, x):
            if self.training and backend.name == "paddle":
                self.steps = self.steps + 1
            elif self.training:
                self.steps.copy_(self.steps + 1)
            return self.body(x)

        construct = forward

    fit(tmp_path, Counting(), ema=0.5, stop_after=2)
    fit(tmp_path, Counting(), ema=0.5)
    state = Checkpoints(tmp_path).load("last").state
    assert state["model"]["steps"] == 6
    assert 5 < state["ema"]["steps"] < 6
