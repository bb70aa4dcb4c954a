import sys

import numpy as np
import onnxruntime
import pytest

from tests.toys import blobs, tiny_cnn, trainer_for
from unitrain import TrainConfig, nn
from unitrain.errors import ConfigError, ExportError
from unitrain.export import export_model, onnx_writer
from unitrain.graph.frozen import FrozenModel
from unitrain.ops.spec import Spec


def frozen(model):
    model.init(0).eval()
    inputs = {"image": Spec((4, 1, 4, 6), "float32")}
    return FrozenModel.trace(lambda image: {"logits": model(image)}, inputs, model.variables())


def test_a_trainer_exports_the_average_that_it_validated(backend, tmp_path):
    trainer = trainer_for(backend, tmp_path, train=TrainConfig(ema=0.9))
    val = blobs(3, seed=1)
    summary = trainer.fit(blobs(24), val, epochs=2, batch_size=8)
    session = onnxruntime.InferenceSession(trainer.export(tmp_path / "model.onnx"))
    (logits,) = session.run(None, {"image": np.stack([image for image, _ in val])})
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits.diagonal())
    assert loss == pytest.approx(summary["val"]["loss"], rel=1e-5)


@pytest.mark.parametrize(
    ("op", "faulty"),
    [
        ("relu", lambda w, x: w("LeakyRelu", x, alpha=0.001)),
        ("batch_norm", lambda w, *xs, eps: w("BatchNormalization", *xs, epsilon=1e-3)),
        ("relu", lambda w, x: w("Sqrt", x)),
    ],
    ids=["slightly leaky", "another epsilon", "NaN"],
)
def test_a_wrong_conversion_is_caught_and_the_old_file_stays(tmp_path, monkeypatch, op, faulty):
    monkeypatch.setitem(onnx_writer.lowering.table, op, faulty)
    path = tmp_path / "model.onnx"
    path.write_text("an earlier export")
    with pytest.raises(ExportError, match="differs from the checkpoint's"):
        export_model(frozen(tiny_cnn()), path, {})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["an earlier export"]


def test_a_converter_that_aborts_leaves_the_caller_alive_and_no_file(tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\necho half > "$4"\necho "no such kernel" >&2\nkill -ABRT $$\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    with pytest.raises(ExportError, match=r"Converting to .mindir failed.*\n  no such kernel"):
        export_model(frozen(tiny_cnn()), tmp_path / "out" / "model.mindir", {})
    assert not list((tmp_path / "out").iterdir())


def test_a_model_that_needs_its_batch_size_exports_with_that_size(tmp_path, caplog):
    class MinusFirst(nn.Module):
        def forward(self, x):
            return (x - x[0]).flatten(1)

    export_model(frozen(MinusFirst()), tmp_path / "model.onnx", {})
    assert "batches of 4 only" in caplog.text
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").get_inputs()[0].shape[0] == 4


def test_a_name_without_a_known_suffix_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"End the name in .onnx or .mindir"):
        export_model(frozen(tiny_cnn()), tmp_path / "model.pt", {})
