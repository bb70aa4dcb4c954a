"""COCO, Pascal VOC and YOLO text, as tools and people really write them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.detection.scenes import (
    CLASSES,
    WRITERS,
    Picture,
    coco_document,
    load,
    original_boxes,
    pictures,
    write_coco,
)
from unitrain.data import DataConfig, check_data
from unitrain.errors import ConfigError, DataError

ROOT = Path("data")
TRAIN, VAL = [*pictures(3), Picture("z.png", (40, 40), [])], pictures(2, seed=1)
JSON, XML, TXT = (
    "annotations/instances_train2017.json",
    "Annotations/p0_00.xml",
    "labels/train/p0_00.txt",
)


def written(name, train=TRAIN):
    WRITERS[name](ROOT, "train", train)
    WRITERS[name](ROOT, "val", VAL)


def edit(file, change, encoding="utf-8"):
    (ROOT / file).write_bytes(change((ROOT / file).read_text()).encode(encoding))


def assert_read_right(name):
    splits = load(name, ROOT)
    assert splits.classes == CLASSES
    assert original_boxes(splits.train) == [picture.boxes for picture in TRAIN]
    assert original_boxes(splits.val) == [picture.boxes for picture in VAL]


@pytest.mark.parametrize("name", WRITERS)
def test_boxes_lie_on_their_objects_in_the_letterbox(name):
    written(name)
    assert_read_right(name)
    sample = load(name, ROOT, size=96, width=128).train[0]
    assert sample["frame"] == (37, 0, 54, 96, 90, 160)
    np.testing.assert_allclose(sample["image"][:, :, :37], 114 / 255, 1e-6)
    for box, label in zip(sample["boxes"], sample["labels"], strict=True):
        rows, columns = np.nonzero(sample["image"][2 - label] > 0.5)
        drawn = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        np.testing.assert_allclose(box, drawn, atol=0.6)


def polygons(text):
    rows = [np.array(line.split(), float) for line in text.splitlines()]
    corners = [(c, x - w / 2, y, x, y - h / 2, x + w / 2, y + h / 2) for c, x, y, w, h in rows]
    return "\n".join(" ".join(map(str, row)) for row in corners)


@pytest.mark.parametrize(
    ("name", "file", "change", "encoding"),
    [
        ("coco", JSON, str, "utf-8-sig"),
        ("coco", JSON, lambda t: re.sub(r', "(iscrowd|area|width|height)": \d+', "", t), "utf-16"),
        ("coco", JSON, lambda t: re.sub(r'(_id": )(\d+)', r'\1"\2"', t), "utf-8"),
        ("voc", XML, lambda t: '\n<?xml version="1.0" encoding="GBK"?><!-- 血细胞 -->' + t, "gbk"),
        ("voc", XML, lambda t: re.sub(r"(<(?:width|height)>)\d+", r"\g<1>0", t), "utf-8-sig"),
        ("voc", XML, lambda t: re.sub(r">(\d+)</([xy])", r">\n \1.0 </\2", t), "utf-16"),
        ("voc", XML, lambda t: t.replace("<diff", "<part><name>hand</name></part><diff"), "utf-8"),
        ("voc", "ImageSets/Main/train.txt", lambda t: t.replace("\n", ".png \r\n\r\n"), "utf-16"),
        ("yolo", TXT, lambda t: t.replace(" ", "\t").replace("\n", "\r\n\r\n"), "utf-8-sig"),
        ("yolo", TXT, lambda t: t.replace(".", ","), "utf-8"),
        ("yolo", TXT, polygons, "utf-8"),
        ("yolo", "data.yaml", lambda _: "names:\n\t2: red\n\t0: blue\n\t1: 'green'", "utf-16"),
    ],
)
def test_another_spelling_gives_the_same_boxes(name, file, change, encoding):
    written(name)
    edit(file, change, encoding)
    assert_read_right(name)


@pytest.mark.parametrize(
    ("name", "moves"),
    [
        ("coco", {"train2017": "images/train2017", "val2017": "images/val2017"}),
        ("coco", {"train2017": "train", JSON: "train/_annotations.coco.json"}),
        ("coco", {"train2017": "train", JSON: "annotations/train.json"}),
        (
            "voc",
            {
                "ImageSets/Main/train.txt": "ImageSets/Main/trainval.txt",
                "ImageSets/Main/val.txt": "ImageSets/Main/test.txt",
            },
        ),
        ("yolo", {"images/val": "valid/images", "labels/val": "valid/labels"}),
        ("yolo", {"labels/train/z.txt": "z.txt"}),
    ],
)
def test_another_layout_gives_the_same_boxes(name, moves):
    written(name)
    for old, new in moves.items():
        (ROOT / new).parent.mkdir(exist_ok=True)
        shutil.move(ROOT / old, ROOT / new)
    assert_read_right(name)


@pytest.mark.parametrize(
    ("name", "gone", "message"),
    [
        ("coco", JSON, f"no data/{JSON}. .*annotations holds instances_val2017.json"),
        ("coco", "annotations/instances_val2017.json", "no data/annotations/instances_val2017"),
        ("coco", "annotations", f"no data/{JSON}. .*data holds train2017/, val2017/"),
        ("coco", "train2017", "no data/train2017/p0_00.png"),
        ("voc", XML, f"no data/{XML}. .*holds p0_01.xml"),
        ("voc", "Annotations", "no data/Annotations.*holds ImageSets/, JPEGImages/"),
        ("voc", "ImageSets/Main/train.txt", "no data/ImageSets/Main/train.txt. .*holds val.txt"),
        ("yolo", "labels/train", f"no data/{TXT}. .*labels holds val/"),
    ],
)
def test_what_is_missing_is_named_with_what_is_there(name, gone, message):
    written(name)
    shutil.move(ROOT / gone, "elsewhere")
    with pytest.raises(DataError, match=message):
        load(name, ROOT)


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        ("coco", JSON, lambda t: t[:-9], "not valid JSON"),
        ("coco", JSON, lambda t: t.replace('"blue"', "null"), "a class has no name"),
        ("coco", JSON, lambda t: "[]", "no list of images"),
        ("coco", JSON, lambda t: t.replace('y_id": 17', 'y_id": 5'), "annotation 2 .*the id 5"),
        ("coco", JSON, lambda t: t.replace('e_id": 99', 'e_id": 5'), "no image has the id 5"),
        ("coco", JSON, lambda t: t.replace('"id": 99', '"id": 100'), "one id to several"),
        ("coco", JSON, lambda t: re.sub(r'bbox": \[\d+', 'bbox": [NaN', t), "a box is .nan"),
        ("voc", XML, lambda t: t.replace("xmax>", "x>"), "object 1: it has no bndbox/xmax"),
        ("voc", XML, lambda t: '<!DOCTYPE a [<!ENTITY e "e">]>' + t, "declares entities"),
        ("yolo", TXT, lambda t: t + "3 .5 .5 .1 .1", "line 3: .*not one of 0 to 2"),
        ("yolo", TXT, lambda t: "0 20 20 10 10", "in pixels"),
        ("yolo", TXT, lambda t: "0 .5 .5 .1 .1 .9", "5 numbers after"),
        ("yolo", "data.yaml", lambda t: "names: {0: a, 2: b}", "class '1' is missing"),
    ],
)
def test_a_bad_annotation_is_refused_by_its_place(name, file, change, message):
    written(name)
    edit(file, change)
    with pytest.raises(DataError, match=message):
        load(name, ROOT)


@pytest.mark.parametrize("name", WRITERS)
def test_flawed_boxes_are_left_out_or_cut_and_check_data_lists_them(name, caplog):
    flawed = [[5, 5, 5, 9, 0], [50, 5, 60, 9, 1], [30, 10, 48, 20, 2], [0, 0, 40, 40, 0]]
    written(name, [*pictures(1), Picture("z.png", (40, 40), flawed)])
    assert original_boxes(load(name, ROOT).train)[1] == [[30, 10, 40, 20, 2], [0, 0, 40, 40, 0]]
    assert "3 box(es) are left out or cut" in caplog.text
    report = check_data(DataConfig(name, ROOT, size=64), seed=0, picture=Path("batch.png"))
    endings = [problem.cause.rpartition(") ")[2] for problem in report.problems]
    assert endings == ["is empty.", "lies outside its image.", "reaches outside its image."]
    assert report.counts == [("blue", 2, 1), ("green", 1, 2), ("red", 1, 1)]
    # No rectangle has the colour in which class 0 is outlined.
    assert (np.asarray(Image.open("batch.png")) == (178, 0, 0)).all(2).sum() > 400


def test_an_image_of_another_size_than_stated_is_not_used():
    written("coco")
    Image.new("RGB", (160, 90)).save(ROOT / "train2017/p0_00.png")
    with pytest.raises(DataError, match=r"is 160x90, but its annotation is for 90x160, as if"):
        load("coco", ROOT).train[0]


def test_labels_follow_a_trained_models_classes_by_name():
    write_coco(ROOT, "val", VAL)
    boxes = original_boxes(load("coco", ROOT, classes=("red", "other", "blue", "green")).val)
    assert [box[4] for box in boxes[1]] == [3, 0]
    with pytest.raises(DataError, match="has boxes of 'green', which is no class"):
        load("coco", ROOT, classes=("red", "blue"))


def test_data_without_a_split_is_divided_and_a_moved_box_changes_its_fingerprint():
    made = pictures(10)
    write_coco(ROOT, "train", made)
    splits = load("coco", ROOT)
    assert (len(splits.train), len(splits.val)) == (8, 2)
    whole = load("coco", ROOT, val_fraction=0)
    assert original_boxes(whole.train) == original_boxes(whole.val) == [p.boxes for p in made]
    document = coco_document(made)
    document["annotations"][0]["bbox"][0] += 1
    (ROOT / JSON).write_text(json.dumps(document))
    assert load("coco", ROOT).fingerprint != splits.fingerprint


def test_the_real_datasets_have_their_published_sizes(test_data):
    bccd = load("voc", test_data / "bccd")
    assert (len(bccd.train), len(bccd.val), bccd.classes) == (205, 87, ("Platelets", "RBC", "WBC"))
    coco = load("coco", test_data / "coco16", val_fraction=0)
    crowd = np.concatenate([coco.val[index]["crowd"] for index in range(16)])
    assert (len(crowd), crowd.sum(), coco.classes[79]) == (197, 1, "toothbrush")


def test_a_limit_keeps_the_rare_class():
    common = [Picture(f"{n}.png", (40, 40), [[0, 0, 9, 9, 0]]) for n in range(6)]
    written("coco", [*common, Picture("rare.png", (40, 40), [[0, 0, 9, 9, 0], [9, 9, 20, 20, 2]])])
    assert [len(boxes) for boxes in original_boxes(load("coco", ROOT, limit=2).train)] == [1, 2]


def test_settings_for_whole_images_are_refused():
    with pytest.raises(ConfigError, match="resize does not apply to data=voc"):
        DataConfig("voc", resize="crop")


@pytest.mark.parametrize(("actual", "asked"), [("voc", "coco"), ("coco", "yolo"), ("yolo", "voc")])
def test_the_wrong_format_is_told_the_right_one(actual, asked):
    written(actual)
    with pytest.raises(DataError, match=f"This looks like data={actual}"):
        load(asked, ROOT)


def test_a_label_file_with_no_image_is_named(caplog):
    written("yolo")
    shutil.copy(ROOT / TXT, ROOT / "labels/train/lost.txt")
    assert_read_right("yolo")
    assert "1 label file (labels/train/lost.txt): they have no image" in caplog.text
