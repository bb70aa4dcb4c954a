"""The `export` command's settings."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from scipy.special import softmax

from tests.export.photos import CLASSES, HEIGHT, WIDTH, on_one_backend, pixels, read_json
from tests.toys import summary_of
from unitrain.engine.checkpoint import Checkpoints

pytestmark = on_one_backend


def card_of(path):
    return json.loads({p.key: p.value for p in onnx.load(path).metadata_props}["unitrain"])


def test_the_file_says_how_to_use_it_with_no_unitrain(cli, run, photos):
    assert (
        "validation images in batches of 1 and 3"
        in cli("export", f"run={run}", "output=a.onnx").out
    )
    inside = (
        "export.normalise=true",
        "export.softmax=true",
        "export.batch_size=1",
        "export.opset=11",
    )
    cli("export", f"run={run}", "output=b.onnx", *inside)
    plain, whole = card_of("a.onnx"), card_of("b.onnx")
    assert plain["classes"] == whole["classes"] == CLASSES
    assert plain["inputs"] == [
        {"name": "image", "dtype": "float32", "shape": [None, 3, HEIGHT, WIDTH], "layout": "NCHW"}
    ]
    assert [card["outputs"][0]["name"] for card in (plain, whole)] == ["logits", "probabilities"]
    assert onnx.load("b.onnx").opset_import[0].version == 11

    image = pixels(min((photos / "roses").iterdir()))
    mean, std = (np.reshape(plain["preprocessing"][key], (3, 1, 1)) for key in ("mean", "std"))
    normalised = np.float32((image / 255 - mean) / std)
    (logits,) = onnxruntime.InferenceSession("a.onnx").run(["logits"], {"image": normalised})
    session = onnxruntime.InferenceSession("b.onnx")
    assert session.get_inputs()[0].shape == [1, 3, HEIGHT, WIDTH]
    (probabilities,) = session.run(["probabilities"], {"image": image})
    np.testing.assert_allclose(probabilities, softmax(logits, axis=1), atol=1e-5)


@pytest.mark.parametrize(("step", "ema"), [("best", True), ("last", False)])
def test_the_chosen_weights_are_the_ones_in_the_file(cli, run, step, ema):
    cli("export", f"run={run}", "output=a.onnx", f"checkpoint.load={step}", f"checkpoint.ema={ema}")
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load("a.onnx").graph.initializer}
    state = Checkpoints(run).load(step).state
    assert not np.array_equal(state["ema"]["fc.weight"], state["model"]["fc.weight"])
    np.testing.assert_array_equal(
        stored["fc.weight"], state["ema" if ema else "model"]["fc.weight"]
    )


def test_a_run_whose_data_is_gone_says_what_it_was_checked_on(cli, run, photos):
    moved = Path(shutil.copytree(run, "moved"))
    config = moved / "config.yaml"
    config.write_text(config.read_text().replace(photos.name, "gone"))
    result = cli("export", "run=moved")
    assert "gone" in result.err
    assert "Fashion-MNIST" in result.err
    assert "Fashion-MNIST" in result.out
    assert "calibrate" in cli("export", "run=moved", "export.int8=true", code=2).err
    assert "typo" in cli("export", "run=moved", "data=folder", "data.root=typo", code=2).err


def test_a_paddle_folder_keeps_the_other_files_in_it(cli, run):
    Path("served").mkdir()
    Path("served/notes.txt").write_text("mine")
    cli("export", f"run={run}", "export.format=paddle", "output=served")
    names = sorted(file.name for file in Path("served").iterdir())
    assert names == ["inference.json", "inference.pdiparams", "notes.txt", "unitrain.json"]
    assert read_json("served/unitrain.json")["classes"] == CLASSES


@pytest.mark.parametrize("via", ["unitrain", "paddle2onnx"])
@pytest.mark.slow_on("paddle", via="paddle2onnx")
def test_int8_is_smaller_and_reports_what_eval_then_finds(cli, run, via):
    words = f"run={run}", f"export.via={via}", "export.int8=true", "export.max_drop=0.05"
    report = cli("export", *words, "output=small.onnx").out
    rows = re.findall(r"(float32|int8) +([\d.]+) MB +([\d.]+)% +[\d.]+ ms", report)
    (_, size, accuracy), (_, small_size, small_accuracy) = rows
    assert float(small_size) < 0.5 * float(size)
    assert float(accuracy) == pytest.approx(100 * summary_of(run)["val"]["top1"], abs=0.006)
    cli("eval", "artifact=small.onnx", "output=val.json")
    assert float(small_accuracy) == pytest.approx(100 * read_json("val.json")["top1"], abs=0.006)
    stored = onnx.load("small.onnx").graph.initializer
    kernels = [t for t in stored if list(t.dims[2:]) == [3, 3]]
    assert {t.data_type for t in kernels} == {onnx.TensorProto.INT8}


def test_int8_that_costs_too_much_accuracy_leaves_no_file(cli, run, photos):
    """Ranges that are set on flat, mid-grey pictures clip everything in a photo."""
    for name in CLASSES:
        Path("flat/train", name).mkdir(parents=True)
        Image.new("RGB", (WIDTH, HEIGHT), (124, 116, 104)).save(f"flat/train/{name}/0.png")
    Path("flat/val").symlink_to(photos)
    words = f"run={run}", "export.int8=true", "data=folder", "data.root=flat", "data.limit=200"
    error = cli("export", *words, "output=small.onnx", code=1).err
    assert "export.max_drop is 0.015" in error
    assert "float32" in error
    assert [path.name for path in Path().iterdir()] == ["flat"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("output=a.pt", "End the name in .onnx or .mindir or .ms"),
        ("output=a.onnx export.format=mindir", "ends in .mindir"),
        ("output=a.onnx export.format=paddle", "Name a folder"),
        ("output=a.mindir export.int8=true", "export.int8 does not apply to mindir"),
        ("output=a.mindir export.opset=13", "export.opset does not apply"),
        ("output=a.onnx export.lite.quantise=weight", "export.lite does not apply"),
        ("output=a.ckpt export.softmax=true", "holds only weights"),
        ("export.opset=10", "export.via=paddle2onnx writes 10"),
        ("export.opset=11 export.int8=true", "from 13"),
        ("export.max_drop=1.5", "a fraction"),
        ("model.num_classes=1000", "has 5"),
        ("data.mean=[0.1]", "the model brings its own"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(cli, run, words, message):
    assert message in cli("export", f"run={run}", *words.split(), code=2).err
    assert not [*Path().iterdir(), *set(run.glob("model*")) - {run / "model.txt"}]
