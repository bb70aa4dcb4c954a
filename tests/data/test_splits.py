"""A split that the user made is used, and whatever is not used is counted."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.data.helpers import contents, idx_bytes, load, write_files, write_image, write_images
from unitrain.data import DataConfig, check_data, load_data
from unitrain.data.split_names import split_of
from unitrain.errors import ConfigError, DataError

TRAIN, VAL = [(10, 0), (11, 1)], [(20, 0), (21, 1)]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def write_split(root, pattern, level):
    """The pattern is a folder, or has a place for the class."""
    pattern = pattern if "{}" in pattern else pattern + "/{}"
    for label, name in enumerate(("cat", "dog")):
        write_image(root / pattern.format(name) / f"{level + label}.png", level + label)


def read(name, root, **settings):
    splits = load(name, root, **settings)
    return contents(splits.train), contents(splits.val)


def left_out(splits):
    return {
        place: dict(x.counts) for x in splits.inventory.left_out for place in list(x.places)[:1]
    }


@pytest.mark.parametrize(
    ("split", "names"),
    [
        ("train", "Training training_set train2017 TRAIN trainData train_images 训练集 訓練集"),
        ("trainval", "trainval train_val TrainVal2012"),
        ("val", "Validation valid val_set dev eval validationset 验证集 驗證集 vali"),
        ("test", "Testing test-dev test_set holdout 测试集 測試資料 tst"),
        (None, "trainer testudo freight_train interval invalid contest train_test_split"),
    ],
)
def test_a_name_means_its_split(split, names):
    assert {name: split_of(name) for name in names.split()} == dict.fromkeys(names.split(), split)


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("Training", "Testing"),
        ("training", "validation"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("pets_train", "my_test"),
        ("训练集", "验证集"),
        ("pets/v1/train", "pets/v1/valid"),
        ("train/images", "val/images"),
        ("{}/train", "{}/test"),
        ("{}", "{}/test"),
        ("photos", "test"),
        (".", "val"),
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_class_folders_keep_their_split(root, train, val, packed):
    write_split(root, train, 10)
    write_split(root, val, 20)
    (root / "README.md").touch()
    splits = load("folder", shutil.make_archive(root, "zip", root) if packed else root)
    assert (splits.classes, contents(splits.train)) == (("cat", "dog"), TRAIN)
    assert (contents(splits.val), splits.inventory.left_out) == (VAL, ())


@pytest.mark.parametrize(
    "names",
    [
        "bus/ car/ train/",
        "invalid/ valid/",
        "freight_train/ test_tube/",
        "testudo/ trainer/",
        "bus/2024/ car/2024/ train/2024/",
    ],
)
def test_classes_that_look_like_splits_stay_classes(root, names):
    write_images(root, {f"{name}{n}.png": n for name in names.split() for n in range(2)})
    assert load("folder", root).classes == tuple(x.split("/")[0] for x in names.split())


def test_what_is_in_no_split_is_counted_with_its_reason(root):
    for folder, level in {"train": 10, "val": 20, "test": 30, "train_old": 40}.items():
        write_split(root, folder, level)
    write_images(root, {"seg_pred/1.png": 1, "train/stray.png": 2, "train/no_label/1.png": 3})
    (root / "train/bird").mkdir()
    splits = load("folder", root)
    assert (contents(splits.train), contents(splits.val)) == (TRAIN, VAL)
    assert left_out(splits) == {
        "seg_pred/": {"image": 1},
        "test/": {"image": 2},
        "train/bird": {"empty folder": 1},
        "train/no_label/": {"image": 1},
        "train/stray.png": {"image": 1},
        "train_old/": {"image": 2},
    }
    text = check_data(DataConfig("folder", root), seed=0, picture=root.parent / "b.png").render()
    assert "warning: Left out 2 images (train_old/): training is on train; data.train=" in text
    assert "\nLeft out 2 images (test/): a test split" in text


@pytest.mark.parametrize("folder", ["test", "test/test", "test/unknown"])
def test_an_unlabelled_test_folder_is_neither_trained_on_nor_validation(root, folder):
    write_split(root, "train", 10)
    write_image(root / folder / "1.png", 99)
    splits = load("folder", root, val_fraction=0)
    assert (contents(splits.train), left_out(splits)) == (TRAIN, {"test/": {"image": 1}})


def test_shards_are_joined_and_trainval_loses_its_validation(root):
    for folder, level in {"train_1": 10, "train_2": 30, "val": 20}.items():
        write_split(root, folder, level)
    assert read("folder", root) == ([*TRAIN, (30, 0), (31, 1)], VAL)
    shutil.rmtree(root / "train_2")
    write_split((root / "train_1").rename(root / "trainval"), ".", 20)
    assert read("folder", root) == (TRAIN, VAL)


def test_a_doubtful_choice_points_to_the_settings_which_settle_it(root):
    for folder, level in {"train_day": 10, "train_night": 30, "val": 20}.items():
        write_split(root, folder, level)
    with pytest.raises(DataError, match=r"(?s)train_day, train_night.*data\.train=train_day"):
        load("folder", root)
    assert read("folder", str(root), train="train_day") == (TRAIN, VAL)
    both = read("folder", root, train=["train_day", "val"], val="train_night")
    assert both == (TRAIN + VAL, [(30, 0), (31, 1)])
    with pytest.raises(DataError, match=r"data\.val names typo"):
        load("folder", root, val="typo")
    with pytest.raises(ConfigError, match="both name"):
        load("folder", root, train="val", val="val")


def test_splits_with_unknown_names_are_pointed_out(root, caplog):
    write_split(root, "learn", 10)
    write_split(root, "check", 20)
    load("folder", root)
    assert "each has the folders cat, dog" in caplog.text
    assert read("folder", root, train="learn", val="check") == (TRAIN, VAL)


def test_check_data_finds_an_empty_split_a_problem(root):
    write_split(root, "val", 20)
    report = check_data(DataConfig("folder", root), seed=0, picture=root.parent / "b.png")
    assert [problem.cause for problem in report.problems] == ["There are no training images."]


def test_a_folder_name_in_another_encoding_leaves_its_neighbours_alone(root):
    names = [os.fsdecode("向日葵".encode("gbk")), "café", "玫瑰"]
    write_images(root, {f"{name}/{n}.png": n for name in names for n in range(2)})
    assert load("folder", root).classes == ("café", "向日葵", "玫瑰")


@pytest.mark.parametrize(
    ("train", "val", "names", "prefix"),
    [
        ("train.txt", "val.txt", "label.txt", "images/"),
        ("train_list.txt", "test_list.txt", "labels.txt", ""),
        ("meta/Training.txt", "meta/valid.txt", "classes.txt", "D:\\work\\pets\\"),
    ],
)
@pytest.mark.parametrize("name", ["list", "folder"])
def test_lists_give_the_split_wherever_they_are(root, name, train, val, names, prefix):
    for file, level in {train: 10, val: 20}.items():
        write_split(root, "images", level)
        (root / file).parent.mkdir(exist_ok=True)
        (root / file).write_text(f"{prefix}cat/{level}.png 0\n{prefix}dog/{level + 1}.png 1\n")
    (root / names).write_text("0 cat\n1 dog\n")
    write_image(root / "images/cat/forgotten.png", 99)
    (root / "training_log.txt").write_text("epoch 1")
    splits = load(name, root)
    assert (splits.classes, contents(splits.train)) == (("cat", "dog"), TRAIN)
    assert contents(splits.val) == VAL
    assert sum(each.counts["image"] for each in splits.inventory.left_out) == 1


@pytest.mark.parametrize(
    "names", [("10 euro", "20 euro"), ("name", "photo"), ("0 stars", "1 stars"), ("2 cent", "5 up")]
)
def test_plain_names_are_not_taken_for_numbers_or_a_header(root, names):
    write_images(root, {"a.png": 10, "b.png": 11})
    (root / "all.txt").write_text("a.png 0\nb.png 1\n")
    (root / "names").write_text("\n".join(names))
    config = DataConfig("list", str(root), label_names=str(root / "names"), val_fraction=0)
    assert load_data(config, seed=0).classes == names
    # A model that was trained before the classes had names.
    assert contents(load_data(config, seed=0, classes=("0", "1")).val)[1][1] == 1


def test_arrays_and_idx_files_leave_the_test_split_out_and_say_so(root, caplog):
    levels = {"train": 10, "val": 20, "test": 30}
    pixels = {k: np.full((2, 4, 4), [[[n]], [[n + 1]]], np.uint8) for k, n in levels.items()}
    for split, images in pixels.items():
        files = {"images-idx3": images, "labels-idx1": [0, 1]}
        write_files(root, {f"{split}-{key}-ubyte": idx_bytes(x) for key, x in files.items()})
    splits = load("idx", root)
    assert contents(splits.val) == VAL
    assert left_out(splits) == {"test-images-idx3-ubyte": {"other file": 2}}
    file = Path(root / "all.npz")
    labels = {f"y_{split}": [0, 1] for split in levels}
    np.savez(file, **{f"x_{split}": x for split, x in pixels.items()}, **labels)
    assert read("numpy", file) == (TRAIN, VAL)
    assert "Left out 2 array(s), in neither split: x_test (2, 4, 4)" in caplog.text


def test_lists_may_lie_outside_the_root(root):
    for split, level in {"train": 10, "val": 20}.items():
        write_images(root / split, {"0.png": level, "1.png": level + 1})
        (root.parent / f"{level}.txt").write_text("0.png 0\n1.png 1\n")
    assert read("list", root, train="../10.txt", val=root.parent / "20.txt") == (TRAIN, VAL)
