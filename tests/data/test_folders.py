import os
import shutil
from collections import Counter

import pytest

from tests.data.helpers import contents, load, write_image, write_images
from unitrain.errors import ConfigError, DataError

TRAIN = {"train/cat/1.jpg": 1, "train/dog/1.JPEG": 2, "train/玫瑰/deep/照片.Png": 3}


@pytest.fixture
def split(tmp_path):
    return write_images(tmp_path / "data", {**TRAIN, "val/玫瑰/1.jpg": 4})


@pytest.fixture
def unsplit(tmp_path):
    levels = {f"{'ab'[level // 10]}/{level:02}.png": level for level in range(15)}
    return write_images(tmp_path / "data", levels)


def test_litter_is_no_class_and_a_class_missing_from_val_renumbers_nothing(split):
    litter = ["__MACOSX/cat/1.jpg", ".ipynb_checkpoints/1.jpg", "cat/._1.jpg", "cat/Thumbs.db"]
    write_images(split / "train", dict.fromkeys(litter, 99))
    (split / "train/bird").mkdir()
    splits = load("folder", split)
    assert splits.classes == ("cat", "dog", "玫瑰")
    assert contents(splits.train) == [(1, 0), (2, 1), (3, 2)]
    assert contents(splits.val) == [(4, 2)]


def test_ignored_files_are_mentioned(split, caplog):
    (split / "train/cat/2.heic").touch()
    load("folder", split)
    assert "Left out 1 other file (train/cat/2.heic)" in caplog.text


def test_a_class_that_only_validation_has_is_refused(split):
    write_image(split / "val/cats/1.jpg", 5)
    with pytest.raises(DataError, match="has the class 'cats', which has no images in"):
        load("folder", split)


def test_val_is_preferred_to_test_which_otherwise_serves(split):
    write_image(split / "test/dog/1.jpg", 5)
    assert contents(load("folder", split).val) == [(4, 2)]
    shutil.rmtree(split / "val")
    assert contents(load("folder", split).val) == [(5, 1)]


def test_a_class_may_be_called_train(tmp_path):
    write_images(tmp_path, {f"{name}/{i}.png": i for name in ("bus", "train") for i in range(2)})
    assert load("folder", tmp_path).classes == ("bus", "train")


def test_unlabelled_train_and_test_folders_are_not_taken_for_two_classes(tmp_path):
    write_images(tmp_path, {f"{name}/1.png": 1 for name in ("train", "test", "masks")})
    with pytest.raises(DataError, match=r"(?s)train has no class folders.*data=list"):
        load("folder", tmp_path)


def test_links_are_followed_but_not_in_circles(split, tmp_path):
    (split / "train/eel").symlink_to(write_image(tmp_path / "eels/1.jpg", 7).parent)
    (split / "train/cat/2.jpg").symlink_to(tmp_path / "eels/1.jpg")
    assert contents(load("folder", split).train) == [(1, 0), (7, 0), (2, 1), (7, 2), (3, 3)]
    (split / "train/cat/loop").symlink_to("..")
    with pytest.raises(DataError, match="loop is a link to a folder that holds it"):
        load("folder", split)


def test_folder_names_in_gbk_give_readable_classes(tmp_path):
    # In GBK the first of these is also valid UTF-8, for another character.
    names = [os.fsdecode(name.encode("gbk")) for name in ("猫", "狗")]
    write_images(tmp_path, {f"{name}/{i}.png": i for name in names for i in range(2)})
    assert load("folder", tmp_path).classes == ("狗", "猫")


def test_the_seed_holds_out_a_share_of_each_class(unsplit):
    splits = load("folder", unsplit, seed=1)
    assert Counter(label for _, label in contents(splits.val)) == {0: 2, 1: 1}
    assert sorted(contents(splits.train) + contents(splits.val)) == [
        (i, i // 10) for i in range(15)
    ]
    assert contents(load("folder", unsplit, seed=1).val) == contents(splits.val)
    assert contents(load("folder", unsplit, seed=2).val) != contents(splits.val)


def test_every_nth_file_of_each_class_can_be_held_out(unsplit):
    assert contents(load("folder", unsplit, val_every=4).val) == [(3, 0), (7, 0), (13, 1)]


def test_the_flowers_split_is_every_fifth_photo(flower_photos):
    splits = load("folder", flower_photos, val_every=5)
    assert splits.classes == ("daisy", "dandelion", "roses", "sunflowers", "tulips")
    expected = [
        f for name in splits.classes for f in sorted((flower_photos / name).iterdir())[4::5]
    ]
    examples = splits.val.examples
    assert [examples.images.path(row) for row in examples.rows] == expected
    assert (len(splits.train), len(splits.val)) == (800, 200)


def test_limit_is_balanced_over_the_classes(unsplit):
    train = load("folder", unsplit, val_every=5, limit=4).train
    assert contents(train) == [(0, 0), (1, 0), (10, 1), (11, 1)]


def test_other_data_follows_the_models_classes_by_name(unsplit):
    splits = load("folder", unsplit, classes=["b", "x", "a"], val_fraction=1)
    assert splits.classes == ("b", "x", "a")
    assert contents(splits.val) == [(level, 2 if level < 10 else 0) for level in range(15)]
    with pytest.raises(DataError, match=r"10\.png: the model has no class named 'b'"):
        load("folder", unsplit, classes=["a", "x"])


def test_a_lone_validation_split_can_be_evaluated(split):
    shutil.rmtree(split / "train")
    splits = load("folder", split, classes=["cat", "dog", "玫瑰"])
    assert (len(splits.train), contents(splits.val)) == (0, [(4, 2)])


def test_num_classes_may_exceed_the_folders_but_not_fall_short(split):
    assert load("folder", split, num_classes=4).classes == ("cat", "dog", "玫瑰", "unused 3")
    with pytest.raises(DataError, match=r"照片\.Png: label 2, but model\.num_classes is 2"):
        load("folder", split, num_classes=2)


def test_the_fingerprint_survives_a_move_but_no_change(split, tmp_path):
    original = load("folder", split).fingerprint
    moved = shutil.copytree(split, tmp_path / "elsewhere")
    assert load("folder", moved).fingerprint == original
    write_image(moved / "train/cat/1.jpg", 200)
    (split / "val/玫瑰").rename(split / "val/dog")
    assert (
        len({original, load("folder", moved).fingerprint, load("folder", split).fingerprint}) == 3
    )


def test_a_wrong_root_is_explained(unsplit):
    with pytest.raises(ConfigError, match=r"data=folder needs data\.root"):
        load("folder", None)
    with pytest.raises(DataError, match="does not exist"):
        load("folder", unsplit / "typo")
    with pytest.raises(DataError, match="has no class folders"):
        load("folder", unsplit / "a")
    shutil.rmtree(unsplit / "b")
    with pytest.raises(DataError, match=r"has 1 class\(es\), \['a'\]"):
        load("folder", unsplit)
