import numpy as np
import pytest
from PIL import Image

from tests.data.helpers import write_images
from unitrain.data import AugmentConfig, DataConfig, check_data


@pytest.mark.parametrize("workers", [0, 1])
def test_every_problem_is_listed_by_file_and_line(tmp_path, workers):
    write_images(tmp_path, {"a.png": 1, "b.png": 2, "c.png": 3, "a2.png": 1, "b2.png": 2})
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    (tmp_path / "train_list.txt").write_text(
        "a.png 0\nb.png 1\nb.png one\nc.png 12\nc.png -1\ngone.png 0\nb2.png 0\n"
    )
    (tmp_path / "val_list.txt").write_text("c.png 1\ncut.png 1\na2.png 0\n")
    config = DataConfig(name="list", root=tmp_path, workers=workers)
    report = check_data(config, seed=0, picture=tmp_path / "batch.png", num_classes=2)

    assert [problem.cause.replace(f"{tmp_path}/", "") for problem in report.problems] == [
        "train_list.txt, line 3: 'b.png one' is not an image and its label.",
        "train_list.txt, line 4: label 12, but model.num_classes is 2 (labels run 0 to 1).",
        "train_list.txt, line 5: label -1, but labels count from 0.",
        "gone.png (train_list.txt, line 6) cannot be read: there is no such file.",
        "cut.png (val_list.txt, line 2) cannot be read: it is not an image in a known format "
        "(JPEG, PNG, WEBP, BMP, GIF, TIFF, PPM).",
        "The same picture has two labels: "
        "b.png (train_list.txt, line 2) and b2.png (train_list.txt, line 7).",
        "The same picture is in both training and validation: "
        "a.png (train_list.txt, line 1) and a2.png (val_list.txt, line 3).",
    ]
    assert report.counts == [("0", 2, 1), ("1", 1, 1)]
    assert all(problem.cause in report.render() for problem in report.problems)
    assert report.render().endswith("7 problems found.")


def test_clean_data_gets_its_counts_and_a_picture_in_true_colours(tmp_path):
    levels = {"train/cat/1.png": 40, "train/玫瑰/1.png": 200, "val/cat/1.png": 90}
    config = DataConfig(name="folder", root=write_images(tmp_path / "data", levels))
    picture = tmp_path / "new" / "batch.png"
    assert check_data(config, seed=0, picture=picture).render().splitlines() == [
        f"train: {config.root}/train",
        f"val: {config.root}/val",
        "",
        "label     train       val  class",
        "    0         1         1  cat",
        "    1         1         0  玫瑰",
        "              2         1  total",
        "",
        f"An augmented training batch is drawn in {picture}.",
        "",
        "No problems found.",
    ]
    assert set(np.asarray(Image.open(picture))[80].ravel()) == {40, 200, 255}


def test_the_picture_shows_the_augmentation(tmp_path):
    for name, augment in {"plain": AugmentConfig(), "mixed": AugmentConfig(cutmix=1)}.items():
        check_data(DataConfig(limit=10, augment=augment), seed=0, picture=tmp_path / f"{name}.png")
    plain, mixed = (np.asarray(Image.open(tmp_path / f"{n}.png"))[:160] for n in ("plain", "mixed"))
    assert 0.3 < (plain == mixed).mean() < 0.95


def test_data_that_cannot_be_opened_is_reported_too(tmp_path):
    report = check_data(DataConfig(name="list", root=tmp_path), seed=0, picture=tmp_path / "b.png")
    assert "has no train_list.txt" in report.render()
    assert (len(report.problems), report.picture) == (1, None)
