"""A neutral model as a Cell or a Layer, under the framework's own tools."""

import numpy as np
import pytest

from tests.interop.natives import native_outputs, train_natively, weights_of
from tests.toys import blobs, losses, tiny_cnn, trainer_for
from unitrain import Classification, TrainConfig, nn, optim
from unitrain.data import Loader
from unitrain.errors import ConfigError
from unitrain.graph.executor import on_host
from unitrain.interop import to_native

TRAIN = blobs(24)
IMAGES = np.stack([image for image, _ in TRAIN])


def test_it_has_the_names_weights_and_outputs_for_any_batch(backend):
    model = tiny_cnn().init(0)
    plain = to_native(model, backend, IMAGES[:2])
    assert model.training
    np.testing.assert_equal(weights_of(plain), model.state())
    for rows in (1, 5):
        expected = on_host(model.eval())(IMAGES[:rows]).numpy()
        found = native_outputs(backend.name, plain, IMAGES[:rows])
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_frameworks_loop_trains_it_as_the_trainer_does(backend, mode, tmp_path):
    model = tiny_cnn(dropout=0).init(0)
    model.parameters()["5.bias"].trainable = False
    plain = to_native(model, backend, IMAGES[:2])
    batches = Loader(TRAIN, 8, collate=Classification().collate).train_batches(0, 3)
    found = train_natively(backend.name, plain, batches, lr=0.05, jit=mode == "graph")
    config = TrainConfig(epochs=1, log_every=1)
    trainer = trainer_for(
        backend, tmp_path, model, optim.Momentum(lr=0.05), mode="eager", train=config
    )
    trainer.fit(TRAIN, batch_size=8, workers=0)
    np.testing.assert_allclose(found, losses(tmp_path), atol=1e-5)
    for name, weight in model.state().items():
        np.testing.assert_allclose(weights_of(plain)[name], weight, atol=1e-5, err_msg=name)


def test_dropout_draws_anew_for_any_batch(backend):
    plain = to_native(nn.Dropout(0.25), backend, np.ones((2, 400)))
    ones = np.ones((10, 400), np.float32)
    first, second = (native_outputs(backend.name, plain, ones, training=True) for _ in range(2))
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.04)
    assert first.max() == pytest.approx(4 / 3)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(native_outputs(backend.name, plain, ones), ones)


def test_the_frameworks_own_export_takes_it(backend, tmp_path):
    model = tiny_cnn().init(0).eval()
    plain, prefix = to_native(model, backend, IMAGES[:2]), str(tmp_path / "model")
    if backend.name == "paddle":
        import paddle

        plain.eval()
        paddle.jit.save(plain, prefix, [paddle.static.InputSpec([None, 1, 4, 6])])
        loaded = paddle.jit.load(prefix)
    else:
        import mindspore as ms

        ms.export(plain, ms.Tensor(IMAGES), file_name=prefix, file_format="MINDIR")
        loaded = ms.nn.GraphCell(ms.load(f"{prefix}.mindir"))
    found = native_outputs(backend.name, loaded, IMAGES)
    np.testing.assert_allclose(found, on_host(model)(IMAGES).numpy(), atol=1e-5)


def test_the_example_is_required():
    with pytest.raises(ConfigError, match="needs a batch"):
        to_native(tiny_cnn(), "paddle")
