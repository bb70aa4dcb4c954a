"""The check that every export goes through, and what a failure leaves behind."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.toys import blobs, tiny_cnn, trainer_for
from unitrain import Classification, ExportConfig, TrainConfig, nn, ops
from unitrain.errors import ConfigError, DataError, ExportError, UnitrainError
from unitrain.export import onnx_lowering
from unitrain.export.samples import ExportData
from unitrain.export.verified import export_model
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
        ("relu", lambda w, x: w("Max", w("Relu", x), w.reduce("ReduceMean", x, (0,), True))),
    ],
    ids=["slightly leaky", "another epsilon", "NaN", "right only for one image"],
)
def test_a_wrong_conversion_is_caught_and_the_old_file_stays(tmp_path, monkeypatch, op, faulty):
    monkeypatch.setitem(onnx_lowering.lowering.table, op, faulty)
    path = tmp_path / "model.onnx"
    path.write_text("an earlier export")
    with pytest.raises(ExportError, match="differs from the checkpoint's"):
        export_model(frozen(tiny_cnn()), path, {})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["an earlier export"]


def test_the_models_own_images_show_a_fault_that_noise_does_not(monkeypatch, caplog):
    monkeypatch.setitem(
        onnx_lowering.lowering.table, "relu", lambda w, x: onnx_lowering.relu6(w, x)
    )
    model = frozen(nn.Sequential(nn.ReLU(), nn.Flatten()))
    assert export_model(model, Path("model.onnx"), {}).checked_on == "random noise"
    assert "the check runs on random noise" in caplog.text
    bright = [(image + 10, label) for image, label in blobs(4)]
    with pytest.raises(ExportError, match="differs"):
        export_model(model, Path("model.onnx"), {}, data=ExportData(Classification(), val=bright))


def test_a_converter_that_aborts_leaves_the_caller_alive_and_no_file(tmp_path):
    class Compares(nn.Module):
        def forward(self, x):
            return ops.take_along_axis(x.flatten(1), x.flatten(1).argmax(1).reshape(-1, 1), 1)

    config = ExportConfig(via="paddle2onnx", opset=10)
    with pytest.raises(ExportError, match=r"(?s)paddle2onnx failed \(exit code -6\).*opset"):
        export_model(frozen(Compares()), tmp_path / "out" / "model.onnx", {}, config)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.only_on("paddle")
def test_onnx_needs_neither_framework(run, tmp_path):
    for name in ("mindspore", "paddle"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a framework was imported')")
    for words in (["export", f"run={run}", "output=a.onnx"], ["eval", "artifact=a.onnx"]):
        # `-m` puts the working folder, with those two files, first on the path.
        subprocess.run([sys.executable, "-m", "unitrain", *words], check=True, timeout=300)


def test_a_model_that_needs_its_batch_size_exports_with_that_size(caplog):
    class MinusFirst(nn.Module):
        def forward(self, x):
            return (x - x[0]).flatten(1)

    model = frozen(MinusFirst())
    export_model(model, Path("model.onnx"), {})
    assert "batches of 4 only" in caplog.text
    assert onnxruntime.InferenceSession("model.onnx").get_inputs()[0].shape[0] == 4
    with pytest.raises(ConfigError, match="its batch size of 4"):
        export_model(model, Path("model.onnx"), {}, ExportConfig(batch_size=1))


def test_quantising_without_data_is_refused():
    with pytest.raises(DataError, match="needs images to calibrate on"):
        export_model(frozen(tiny_cnn()), Path("model.onnx"), {}, ExportConfig(int8=True))


@pytest.mark.parametrize("backend_name", ["paddle"])
@pytest.mark.slow
def test_a_model_that_paddle_inference_gets_wrong_by_default_is_pointed_out(backend_name, caplog):
    class SharedOperand(nn.Module):
        """With oneDNN on, the in-place pass lets the cosine overwrite its operand."""

        def forward(self, x):
            y = 2 - x.flatten(1)
            return ops.concat([ops.cos(y), y], 1)

    export_model(frozen(tiny_cnn()), Path("sound"), {}, ExportConfig("paddle"))
    assert "default settings" not in caplog.text
    export_model(frozen(SharedOperand()), Path("model"), {}, ExportConfig("paddle"))
    assert (
        "With its default settings, the vendor's runtime computes this model wrongly" in caplog.text
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend_name", "name", "settings"),
    [
        ("mindspore", "model.mindir", {}),
        ("paddle", "model.onnx", {}),
        ("paddle", "model", {"format": "paddle"}),
    ],
)
def test_a_full_disk_is_named_as_the_cause(backend_name, name, settings):
    model = frozen(nn.Sequential(nn.Flatten(), nn.Linear(24, 20_000)))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(UnitrainError, match=r"(?s)cannot be written.*Free some space"):
            export_model(model, Path(name), {}, ExportConfig(**settings))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path().iterdir())
