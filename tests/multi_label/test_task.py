"""Several labels: the figures against scikit-learn and PyTorch, and a run through the commands."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score, f1_score

from tests.toys import summary_of
from unitrain import MultiLabelClassification, UnitrainError
from unitrain.cli import main
from unitrain.data import Loader
from unitrain.engine.evaluation import evaluate
from unitrain.graph.executor import on_host

RNG = np.random.default_rng(0)
# Few distinct values, so that there are ties.
LOGITS = RNG.integers(-3, 4, (45, 4)).astype(np.float32)
TRUTH = (LOGITS + RNG.normal(0, 2, LOGITS.shape) > 1).astype(np.float32)
COLOURS = ("red", "green", "<b>blue")


def scored(task, truth=TRUTH):
    loader = Loader(list(zip(LOGITS, truth, strict=True)), 8, collate=task.collate)
    return evaluate(on_host(lambda image: {"logits": image}), task, loader.eval_batches())


def test_map_and_f1_are_scikit_learns():
    val, chosen = scored(MultiLabelClassification("abcd", threshold=0.8)), np.log(4) < LOGITS
    each = average_precision_score(TRUTH, LOGITS, average=None)
    assert [val["by_class"][name]["ap"] for name in "abcd"] == pytest.approx(each)
    assert val["map"] == pytest.approx(each.mean())
    assert val["f1"] == pytest.approx(f1_score(TRUTH, chosen, average="macro"))
    assert val["micro_f1"] == pytest.approx(f1_score(TRUTH, chosen, average="micro"))


def test_a_class_with_no_true_sample_does_not_count_in_map():
    val = scored(MultiLabelClassification("abcd"), TRUTH * [1, 1, 1, 0])
    assert val["by_class"]["d"]["ap"] is None
    assert val["map"] == pytest.approx(average_precision_score(TRUTH[:, :3], LOGITS[:, :3]))


def test_the_loss_is_pytorchs():
    weights = (1.0, 3.0, 0.5, 2.0)
    expected = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(weights))(
        torch.tensor(LOGITS), torch.tensor(TRUTH)
    )
    task = MultiLabelClassification("abcd", class_weights=weights)
    assert scored(task)["loss"] == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize("labels", [[0, 2, 3, 1], [0, 1], 1])
def test_labels_that_are_no_row_of_0_and_1_are_refused(labels):
    with pytest.raises(UnitrainError, match="a 0 or a 1 for each"):
        MultiLabelClassification("abcd").collate([(LOGITS[0], labels)])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each image has a bright patch in the channel of each of its labels."""
    folder, lines = tmp_path_factory.mktemp("colours"), ["image,labels,split"]
    (folder / "images").mkdir()
    for number in range(80):
        pixels, has = RNG.integers(60, size=(12, 12, 3), dtype=np.uint8), RNG.random(3) < 0.4
        for channel in np.flatnonzero(has):
            top, left = RNG.integers(7, size=2)
            pixels[top : top + 5, left : left + 5, channel] = 255
        Image.fromarray(pixels).save(folder / f"images/{number:02}.png")
        # One wrong label gives the report a mistake to show.
        has[2] ^= number == 79
        labels = "|".join(np.array(COLOURS)[has])
        lines.append(f"{number:02},{labels},{'train' if number < 64 else 'val'}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def run(backend_name, root, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    data = "data=table", f"data.root={root}", "data.batch_size=16", "data.augment.crop=none"
    recipe = "optimizer=adamw", "optimizer.lr=0.01", "train.epochs=12", "train.validate_every=12"
    words = *data, *recipe, "train.class_weights=balanced", f"backend={backend_name}", f"out={out}"
    assert main(list(words)) == 0
    return out


@pytest.mark.slow_on("mindspore")
def test_a_run_learns_and_its_export_predicts_what_eval_scores(
    cli, backend_name, run, root, tmp_path
):
    val, report = summary_of(run)["val"], (run / "report.html").read_text()
    assert val["map"] > 0.85
    assert "<td>&lt;b&gt;blue</td>" in report
    assert "Worst mistakes" in report
    model = f"run={run}", f"backend={backend_name}"
    cli("export", *model, "output=model.onnx")
    out = cli("predict", "artifact=model.onnx", f"input={root}/images", "multi_label.threshold=0.9")
    lines = [json.loads(line) for line in out.out.splitlines()][64:]
    chosen = [[name in [x["label"] for x in line["labels"]] for name in COLOURS] for line in lines]
    rows = (root / "labels.csv").read_text().splitlines()[65:]
    truth = [[name in row for name in COLOURS] for row in rows]
    shown = cli("eval", *model, "multi_label.threshold=0.9", "output=val.json").out
    val = json.loads((tmp_path / "val.json").read_text())
    assert val["f1"] == pytest.approx(f1_score(truth, chosen, average="macro"))
    assert f"{val['by_class']['red']['ap']:.4f}  red" in shown


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_a_hugging_face_folder_stays_multi_label(cli, backend_name, root, tmp_path):
    data, backend = (
        ("data=table", f"data.root={root}", "data.crop_fraction=1"),
        f"backend={backend_name}",
    )
    cli(*data, "model=resnet18", "train.steps=1", "data.batch_size=4", backend, "out=run")
    cli("export", "run=run", "export.format=hf", "output=hf")
    config = json.loads((tmp_path / "hf/config.json").read_text())
    assert config["problem_type"] == "multi_label_classification"
    cli("eval", "model.pretrained=hf", *data, backend, "output=val.json")
    val = json.loads((tmp_path / "val.json").read_text())
    assert val["loss"] == pytest.approx(summary_of(tmp_path / "run")["val"]["loss"], rel=1e-4)
