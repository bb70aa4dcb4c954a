"""A detector through every command."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.detection.scenes import CLASSES, pictures, write_coco
from tests.toys import assert_same_run, losses, records, summary_of
from unitrain.cli import main
from unitrain.engine.checkpoint import Checkpoints
from unitrain.tasks.detection.suppression import overlaps

pytestmark = pytest.mark.slow_on("mindspore")

VAL = pictures(7, seed=1)
OTHER = {"mindspore": "paddle", "paddle": "mindspore"}
TINY = "model._target_=tests.detection.scenes.Tiny"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rectangles")
    write_coco(folder, "train", pictures(48))
    write_coco(folder, "val", VAL)
    return folder


@pytest.fixture(scope="module")
def data(root):
    return "data=coco", f"data.root={root}", "data.size=64", "data.width=96", "data.batch_size=8"


@pytest.fixture(scope="module")
def run(backend_name, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    recipe = "optimizer=adamw", "optimizer.lr=0.01", "train.epochs=50", "train.validate_every=20"
    gentle = "data.augment.mosaic=0.3", "data.augment.scale=0.1", "checkpoint.every_epochs=50"
    words = [TINY, *data, *recipe, *gentle, "train.ema=0.9", f"backend={backend_name}"]
    assert main([*words, f"out={folder}"]) == 0
    return folder


def predictions(cli, *words):
    return [json.loads(line) for line in cli("predict", *words).out.splitlines()]


def test_it_learns_and_the_report_shows_it(run):
    summary = summary_of(run)
    assert [line["epoch"] for line in records(run, "val")] == [20, 40, 50]
    assert (summary["classes"], summary["val"]["count"]) == (list(CLASSES), 7)
    assert summary["val"]["map50"] > 0.9
    assert (
        f"<td>red</td><td>{summary['val']['per_class'][2]:.3f}" in (run / "report.html").read_text()
    )


@pytest.mark.only_on("paddle")
def test_the_sanity_check_passes_a_detector_that_learns(cli, data, backend_name):
    recipe = "optimizer=adamw", "optimizer.lr=0.01", "train.sanity=true", "train.stop_after=1"
    cli(TINY, *data, *recipe, f"backend={backend_name}", "out=run")
    verdicts = [line.split()[0] for line in Path("run/sanity.txt").read_text().splitlines()]
    assert verdicts == ["ok"] * 5


@pytest.mark.only_on("paddle")
def test_pycocotools_gives_the_results_file_the_same_score(cli, run, root, backend_name):
    cli("eval", f"run={run}", f"backend={backend_name}", "output=val.json", "coco_results=r.json")
    val = json.loads(Path("val.json").read_text())
    assert val == summary_of(run)["val"]
    truth = COCO(root / "annotations/instances_val2017.json")
    truth.dataset["info"] = {}
    evaluation = COCOeval(truth, truth.loadRes("r.json"), "bbox")
    for stage in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        stage()
    assert evaluation.stats[:3] == pytest.approx([val["map"], val["map50"], val["map75"]])


@pytest.mark.only_on("paddle")
def test_predict_gives_boxes_in_the_images_own_pixels(cli, run, root, backend_name):
    words = f"run={run}", f"backend={backend_name}", f"input={root / 'val2017'}"
    for line, picture in zip(predictions(cli, *words, "pictures=drawn"), VAL, strict=True):
        for *box, label in picture.boxes:
            best = next(found for found in line["boxes"] if found["label"] == CLASSES[label])
            assert overlaps(np.array(box), np.array([best["xyxy"]])) > 0.5
        assert Image.open(f"drawn/{picture.name}.boxes.jpg").size == picture.size
    assert {len(line["boxes"]) for line in predictions(cli, *words, "detection.max_boxes=1")} == {1}
    assert not any(line["boxes"] for line in predictions(cli, *words, "min_score=1"))
    assert "not what the model" in cli("predict", *words, "detection.box_weight=1", code=2).err
    assert "It takes min_score=" in cli("predict", *words, "top_k=1", code=2).err
    Path("file").touch()
    assert "is a file" in cli("predict", *words, "pictures=file", code=2).err
    assert "is a folder" in cli("eval", f"run={run}", "coco_results=drawn", code=2).err


# The default tier has the export that ends in final boxes.
@pytest.mark.slow
def test_exports_give_the_checkpoints_boxes(cli, run, root, backend_name):
    photos, source = f"input={root / 'val2017'}", (f"run={run}", f"backend={backend_name}")
    expected = [box for line in predictions(cli, *source, photos) for box in line["boxes"]]
    exports = {
        "mindspore": {"m.mindir": [], "m.onnx": ["export.normalise=true"]},
        "paddle": {"folder": ["export.format=paddle"], "m.onnx": ["export.batch_size=2"]},
    }
    for name, options in exports[backend_name].items():
        cli("export", *source, f"output={name}", *options)
        found = [
            box for line in predictions(cli, f"artifact={name}", photos) for box in line["boxes"]
        ]
        assert [box["label"] for box in found] == [box["label"] for box in expected]
        for one, other in zip(found, expected, strict=True):
            assert one["xyxy"] == pytest.approx(other["xyxy"], abs=0.02)
            assert one["score"] == pytest.approx(other["score"], abs=1e-4)
    cli("export", *source, "output=int8.onnx", "export.int8=true", "export.max_drop=0.1")
    cli("eval", "artifact=int8.onnx", "output=val.json")
    assert json.loads(Path("val.json").read_text())["map50"] > 0.9
    # The card names the format, so data that has moved needs only its new place.
    shutil.copytree(root, "moved")
    cli("eval", "artifact=int8.onnx", "data.root=moved", "output=moved.json")
    assert Path("moved.json").read_text() == Path("val.json").read_text()


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_two_processes_match_one_and_the_other_backend_resumes(cli, launch, data, backend_name):
    recipe = [TINY, *data, "data.limit=16", "train.epochs=2", "train.log_every=1"]
    recipe += ["train.sync_bn=true", "optimizer.lr=0.002", f"backend={backend_name}"]
    cli(*recipe, "out=one")
    cli(*recipe, "out=broken", "train.stop_after=3")
    cli(*recipe, "out=broken")
    assert_same_run(Path("one"), Path("broken"))
    launch(*recipe, "devices=2", "out=two", "train.stop_after=2").finish()
    cli("eval", "run=two", f"backend={backend_name}", "data.batch_size=4", "output=val.json")
    alone, shared = json.loads(Path("val.json").read_text()), summary_of(Path("two"))["val"]
    assert shared["map50"] > 0
    assert shared == {**alone, "loss": pytest.approx(alone["loss"])}
    launch(*recipe, f"backend={OTHER[backend_name]}", "out=two").finish()
    np.testing.assert_allclose(losses(Path("two")), losses(Path("one")), 1e-4)


@pytest.mark.parametrize("backend_name", ["mindspore"])
def test_float16_follows_float32(cli, data, backend_name):
    recipe = TINY, *data, "train.stop_after=1", f"backend={backend_name}"
    cli(*recipe, "out=full")
    cli(*recipe, "out=half", "train.amp=O2")
    assert losses(Path("half")) != losses(Path("full"))
    assert losses(Path("half")) == pytest.approx(losses(Path("full")), rel=5e-3)


@pytest.mark.parametrize("backend_name", ["paddle"])
@pytest.mark.slow
def test_fine_tuning_keeps_head_and_anchors_only_for_the_same_classes(
    cli, data, root, backend_name
):
    recipe = "model=yolov5n", *data, f"backend={backend_name}", "train.stop_after=1", "mode=eager"
    cli(*recipe, "out=first", "data.limit=8")
    cli(*recipe, "out=same", "model.pretrained=first", "optimizer.lr=1e-9")
    shutil.copytree(root, "renamed")
    for file in Path("renamed/annotations").iterdir():
        file.write_text(file.read_text().replace('"green"', '"red"'))
    words = "out=other", "model.pretrained=first", "optimizer.lr=1e-9", "data.root=renamed"
    assert "has 3 classes, and the model has 2, so the head is reset" in cli(*recipe, *words).err
    first, same, other = (
        Checkpoints(Path(name)).load("last") for name in ("first", "same", "other")
    )
    assert first.task["detection"] == same.task["detection"] != other.task["detection"]
    for tuned, name in ((same, "head.0.weight"), (other, "stem.conv.weight")):
        np.testing.assert_allclose(
            tuned.state["model"][name], first.state["model"][name], atol=1e-6
        )
    assert other.state["model"]["head.0.weight"].shape[0] == 21
    photo = f"input={root / 'val2017' / VAL[0].name}", f"backend={backend_name}", "min_score=0"
    by_weights = predictions(cli, "model=yolov5n", "model.pretrained=first", *photo)
    assert by_weights == predictions(cli, "run=first", *photo)


@pytest.mark.slow
def test_yolov5_passes_compare(cli, data):
    words = "model=yolov5n", "model.width=0.125", "compare.steps=2", "compare.batch_size=2"
    assert "The sides agree" in cli("compare", *words, *data).out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model=resnet18"], "has boxes, and model=resnet18 classifies"),
        (["model=yolov5n", "data.size=50"], "multiples of 32"),
        (["model=yolov5n", "detection.max_targets=7"], "Set detection.max_targets=8"),
        (["model=yolov5n", "detection.anchors=[[1,2]]"], "nine pairs"),
        (["model=yolov5n", "train.label_smoothing=0.1"], "0 for a detector"),
        (["model=resnet18", "model.width=2"], "but for YOLOv5"),
    ],
)
def test_settings_that_do_not_fit_are_refused(cli, data, words, message):
    assert message in cli("compare", *data, *words, code=2).err


def test_a_classifier_takes_no_detection_settings_and_a_detector_no_labels(cli):
    assert "data=sample has no boxes" in cli("model=yolov5n", code=2).err
    assert "for detectors" in cli("detection.nms_iou=0.3", code=2).err


@pytest.mark.only_on("paddle")
def test_plain_onnx_runtime_gives_predicts_boxes(cli, run, root, backend_name):
    source = f"run={run}", f"backend={backend_name}"
    settings = "min_score=0.02", "detection.nms_iou=0.7", "detection.max_boxes=20"
    cli(
        "export",
        *source,
        *settings,
        "export.nms=true",
        "export.normalise=true",
        "output=model.onnx",
    )
    upright = Image.open(root / "val2017" / VAL[0].name)
    (exif := Image.Exif())[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save("photo.jpg", exif=exif)
    expected = predictions(cli, *source, *settings, "input=photo.jpg")[0]["boxes"]
    assert len(expected) > 2

    page = (Path(__file__).parents[2] / "docs/detection.md").read_text(encoding="utf-8")
    snippet = next(x for x in re.findall(r"(?s)```python\n(.*?)```", page) if "onnxruntime" in x)
    Path("unitrain.py").write_text("raise SystemExit('unitrain was imported')")
    printed = subprocess.check_output([sys.executable, "-c", snippet], text=True).splitlines()
    by_file = predictions(cli, "artifact=model.onnx", "input=photo.jpg", "min_score=0.02")[0][
        "boxes"
    ]
    for line, again, box in zip(printed, by_file, expected, strict=True):
        label, score, *corners = line.split()
        assert label == again["label"] == box["label"]
        assert [float(score), again["score"]] == pytest.approx([box["score"]] * 2, abs=1e-4)
        assert [*map(float, corners), *again["xyxy"]] == pytest.approx(box["xyxy"] * 2, abs=0.02)

    for setting in ("min_score=0.01", "detection.nms_iou=0.5", "detection.max_boxes=21"):
        error = cli("predict", "artifact=model.onnx", "input=photo.jpg", setting, code=2).err
        assert f"export again with {setting}" in error
    assert "drops scores below 0.02" in cli("eval", "artifact=model.onnx").err


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_final_boxes_score_as_in_validation_and_survive_quantising(cli, run, backend_name):
    words = f"run={run}", "export.nms=true", "export.min_score=0.001"
    cli("export", *words, "export.batch_size=2", "export.opset=11", "output=fixed.onnx")
    cli("eval", "artifact=fixed.onnx", "output=val.json")
    val = json.loads(Path("val.json").read_text())
    assert (val["map"], val["loss"]) == (pytest.approx(summary_of(run)["val"]["map"]), None)
    cli("export", *words, "export.int8=true", "export.max_drop=0.1", "output=int8.onnx")
    cli("eval", "artifact=int8.onnx", "output=val.json")
    assert json.loads(Path("val.json").read_text())["map50"] > 0.9
