"""Datasets as the labelling tools export them. Each must give the boxes that were drawn."""

import json
import shutil
from pathlib import Path

import pytest

from tests.detection.scenes import (
    CLASSES,
    Picture,
    coco_document,
    load,
    original_boxes,
    pictures,
    voc_text,
    write,
    yolo_text,
)
from unitrain.data import DataConfig, check_data
from unitrain.errors import DataError

ROOT = Path("data")
TRAIN, VAL, TEST = pictures(3), pictures(2, seed=1), pictures(1, seed=2)
NAMES = "\n".join(CLASSES)
YAML = f"names: [{', '.join(CLASSES)}]\n"


def labelme_text(picture):
    shapes = [
        {"label": CLASSES[label], "shape_type": "rectangle", "points": [[x2, y1], [x1, y2]]}
        for x1, y1, x2, y2, label in picture.boxes
    ]
    size = dict(zip(("imageWidth", "imageHeight"), picture.size, strict=True))
    return json.dumps({"shapes": shapes, "imagePath": f"..\\old\\{picture.name}", **size})


TEXTS = {"voc": (".xml", voc_text), "yolo": (".txt", yolo_text), "labelme": (".json", labelme_text)}


def export(name, made, images, labels, listing=None, line="{}.png"):
    """For COCO, `labels` is the file, and `line` the form of each file_name."""
    stems = [Path(picture.name).stem for picture in made]
    for picture, stem in zip(made, stems, strict=True):
        picture.save(ROOT / images)
        if name != "coco":
            suffix, text = TEXTS[name]
            write(ROOT / labels / (stem + suffix), text(picture))
    if name == "coco":
        named = [p._replace(name=line.format(stem)) for p, stem in zip(made, stems, strict=True)]
        write(ROOT / labels, json.dumps(coco_document(named)))
    if listing:
        write(ROOT / listing, "".join(line.format(stem) + "\n" for stem in stems))


def assert_boxes(splits, train=TRAIN, val=VAL):
    assert splits.classes == CLASSES
    assert original_boxes(splits.train) == [picture.boxes for picture in train]
    assert original_boxes(splits.val) == [picture.boxes for picture in val]


# The format, the names of the splits, `export`'s arguments with @ for that name, and other files.
USUAL, ROBOFLOW, CVAT = "train val test", "train valid test", "Train Validation Test"
SPLIT = {
    "roboflow coco": ("coco", ROBOFLOW, ("@", "@/_annotations.coco.json"), {}),
    "cvat coco": ("coco", CVAT, ("images/@", "annotations/instances_@.json"), {}),
    "paddlex 3 coco": ("coco", USUAL, ("images", "annotations/instance_@.json"), {}),
    "paddlex 2 coco": ("coco", USUAL, ("JPEGImages", "@.json"), {}),
    "fiftyone coco": ("coco", USUAL, ("@/data", "@/labels.json"), {}),
    "one coco folder each": ("coco", USUAL, ("@/images", "@/annotations/pets.json"), {}),
    "roboflow voc": ("voc", ROBOFLOW, ("@", "@"), {}),
    "voc in split folders": ("voc", USUAL, ("images/@", "annotations/@"), {}),
    "voc split by its images": ("voc", USUAL, ("images/@", "annotations"), {}),
    "voc in named folders": ("voc", USUAL, ("@_images", "@_annotations"), {}),
    "cvat voc": (
        *("voc", CVAT, ("JPEGImages", "Annotations", "ImageSets/Main/@.txt", "{}")),
        {
            "labelmap.txt": "# label:color_rgb\nbackground:0,0,0::",
            "ImageSets/Main/red_Train.txt": "",
        },
    ),
    "paddlex voc": (
        *("voc", USUAL),
        ("JPEGImages", "Annotations", "@_list.txt", "JPEGImages/{0}.png Annotations/{0}.xml"),
        {"labels.txt": f"__ignore__\n_background_\n{NAMES}"},
    ),
    "roboflow yolo": (
        *("yolo", ROBOFLOW, ("@/images", "@/labels")),
        {"data.yaml": f"train: ../train/images\nval: ../valid/images\n{YAML}"},
    ),
    "roboflow darknet": ("yolo", ROBOFLOW, ("@", "@"), {"train/_darknet.labels": NAMES}),
    "cvat darknet": (
        *("yolo", ROBOFLOW, ("obj_@_data", "obj_@_data", "@.txt", "data/obj_@_data/{}.png")),
        {"obj.data": "train = data/train.txt\nnames = data/obj.names\n", "obj.names": NAMES},
    ),
    "cvat ultralytics": (
        *("yolo", CVAT, ("images/@", "labels/@", "@.txt", "data/images/@/{}.png")),
        {"data.yaml": f"path: .\nTrain: Train.txt\nValidation: Validation.txt\n{YAML}"},
    ),
    "mindyolo": (
        *("yolo", USUAL, ("images", "labels", "@.txt", "./images/{}.png")),
        {"a.yaml": f"data:\n  train_set: ./pets/train.txt\n  val_set: ./pets/val.txt\n  {YAML}"},
    ),
    "yolo from another machine": (
        *("yolo", "day night test", ("images/@", "labels/@")),
        {"a.yml": f"path: C:\\sets\\pets\ntrain: images\\day\nval: [images/night]\n{YAML}"},
    ),
    "labelme": ("labelme", USUAL, ("@", "@"), {}),
    "paddlex 3 labelme": (
        *("labelme", USUAL, ("images", "annotations", "@_anno_list.txt", "annotations/{}.json")),
        {"label.txt": NAMES},
    ),
}


@pytest.mark.parametrize("tool", SPLIT)
def test_a_split_export_loads_as_it_comes_and_its_test_split_is_counted(tool):
    name, splits, arguments, files = SPLIT[tool]
    for split, made in zip(splits.split(), (TRAIN, VAL, TEST), strict=True):
        export(name, made, *(x and x.replace("@", split) for x in arguments))
    for file, text in files.items():
        write(ROOT / file, text)
    shutil.move(ROOT, "download/pets")
    for root in ("download", shutil.make_archive("pets", "zip", "download")):
        splits = load(name, root)
        assert_boxes(splits)
        assert [str(each) for each in splits.inventory.left_out if not each.expected] == []
        assert sum(each.counts["image"] for each in splits.inventory.left_out) == 1
        assert splits.inventory.notes == ()


UNSPLIT = {
    "cvat coco": ("coco", ("images/default", "annotations/instances_default.json"), {}),
    "label studio coco": ("coco", ("images", "result.json", None, "..\\upload\\4\\{}.png"), {}),
    "labelme2coco": ("coco", ("JPEGImages", "annotations.json", None, "JPEGImages/{}.png"), {}),
    "cvat voc": ("voc", ("JPEGImages", "Annotations", "ImageSets/Main/default.txt", "{}"), {}),
    "label studio voc": ("voc", ("images", "Annotations"), {}),
    "labelme2voc": ("voc", ("JPEGImages", "Annotations"), {"class_names.txt": "_background_"}),
    "label studio yolo": ("yolo", ("images", "labels"), {"classes.txt": NAMES, "notes.json": "{}"}),
    "labelimg yolo": ("yolo", (".", "."), {"classes.txt": NAMES}),
    "labelme": ("labelme", (".", "."), {}),
}


@pytest.mark.parametrize("tool", UNSPLIT)
def test_an_export_with_no_split_is_divided(tool):
    name, arguments, files = UNSPLIT[tool]
    export(name, TRAIN, *arguments)
    for file, text in files.items():
        write(ROOT / file, text)
    if tool.startswith("labelme2"):
        Picture(TRAIN[0].name, (9, 9), []).save(ROOT / "Visualization")
    splits = load(name, ROOT, val_every=3)
    assert_boxes(splits, TRAIN[:2], TRAIN[2:])
    assert sum(each.counts.total() for each in splits.inventory.left_out if not each.expected) == (
        tool.startswith("labelme2")
    )


def test_a_yaml_file_joins_years_and_without_it_the_earlier_is_named(caplog):
    for split, made in {"train2007": TRAIN, "train2012": TEST, "test2007": VAL}.items():
        export("yolo", made, f"images/{split}", f"labels/{split}")
    write(ROOT / "classes.txt", NAMES)
    assert_boxes(load("yolo", ROOT), TEST)
    assert "Left out 3 images and 3 label files (images/train2007/" in caplog.text
    write(ROOT / "voc.yaml", "train: [images/train2012, images/train2007]\nval: images/test2007")
    assert_boxes(load("yolo", ROOT), TEST + TRAIN)
    assert_boxes(load("yolo", ROOT / "voc.yaml"), TEST + TRAIN)


def test_the_years_of_vocdevkit_are_joined():
    lists = {
        ("VOC2007", "trainval"): TRAIN,
        ("VOC2012", "trainval"): TEST,
        ("VOC2007", "test"): VAL,
    }
    for (year, split), made in lists.items():
        places = ("JPEGImages", "Annotations", f"ImageSets/Main/{split}.txt")
        export("voc", made, *(f"VOCdevkit/{year}/{place}" for place in places), "{}")
    assert_boxes(load("voc", ROOT), TRAIN + TEST)


@pytest.mark.parametrize("name", ["coco", "voc", "yolo"])
def test_splits_whose_images_have_the_same_names_keep_their_own(name):
    val = [picture._replace(name=other.name) for picture, other in zip(VAL, TRAIN, strict=False)]
    for split, made in {"Training": TRAIN, "Testing": val}.items():
        export(
            name, made, f"{split}/images", f"{split}.json" if name == "coco" else f"{split}/labels"
        )
    write(ROOT / "classes.txt", NAMES)
    splits = load(name, ROOT)
    assert_boxes(splits)
    assert splits.val.examples.images.path(0).parts[1] == "Testing"


def test_two_unnamed_files_point_to_the_settings():
    export("coco", TRAIN, "images", "monday.json")
    export("coco", VAL, "images", "friday.json")
    with pytest.raises(DataError, match=r"(?s)friday.json, monday.json.*data\.train="):
        load("coco", ROOT)
    assert_boxes(load("coco", ROOT, train="monday.json", val="friday.json"))
    joined = load("coco", ROOT, train=["monday.json", "friday.json"], val_fraction=0)
    assert_boxes(joined, TRAIN + VAL, TRAIN + VAL)


def test_roboflows_parent_is_no_class_and_a_model_that_has_it_still_evaluates():
    export("coco", TRAIN, "train", file := "train/_annotations.coco.json")
    document = coco_document(TRAIN)
    children = [{**each, "supercategory": "shapes"} for each in document["categories"]]
    document["categories"] = [{"id": 0, "name": "shapes", "supercategory": "none"}, *children]
    write(ROOT / file, json.dumps(document))
    assert_boxes(load("coco", ROOT, val_fraction=0), val=TRAIN)
    old = load("coco", ROOT, classes=("shapes", *CLASSES), val_fraction=1)
    assert [box[4] for box in original_boxes(old.val)[0]] == [1, 2]


@pytest.mark.parametrize(
    ("points", "yaml"), [(" 0.1 0.2 0.3 0.4", "kpt_shape: [2, 2]\n"), (" 0.1 0.2 2 0 0 0", "")]
)
def test_keypoints_leave_the_box_as_it_is(points, yaml, caplog):
    export("yolo", TRAIN, "images", "labels")
    for file in (ROOT / "labels").iterdir():
        write(file, file.read_text().replace("\n", f"{points}\n"))
    write(ROOT / "data.yaml", yaml + YAML)
    assert_boxes(load("yolo", ROOT, val_fraction=0), val=TRAIN)
    assert "6 line(s) have keypoints" in caplog.text


def test_turned_boxes_and_round_shapes_give_the_box_around_them():
    made = [Picture("a.png", (100, 100), [[30, 40, 70, 60, 0]])]
    export("coco", made, ".", "a.json")
    document = coco_document(made)
    document["annotations"][0]["attributes"] = {"rotation": 90.0}
    write(ROOT / "a.json", json.dumps(document))
    assert original_boxes(load("coco", ROOT, val_fraction=0).val) == [[[40, 30, 60, 70, 0]]]
    shapes = [
        {"label": "a", "shape_type": "circle", "points": [[50, 50], [53, 54]]},
        {"label": "a", "group_id": 1, "points": [[1, 1], [5, 1], [5, 5]]},
        {"label": "a", "group_id": 1, "points": [[8, 8], [9, 8], [9, 9]]},
        {"label": "a", "shape_type": "point", "points": [[1, 1]]},
    ]
    write(ROOT / "a.json", json.dumps({"shapes": shapes}))
    splits = load("labelme", ROOT, val_fraction=0)
    assert original_boxes(splits.val) == [[[45, 45, 55, 55, 0], [1, 1, 9, 9, 0]]]
    assert "shape 4: the point of a gives no box" in splits.inventory.render()
    with pytest.raises(DataError, match="This looks like data=labelme"):
        load("coco", ROOT)


def test_a_class_or_a_split_with_no_boxes_is_named():
    export("yolo", TRAIN, "images/train", "labels/train")
    export("yolo", [Picture("a.png", (9, 9), [])], "images/val", "labels/val")
    write(ROOT / "classes.txt", f"{NAMES}\nwhite")
    report = check_data(DataConfig("yolo", ROOT, size=64), seed=0, picture=Path("batch.png"))
    assert [problem.cause for problem in report.problems] == ["There are no validation boxes."]
    assert "have no training boxes, such as label 3 (white)" in report.render()


@pytest.mark.parametrize("name", ["voc", "yolo"])
def test_beside_a_lone_validation_list_the_rest_is_trained_on(name):
    export(name, TRAIN, "images", "labels")
    export(name, VAL, "images", "labels", "val.txt", "images/{}.png")
    write(ROOT / "classes.txt", NAMES)
    assert_boxes(load(name, ROOT))
    (ROOT / "val.txt").rename(ROOT / "hard.txt")
    assert_boxes(load(name, ROOT, val="hard.txt"))


@pytest.mark.parametrize("name", ["voc", "yolo"])
def test_beside_a_lone_test_folder_the_rest_is_trained_on(name):
    export(name, TRAIN, "images", "annotations")
    export(name, VAL, "test/images", "test/annotations")
    write(ROOT / "classes.txt", NAMES)
    assert_boxes(load(name, ROOT))
