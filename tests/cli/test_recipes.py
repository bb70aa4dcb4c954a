"""Every shipped experiment starts, and a ResNet trains on real photos."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.toys import losses, summary_of
from unitrain.data.images.formats.fashion_mnist import DEBIAN_COPY

EXPERIMENTS = sorted(p.stem for p in (Path(__file__).parents[2] / "conf/experiment").iterdir())


def debians_copy():
    if not DEBIAN_COPY.exists():
        pytest.skip("no dataset-fashion-mnist")
    return []


def imagenet_like():
    """A list of the layout that ImageNet's users have, with a flat val/."""
    rng = np.random.default_rng(0)
    for split, pattern in (("train", "train/n{label}/{n}.JPEG"), ("val", "val/{n}.JPEG")):
        names = {pattern.format(label=n % 2, n=n): n % 2 for n in range(4)}
        for name in names:
            Path("imagenet", name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (50, 70, 3), np.uint8)).save(
                Path("imagenet", name)
            )
        lines = [f"{name} {label}\n" for name, label in names.items()]
        Path("imagenet", f"{split}_list.txt").write_text("".join(lines))
    return ["data.root=imagenet", "data.size=64", "data.workers=1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "backend_name"),
    # MindSpore is slow to compile a detector, and tests/detection trains one there.
    [
        (name, "paddle" if n % 2 or "yolo" in name else "mindspore")
        for n, name in enumerate(EXPERIMENTS)
    ],
)
def test_each_experiment_takes_a_step(cli, request, monkeypatch, experiment, backend_name):
    monkeypatch.setenv("UNITRAIN_CACHE", str(Path("cache").absolute()))

    def real(name):
        return f"data.root={request.getfixturevalue('test_data') / name}"

    data = {
        "axons": lambda: [real("axons"), "data.size=64"],
        "banking77": lambda: [real("banking77")],
        "bccd_yolov5n": lambda: [real("bccd"), "data.size=64", "data.width=96"],
        "coco_yolov5s": lambda: [real("coco16"), "data.size=64", "data.workers=1"],
        "cifar10_resnet20": lambda: [real("cifar10-jpeg.tar.gz")],
        "fashion_mnist": debians_copy,
        "flowers_resnet50": lambda: [real("flower_photos"), "data.size=64"],
        "imagenet_resnet50": imagenet_like,
    }[experiment]()
    words = f"experiment={experiment}", f"backend={backend_name}", "data.batch_size=4"
    cli(*words, *data, "train.stop_after=1", "out=run")
    (loss,) = losses(Path("run"))
    chance = np.log(len(summary_of(Path("run"))["classes"]))
    # Dice adds about 2/3 to the cross entropy.
    chance += 0.67 * (experiment == "axons")
    # An untrained detector's boxes overlap little, which costs about the box weight of 9.6.
    assert loss == pytest.approx(9.6 + 1.2 * chance if "yolo" in experiment else chance, rel=0.75)


@pytest.mark.slow
def test_resnet18_trains_on_a_folder_of_photos_and_exports(cli, backend_name, test_data):
    data = (
        "data=folder",
        f"data.root={test_data / 'flower_photos'}",
        "data.size=64",
        "data.limit=64",
    )
    cli(f"backend={backend_name}", "model=resnet18", *data, "train.epochs=1", "out=run")
    summary = summary_of(Path("run"))
    assert summary["classes"] == ["daisy", "dandelion", "roses", "sunflowers", "tulips"]
    Path("moved").symlink_to(test_data / "flower_photos")
    cli("eval", "run=run", f"backend={backend_name}", "data.root=moved", "output=val.json")
    assert json.loads(Path("val.json").read_text()) == summary["val"]
    formats = {"mindspore": ("mindir", "mindcv"), "paddle": ("onnx", "paddle_vision")}[backend_name]
    for name in formats:
        cli("export", "run=run", f"export.format={name}")
    suffixes = {"mindspore": {".mindir", ".ckpt"}, "paddle": {".onnx", ".pdparams"}}[backend_name]
    assert {path.suffix for path in Path("run").glob("model.*")} == {*suffixes, ".txt"}
