"""What the data sets apart is not trained on, and its lists of names divide any format."""

import json
from pathlib import Path

import pytest

from tests.data.helpers import load, write_image
from unitrain.data import DataConfig, check_data
from unitrain.data.images.examples import files_of
from unitrain.errors import DataError

ALL = range(1, 9)
FLAT = [f"images/{n}.png" for n in ALL]
BOX = "0 0.5 0.5 0.5 0.5\n"


def write(root, images, files=()):
    for level, name in enumerate(images):
        write_image(root / name, level)
    for name, content in dict(files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def table(numbers):
    return "image,label\n" + "".join(f"{n}.png,{'ab'[n % 2]}\n" for n in numbers)


def listing(numbers):
    return "".join(f"images/{n}.png {n % 2}\n" for n in numbers)


def names(numbers, suffix=".png"):
    return "".join(f"{n}{suffix}\n" for n in numbers)


def coco(numbers, bbox=(1, 1, 4, 4), fields=lambda _: {}):
    images = [{"id": n, "file_name": f"{n}.png", **fields(n)} for n in numbers]
    boxes = [{"image_id": n, "category_id": 1, "bbox": bbox} for n in numbers]
    categories = [{"id": 1, "name": "cat"}]
    return json.dumps({"images": images, "annotations": boxes, "categories": categories})


def voc(name="cat", folder="", encoding=None):
    head = f'<?xml version="1.0" encoding="{encoding}"?>' if encoding else ""
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>"
    body = f"<folder>{folder}</folder><object><name>{name}</name>{box}</object>"
    return f"{head}<annotation>{body}</annotation>"


def numbers_in(splits):
    parts = (files_of(each.examples) for each in (splits.train, splits.val))
    return tuple(sorted(int(file.stem) for file in files) for files in parts)


def warnings_of(splits):
    inventory = splits.inventory
    return [*(str(each) for each in inventory.left_out if not each.expected), *inventory.notes]


LABEL_FILES = [("table", table, "csv"), ("list", listing, "txt"), ("coco", coco, "json")]
WHOLE = {
    "table": (FLAT, {"labels.csv": table(ALL)}),
    "coco": (FLAT, {"annotations.json": coco(ALL)}),
    "voc": (FLAT, {f"Annotations/{n}.xml": voc() for n in ALL}),
    "yolo": (FLAT, {"classes.txt": "cat", **{f"labels/{n}.txt": BOX for n in ALL}}),
    "folder": ([f"{'ab'[n % 2]}/{n}.png" for n in ALL], {}),
}


@pytest.mark.parametrize(("name", "text", "suffix"), LABEL_FILES)
@pytest.mark.parametrize(("stem", "numbers"), [("all", ALL), ("train", range(3, 9))])
def test_images_of_a_test_file_are_not_trained_on(tmp_path, name, text, suffix, stem, numbers):
    files = {stem: numbers, "val": [1, 2], "test": [3, 4]}
    write(tmp_path, FLAT, {f"{key}.{suffix}": text(value) for key, value in files.items()})
    splits = load(name, tmp_path)
    assert numbers_in(splits) == ([5, 6, 7, 8], [1, 2])
    [group] = (each for each in splits.inventory.left_out if "set apart" in each.reason)
    assert group.counts == {"image": 2}


@pytest.mark.parametrize(("name", "text", "suffix"), LABEL_FILES[1:])
def test_a_test_file_that_validates_is_not_trained_on(tmp_path, name, text, suffix):
    write(tmp_path, FLAT, {f"train.{suffix}": text(ALL), f"test.{suffix}": text([1, 2])})
    assert numbers_in(load(name, tmp_path)) == ([3, 4, 5, 6, 7, 8], [1, 2])


@pytest.mark.parametrize("name", WHOLE)
@pytest.mark.parametrize(
    ("pattern", "text"),
    [("dataSet/{}.txt", lambda x: names(x, "")), ("{}.csv", lambda x: "image\r\n" + names(x))],
)
def test_lists_of_names_divide_any_format(tmp_path, name, pattern, text):
    lists = {"train": [1, 2, 3, 4], "val": [5, 6], "test": [7, 8]}
    write(tmp_path, *WHOLE[name])
    write(tmp_path, [], {pattern.format(key): text(value) for key, value in lists.items()})
    splits = load(name, tmp_path)
    assert numbers_in(splits) == ([1, 2, 3, 4], [5, 6])
    assert not warnings_of(splits)


@pytest.mark.parametrize("name", ["table", "coco", "folder"])
def test_the_settings_name_lists_of_names(tmp_path, name):
    write(tmp_path, *WHOLE[name])
    write(tmp_path, [], {"x.tsv": names([1, 2, 3]), "y.tsv": names([4, 5, 99]), "z.tsv": "9.png"})
    splits = load(name, tmp_path, train=["x.tsv"], val=["y.tsv"])
    assert numbers_in(splits) == ([1, 2, 3], [4, 5])
    assert "1 name(s) in y.tsv fit no labelled image." in splits.inventory.notes
    with pytest.raises(DataError, match=r"z\.tsv names no image"):
        load(name, tmp_path, val=["z.tsv"])


def test_a_split_field_divides_coco(tmp_path):
    text = coco(ALL, fields=lambda n: {"split": "test" if n > 6 else "train"})
    write(tmp_path, FLAT, {"annotations.json": text})
    assert numbers_in(load("coco", tmp_path)) == ([1, 2, 3, 4, 5, 6], [7, 8])


@pytest.mark.parametrize("test_images", [[], ["test/1.png", "test/2.png"]])
def test_kaggles_test_ids_are_other_images(tmp_path, test_images):
    files = {"train.csv": table(ALL), "test.csv": "id\n1\n2\n", "sample_submission.csv": table([1])}
    splits = load("table", write(tmp_path, [*(f"train/{n}.png" for n in ALL), *test_images], files))
    assert sorted(n for part in numbers_in(splits) for n in part) == list(ALL)
    assert splits.inventory.sources["val"].startswith("a held-out part")
    assert not warnings_of(splits)


def test_the_lists_of_another_fold_take_nothing_away(tmp_path):
    files = {"train1": [1, 2, 3, 4], "test1": [5, 6], "train2": [5, 6], "test2": [1, 2]}
    write(tmp_path, FLAT, {f"{key}.txt": listing(value) for key, value in files.items()})
    splits = load("list", tmp_path, train=["train1.txt"], val=["test1.txt"])
    assert numbers_in(splits) == ([1, 2, 3, 4], [5, 6])


@pytest.mark.parametrize("file", ["train_test_split.txt", "test_list.mat"])
def test_a_split_that_cannot_be_read_is_named_and_counted_as_a_warning(tmp_path, file):
    root = write(tmp_path / "data", WHOLE["folder"][0], {file: "1 0\n"})
    report = check_data(DataConfig(name="folder", root=root), seed=0, picture=tmp_path / "a.png")
    assert f"held out at random, though {file} may give a split" in report.render()
    assert report.render().endswith("\n2 warnings found.")


@pytest.mark.parametrize("inner", ["train/test/{}", "train/{}/test"])
@pytest.mark.parametrize("has_val", [False, True])
def test_a_test_folder_inside_the_training_folder_is_a_split(tmp_path, inner, has_val):
    places = ["train/{}", inner, *["val/{}"] * has_val]
    images = [f"{x.format(c)}/{n}.png" for n, x in enumerate(places) for c in "ab"]
    splits = load("folder", write(tmp_path, images))
    assert (splits.classes, numbers_in(splits)) == (("a", "b"), ([0, 0], [1 + has_val] * 2))


def test_yolos_inner_folders_are_not_trained_on(tmp_path):
    stems = ["1", "val/2", "test/3"]
    files = {f"labels/{stem}.txt": BOX for stem in stems}
    files["data.yaml"] = "train: images\nval: images/val\ntest: images/test\nnames: [cat]\n"
    write(tmp_path, [f"images/{stem}.png" for stem in stems], files)
    assert numbers_in(load("yolo", tmp_path)) == ([1], [2])


def test_a_class_named_test_is_doubted_only_if_validation_lacks_it(tmp_path):
    write(tmp_path, [f"train/{c}/{n}.png" for c in ("a", "test") for n in (1, 2)])
    assert "is read as a class" in warnings_of(load("folder", tmp_path))[0]
    splits = load("folder", write(tmp_path, ["val/a/3.png", "val/test/3.png"]))
    assert (splits.classes, len(splits.train), warnings_of(splits)) == (("a", "test"), 4, [])


@pytest.mark.parametrize(
    ("photos", "others", "reason"),
    [
        ("x/{}/{}.png", "x/x/{}/{}.png", "class folders once more"),
        ("{}/images/{}.png", "{}/masks/{}.png", "masks of other images"),
        ("{}/{}.png", "{}/{}_mask.png", "masks of other images"),
        ("train/{}/{}.png", "val/{}{}.png", "in no class folders"),
        ("train/{}/images/{}.png", "val/images/{}{}.png", "in no class folders"),
    ],
)
def test_what_only_looks_like_a_class_or_a_photo_is_left_out(tmp_path, photos, others, reason):
    write(tmp_path, [x.format(c, n) for x in (photos, others) for c in "ab" for n in (1, 2)])
    splits = load("folder", tmp_path)
    assert (splits.classes, len(splits.train) + len(splits.val)) == (("a", "b"), 4)
    [group] = splits.inventory.left_out
    assert (reason in group.reason, group.counts) == (True, {"image": 4})


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("annotations images", "which are no classes"),
        ("cats_test cats_train dogs_test dogs_train", "a class and a split at once"),
    ],
)
def test_folders_that_are_no_classes_are_refused_unless_the_user_insists(tmp_path, folders, cause):
    write(tmp_path, [f"{folder}/{n}.png" for folder in folders.split() for n in (1, 2)])
    with pytest.raises(DataError, match=cause):
        load("folder", tmp_path)
    assert load("folder", tmp_path, train=["."]).classes == tuple(folders.split())


def test_wrapped_splits_are_found_beside_an_unlabelled_test_folder(tmp_path):
    images = [f"x/x/{s}/{c}/{n}.png" for n, s in enumerate(("train", "valid")) for c in "ab"]
    write(tmp_path, [*images, "test/test/9.png"])
    assert numbers_in(load("folder", tmp_path)) == ([0, 0], [1, 1])


def test_class_folders_in_images_are_found_beside_other_folders(tmp_path):
    write(tmp_path, [f"Images/{x}" for x in WHOLE["folder"][0]], {"Annotation/a/1": "<a/>"})
    assert load("folder", tmp_path).classes == ("a", "b")


@pytest.mark.parametrize(
    ("declared", "saved", "warnings"), [("GBK", "gbk", 0), (None, "gbk", 1), ("GBK", "utf-8", 0)]
)
def test_all_xml_files_give_one_class_one_name(tmp_path, caplog, declared, saved, warnings):
    # In GBK, 猫 alone is also valid UTF-8.
    texts = [voc("猫", folder, declared) for folder in ("", "安全帽数据集", "图片")]
    write(tmp_path, FLAT[:3], {f"xml/{n}.xml": x.encode(saved) for n, x in enumerate(texts, 1)})
    assert load("voc", tmp_path).classes == ("猫",)
    assert caplog.text.count("not in UTF-8") == warnings


def test_yolo_folders_that_number_their_classes_differently_are_refused(tmp_path):
    files = {"labels/train/classes.txt": "cat\ndog", "labels/val/classes.txt": "dog\ncat"}
    files |= {f"labels/{split}/1.txt": BOX for split in ("train", "val")}
    write(tmp_path, ["images/train/1.png", "images/val/1.png"], files)
    with pytest.raises(DataError, match=r"'dog' is class 1 in .* but 0 in"):
        load("yolo", tmp_path)
    chosen = tmp_path / "labels/val/classes.txt"
    assert load("yolo", tmp_path, label_names=chosen).classes == ("dog", "cat")


def test_coco_boxes_in_fractions_are_refused(tmp_path):
    write(tmp_path, FLAT, {"annotations.json": coco(ALL, bbox=(0.1, 0.2, 0.3, 0.4))})
    with pytest.raises(DataError, match="look like fractions"):
        load("coco", tmp_path)
    assert "look like fractions" in warnings_of(load("coco", tmp_path, on_error="skip"))[0]


def test_coco_paths_of_another_machine_are_found_among_local_ones(tmp_path):
    text = coco(
        ALL, fields=lambda n: {"file_name": f"{'/upload/3' if n % 2 else 'images'}/{n}.png"}
    )
    splits = load("coco", write(tmp_path, FLAT, {"result.json": text}), val_fraction=0)
    assert list(files_of(splits.train.examples)) == [Path(tmp_path, name) for name in FLAT]


@pytest.mark.parametrize(
    ("places", "files", "named"),
    [
        (("a/train_", "a/testA_", "b/train_"), {}, "a/train_1.png, a/testA_1.png"),
        (("a/set-TR/", "a/set-TE/", "b/set-TR/"), {}, "a/set-TR, a/set-TE"),
        (("a/", "b/"), {"metadata.csv": "id,split\n"}, "metadata.csv"),
        (("freight train/train_", "test tube/test_"), {}, None),
        (("a/blood_test_", "b/"), {}, None),
    ],
)
def test_names_that_suggest_a_split_get_a_warning(tmp_path, places, files, named):
    root = write(tmp_path, [f"{place}{n}.png" for place in places for n in ALL], files)
    notes = load("folder", root).inventory.notes
    assert [f"though {named} may give" in note for note in notes] == [True] * bool(named)
