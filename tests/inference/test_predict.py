"""`predict` and `Predictor` on ordinary and on awkward input."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy.special import softmax

from tests.export.photos import CLASSES, HEIGHT, WIDTH, json_lines, on_one_backend, pixels
from tests.toys import summary_of
from unitrain import Predictor
from unitrain.data import DataConfig, load_data

pytestmark = on_one_backend


@pytest.fixture
def rose(photos):
    return min((photos / "roses").iterdir())


def test_scores_are_the_softmax_of_the_models_output(cli, onnx_file, rose):
    Image.open(rose).resize((WIDTH, HEIGHT)).save("small.png")
    words = f"artifact={onnx_file}", "input=small.png", "top_k=2", "runtime.providers=[cpu]"
    (line,) = json_lines(cli("predict", *words).out)
    mean, std = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 3, 1, 1))
    image = np.float32((pixels("small.png") / 255 - mean) / std)
    scores = softmax(onnxruntime.InferenceSession(onnx_file).run(None, {"image": image})[0][0])
    assert line == {
        "file": "small.png",
        "top": [
            {"index": i, "label": CLASSES[i], "score": pytest.approx(scores[i], abs=1e-5)}
            for i in np.argsort(-scores)[:2]
        ],
    }


def test_its_labels_add_up_to_the_logged_accuracy(run, photos, backend):
    config = DataConfig("folder", photos, limit=160)
    examples = load_data(config, seed=0).val.examples
    files = [examples.images.path(row) for row in examples.rows]
    predictions = Predictor.from_run(run, backend).predict(files, batch_size=32)
    right = [p.top[0].label == p.file.parent.name for p in predictions]
    assert np.mean(right) == summary_of(run)["val"]["top1"]


@pytest.mark.parametrize("batch_size", [1, 64])
def test_an_unreadable_image_gets_its_own_line_and_the_rest_go_on(cli, onnx_file, rose, batch_size):
    Path("in/深/.cache").mkdir(parents=True)
    for name in ("a.jpg", "深/c (1).JPG", "深/.cache/hidden.jpg", "notes.txt"):
        shutil.copy(rose, Path("in", name))
    Path("in/b.jpg").write_bytes(rose.read_bytes()[:2000])
    Path("in/深/loop").symlink_to(Path("in").resolve())
    words = f"artifact={onnx_file}", "input=in", f"data.batch_size={batch_size}"
    result = cli("predict", *words, "output=results/all.jsonl", code=2)
    first, broken, last = json_lines(Path("results/all.jsonl").read_text())
    assert [Path(line["file"]).name for line in (first, broken, last)] == [
        "a.jpg",
        "b.jpg",
        "c (1).JPG",
    ]
    assert first["top"][0]["label"] == last["top"][0]["label"]
    assert set(broken) == {"file", "error"}
    assert "1 of 3 images" in result.err
    assert "notes.txt" in result.err
    assert first["top"][0]["label"] in result.out.splitlines()[0]


def test_results_stream_from_input_that_never_ends(onnx_file, rose):
    predictions = Predictor.from_artifact(onnx_file).predict(itertools.repeat(rose), batch_size=2)
    assert len({prediction.top for prediction in itertools.islice(predictions, 6)}) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Give input="),
        ("input=nowhere.jpg", "nowhere.jpg"),
        ("input=empty", "has no images"),
        ("input=a.jpg data.size=64", "the model brings its own"),
        ("input=a.jpg top_k=0", "top_k is 0"),
        ("input=a.jpg run=empty", "Give only one"),
        ("input=a.jpg model.num_classes=1000", "has 5"),
        ("input=a.jpg runtime.providers=[CUDA,CPU]", "no provider CUDA"),
        ("input=a.jpg device=xpu", "export.format=paddle"),
    ],
)
def test_a_mistake_is_named_and_earlier_results_stay(cli, onnx_file, rose, words, message):
    Path("empty").mkdir()
    shutil.copy(rose, "a.jpg")
    Path("out.jsonl").write_text("earlier")
    words = f"artifact={onnx_file}", "output=out.jsonl", *words.split()
    assert message in cli("predict", *words, code=2).err
    assert [file.read_text() for file in Path().glob("out*")] == ["earlier"]
