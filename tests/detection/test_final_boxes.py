"""`export.nms`, on an untrained detector, whose boxes are many and crowded."""

from pathlib import Path

import numpy as np
import pytest

from tests.detection.scenes import CLASSES, Tiny
from tests.export.test_check import frozen
from tests.toys import tiny_cnn
from unitrain import Classification, Detection, DetectionConfig, ExportConfig, Trainer, optim
from unitrain.data.images.preprocessing import Frame
from unitrain.errors import ConfigError, ExportError
from unitrain.export import onnx_lowering
from unitrain.export.verified import export_model
from unitrain.graph.executor import on_host
from unitrain.graph.frozen import FrozenModel
from unitrain.inference import load_artifact
from unitrain.ops.spec import Spec
from unitrain.tasks.detection.suppression import detections
from unitrain.tasks.predictions import row_of

IMAGES = np.random.default_rng(0).normal(size=(3, 3, 64, 64)).astype(np.float32)
FRAMES = [Frame(0, 20, 64, 24, 640, 240), Frame(16, 0, 32, 64, 50, 100), Frame.whole(64, 64)]


def detector(**settings):
    task, model = Detection(CLASSES, config=DetectionConfig(**settings)), Tiny().init(0).eval()
    for parameter in model.parameters().values():
        parameter.set(parameter.numpy() * (2.5 if parameter.ndim == 4 else 1))
    inputs = {"image": Spec(IMAGES.shape, "float32")}
    return task, FrozenModel.trace(lambda **x: task.predict(model, x), inputs, model.variables())


def assert_as_on_host(results, outputs, config, min_score):
    for row, frame in enumerate(FRAMES):
        expected = detections(row_of(outputs, row), frame, config, min_score)
        padding = np.tile([0, 0, 0, 0, 0, -1], (config.max_boxes - len(expected), 1))
        found = np.column_stack([results[name][row] for name in ("boxes", "scores", "labels")])
        assert results["count"][row] == len(expected)
        np.testing.assert_allclose(found, np.concatenate([expected, padding]), 1e-4, 1e-3)


def outputs_of(model):
    return {name: x.numpy() for name, x in on_host(model)(image=IMAGES).items()}


@pytest.mark.parametrize(
    ("min_score", "most", "iou"),
    [(0.3, 40, 0.3), (0, 4, 0), (0, 800, 0.6), (0.3, 300, 1), (1, 5, 0.6)],
    ids=["usual", "few candidates", "more room than boxes", "no suppression", "no box"],
)
def test_the_graph_gives_the_hosts_boxes(min_score, most, iou):
    task, model = detector(max_boxes=most, nms_iou=iou)
    ending, frames = task.with_nms(min_score)[1], np.int32(FRAMES)
    function = on_host(lambda image, frame: ending.apply(model(image=image), {"frame": frame}))
    results = {name: x.numpy() for name, x in function(IMAGES, frames).items()}
    assert_as_on_host(results, outputs := outputs_of(model), task.config, min_score)
    assert ending.fault(results, outputs, {"frame": frames}, 1e-4) is None


@pytest.mark.parametrize(("min_score", "most"), [(0.3, 300), (1, 5)])
def test_onnx_gives_the_hosts_boxes(min_score, most):
    task, model = detector(max_boxes=most, nms_iou=0.3)
    export_model(
        model, Path("m.onnx"), task.describe(), ExportConfig(nms=True, min_score=min_score)
    )
    results = load_artifact("m.onnx")(image=IMAGES, frame=np.int32(FRAMES))
    assert_as_on_host(results, outputs_of(model), task.config, min_score)


@pytest.mark.slow
def test_the_frameworks_formats_give_the_hosts_boxes(backend_name):
    task, model = detector(nms_iou=0.3)
    name, format_ = {"mindspore": ("m.mindir", "mindir"), "paddle": ("m", "paddle")}[backend_name]
    export_model(model, Path(name), task.describe(), ExportConfig(format_, nms=True))
    exported = load_artifact(name)
    results = exported(image=IMAGES, frame=np.int32(FRAMES))
    assert_as_on_host(results, outputs_of(model), task.config, 0.25)
    # All boxes lie outside this frame.
    nothing = exported(image=IMAGES[:1], frame=np.int32([[9000, 0, 9, 9, 9, 9]]))
    assert (nothing["count"], nothing["labels"].max(), nothing["scores"].max()) == (0, -1, 0)


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        ({"nms_iou": 0.5}, "has not suppressed"),
        ({"nms_iou": 0.1}, "lacks a box"),
        ({"min_score": 0.4}, "lacks a box"),
        ({"min_score": 0.2}, "that the checkpoint lacks"),
        ({"shift": 1}, "that the checkpoint lacks"),
    ],
)
def test_the_check_finds_other_boxes(theirs, message):
    task, model = detector(nms_iou=0.3)
    outputs, config = outputs_of(model), DetectionConfig(nms_iou=theirs.get("nms_iou", 0.3))
    found = detections(row_of(outputs, 0), FRAMES[0], config, theirs.get("min_score", 0.3))[None]
    results = {"boxes": found[..., :4] + theirs.get("shift", 0), "scores": found[..., 4]}
    results |= {"labels": found[..., 5], "count": np.array([found.shape[1]])}
    assert message in task.with_nms(0.3)[1].fault(
        results, outputs, {"frame": np.int32(FRAMES[:1])}, 1e-4
    )


def test_a_wrong_suppression_is_not_written(monkeypatch):
    def lenient(w, *operands, iou, **settings):
        return onnx_lowering.nms(w, *operands, iou=iou + 0.1, **settings)

    monkeypatch.setitem(onnx_lowering.lowering.table, "nms", lenient)
    task, model = detector()
    with pytest.raises(ExportError, match="has not suppressed"):
        export_model(model, Path("m.onnx"), task.describe(), ExportConfig(nms=True))
    assert not list(Path().iterdir())


def test_what_it_does_not_apply_to_is_refused():
    with pytest.raises(ConfigError, match="for detectors, and this is a classifier"):
        export_model(
            frozen(tiny_cnn()), Path("m.onnx"), Classification().describe(), ExportConfig(nms=True)
        )
    task, model = detector()
    with pytest.raises(ConfigError, match="does not apply to lite"):
        export_model(model, Path("m.ms"), task.describe(), ExportConfig(nms=True))
    with pytest.raises(ConfigError, match=r"left out with export\.nms"):
        ExportConfig(nms=True, via="paddle2onnx")
    with pytest.raises(ConfigError, match=r"without export\.nms"):
        ExportConfig(min_score=0.5)


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_a_trainer_exports_final_boxes(backend):
    samples = [{"image": x, "boxes": [[8, 8, 40, 50]], "labels": [1]} for x in IMAGES]
    task = Detection(CLASSES, config=DetectionConfig(max_boxes=7))
    trainer = Trainer(Tiny(), optim.SGD(lr=0.01), task=task, backend=backend, mode="eager")
    trainer.fit(samples, epochs=1, batch_size=3)
    path = trainer.export("m.onnx", ExportConfig(nms=True, min_score=0.1))
    assert load_artifact(path)(image=IMAGES, frame=np.int32(FRAMES))["count"].tolist() == [7] * 3
