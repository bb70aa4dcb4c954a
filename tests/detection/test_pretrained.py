"""YOLOv5 weights of MindYOLO and PaddleYOLO."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unitrain
from tests.detection.scenes import pictures, write_voc
from tests.detection.with_libraries import ANCHORS
from tests.toys import losses
from unitrain import Detection, DetectionConfig, ops
from unitrain.cli import assembly
from unitrain.config.loading import load_config
from unitrain.engine.checkpoint import Checkpoints
from unitrain.errors import CheckpointError
from unitrain.models import ModelConfig, Weights, build_model, read_weights
from unitrain.models.formats.ckpt import encode_ckpt, read_ckpt
from unitrain.models.formats.pdparams import encode_pdparams, read_pdparams
from unitrain.models.vision.coco import COCO_ANCHORS, COCO_CLASSES
from unitrain.utils.cache import cached

WHEELS = "mindyolo==0.5.0", "paddledet==2.6.0"
FILES = {"mindspore": "ckpt", "paddle": "pdparams"}
SCALES = {"depth": 0.67, "width": 0.125}
IMAGES = np.random.default_rng(0).random((2, 3, 64, 96), np.float32)


def install(folder):
    options = "--quiet", "--no-deps", "--no-compile", f"--target={folder}"
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *WHEELS], check=True)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The file that each library saves. Its outputs for `IMAGES` are beside it."""
    libraries = cached(f"tests/{'-'.join(WHEELS).replace('==', '-')}", install)
    script, files = Path(__file__).with_name("with_libraries.py"), {}
    for name, suffix in FILES.items():
        folder, environment = (
            tmp_path_factory.mktemp(name),
            os.environ | {"PYTHONPATH": str(libraries)},
        )
        np.save(folder / "images.npy", IMAGES)
        subprocess.run([sys.executable, script, name], cwd=folder, env=environment, check=True)
        files[suffix] = folder / f"weights.{suffix}"
    return files


def model_of(weights):
    config = ModelConfig("yolov5n", **SCALES)
    return build_model(config, num_classes=80, input_shape=IMAGES.shape[1:], weights=weights).eval()


@pytest.mark.slow
@pytest.mark.parametrize("suffix", FILES.values())
def test_outputs_are_those_of_the_library(saved, suffix, backend):
    weights, theirs = (
        read_weights(str(saved[suffix])),
        np.load(saved[suffix].with_name("expected.npz")),
    )
    model = model_of(weights)
    task = Detection(weights.classes, config=DetectionConfig(weights.anchors))

    def outputs(image):
        maps = model(image)
        ours = task.predict(lambda _: maps, {"image": image})
        ours["scores"] = ops.sigmoid(ours["object_logits"][..., None]) * ops.sigmoid(
            ours["class_logits"]
        )
        return ours | {f"map{n}": x for n, x in enumerate(maps)}

    ours = unitrain.compile(outputs, backend)(IMAGES)
    assert np.ptp(theirs["map2"], axis=0).max() > 0.02, "The image must matter."
    for name, expected in theirs.items():
        # Boxes are in pixels, up to 1,500, so they are compared as shares of the image's width.
        unit = IMAGES.shape[3] if name == "boxes" else 1
        print(name, difference := np.abs(ours[name].numpy() - expected).max())
        assert difference / unit < 1e-3


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_every_command_starts_from_such_a_file(cli, saved, backend_name):
    write_voc(Path("voc"), "train", pictures(16))
    file, backend = saved["ckpt"], f"backend={backend_name}"
    model = f"model.pretrained={file}", "model=yolov5n", "model.depth=0.67", "model.width=0.125"
    data = "data=voc", "data.root=voc", "data.size=64", "data.val_fraction=0"
    photo = "input=voc/JPEGImages/p0_00.png", "detection.max_boxes=5"
    found = cli("predict", *model, *photo, "data.size=64", backend, "mode=eager")
    assert "MindYOLO, whose licence is Apache-2.0" in found.err
    cli("export", *model, "data.size=64", "output=m.onnx")
    boxes, again = (
        json.loads(each.out)["boxes"] for each in (found, cli("predict", "artifact=m.onnx", *photo))
    )
    assert [box["label"] for box in boxes] == [box["label"] for box in again] != []
    assert "blue" in cli("eval", *model, *data, backend, code=2).err

    recipe = "optimizer=adamw", "optimizer.lr=0.003", "train.epochs=6", "train.validate_every=6"
    still = (
        "data.augment.mosaic=0",
        "data.augment.scale=0",
        "checkpoint.every_epochs=6",
        "train.log_every=1",
    )
    cli(*model, *data, *recipe, *still, "data.batch_size=4", backend, "out=run")
    anchors = Checkpoints(Path("run")).load("last").task["detection"]["anchors"]
    assert np.reshape(anchors, (3, 6)).tolist() == ANCHORS
    assert max(losses(Path("run"))[-4:]) < min(losses(Path("run"))[:4])


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_the_moving_average_is_taken_and_other_networks_are_refused(saved, tmp_path, backend_name):
    average = read_ckpt(saved["ckpt"])
    both = {name.removeprefix("ema."): 2 * x for name, x in average.items()} | average
    (tmp_path / "both.ckpt").write_bytes(encode_ckpt(both))
    stem = read_weights(str(tmp_path / "both.ckpt")).state["stem.conv.weight"]
    assert np.array_equal(stem, average["ema.model.model.0.conv.weight"])
    state = read_pdparams(saved["pdparams"])
    fourth_map = {"yolo_head.yolo_output.3.bias": np.zeros(255)}
    (tmp_path / "p6.pdparams").write_bytes(encode_pdparams(state | fourth_map))
    with pytest.raises(CheckpointError, match="P6 models"):
        read_weights(str(tmp_path / "p6.pdparams"))


def published():
    """Stands for what `read_weights` gives for a library's file."""
    model = build_model(ModelConfig("yolov5n"), num_classes=80, input_shape=(3, 64, 64)).init(1)
    state = model.state() | {"head.1.bias": np.arange(255, dtype=np.float32)}
    return Weights(state, None, COCO_CLASSES, "file", COCO_ANCHORS, library="MindYOLO")


def test_a_head_for_other_classes_keeps_boxes_objectness_and_known_classes(caplog):
    caplog.set_level(logging.INFO)
    classes = "platelet", "Dog", "motorbike", "traffic_light"
    shape = {"num_classes": 4, "input_shape": (3, 64, 64)}
    weights = published()
    state = (
        build_model(ModelConfig("auto"), weights=weights, classes=classes, **shape).init(0).state()
    )
    fresh = build_model(ModelConfig("yolov5n"), **shape).init(0).state()
    assert "3 of the 4 classes (Dog, motorbike, traffic_light)" in caplog.text
    for name in ("head.1.bias", "head.2.weight"):
        ours, new = (each[name].reshape(3, 9, -1) for each in (state, fresh))
        theirs = weights.state[name].reshape(3, 85, -1)
        assert np.array_equal(ours[:, 5], new[:, 5])
        assert np.array_equal(np.delete(ours, 5, 1), theirs[:, [0, 1, 2, 3, 4, 21, 8, 14]])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p6.ckpt", {"model.model.0.conv.weight": [0], "model.model.33.stride": [8, 16, 32, 64]}),
        ("ppyoloe.pdparams", {"backbone.stem.conv1.conv.weight": [0], "yolo_head.proj": [0]}),
    ],
)
def test_other_detectors_are_refused_with_what_works(cli, name, content):
    encode = encode_ckpt if name.endswith(".ckpt") else encode_pdparams
    Path(name).write_bytes(encode({key: np.array(x) for key, x in content.items()}))
    error = cli("export", f"model.pretrained={name}", code=2).err
    assert "P6 models" in error
    assert "Use the YOLOv5 n, s, m, l or x of MindYOLO" in error


def test_a_detector_of_transformers_is_refused_with_what_works(cli):
    Path("detr").mkdir()
    config = {"model_type": "detr", "architectures": ["DetrForObjectDetection"]}
    Path("detr/config.json").write_text(json.dumps(config))
    Path("detr/model.safetensors").touch()
    assert "Use the YOLOv5" in cli("export", "model.pretrained=detr", code=2).err


def test_fine_tuning_has_settings_of_its_own_unless_some_are_given(monkeypatch):
    monkeypatch.setattr(assembly, "pretrained_weights", lambda config: published())
    write_voc(Path("voc"), "train", pictures(8))

    def settings(*words):
        words = ["model.pretrained=file", "data=voc", "data.root=voc", "data.size=64", *words]
        made = assembly.assemble(load_config(words))
        assert made.task.anchors == COCO_ANCHORS
        return type(made.optimizer).__name__, made.config.train.epochs

    assert settings() == settings("model=yolov5n") == ("AdamW", 30)
    assert settings("optimizer=sgd", "train.epochs=2") == ("SGD", 2)
