"""Pictures of plain rectangles, written in each of the three formats."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from unitrain import nn
from unitrain.data import DataConfig, load_data

CLASSES = ("blue", "green", "red")
COLOURS = ((0, 0, 255), (0, 255, 0), (255, 0, 0))
CATEGORY_IDS = (2, 17, 90)


class Picture(NamedTuple):
    name: str
    size: tuple[int, int]
    boxes: list
    """x1, y1, x2, y2 and a label."""

    def save(self, folder):
        image = Image.new("RGB", self.size)
        for x1, y1, x2, y2, label in self.boxes:
            if x2 > x1 and y2 > y1:
                ImageDraw.Draw(image).rectangle((x1, y1, x2 - 1, y2 - 1), COLOURS[label])
        folder.mkdir(parents=True, exist_ok=True)
        image.save(folder / self.name)


def pictures(count, seed=0):
    """Wide and tall ones in turn, each with a rectangle in either half."""
    rng, made = np.random.default_rng(seed), []
    for number in range(count):
        boxes = []
        for half in range(2):
            (x, y), (w, h) = np.add(rng.integers(2, 20, 2), (80 * half, 0)), rng.integers(30, 58, 2)
            box = [x, y, x + w, y + h] if number % 2 else [y, x, y + h, x + w]
            boxes.append([*map(int, box), (number + half) % 3])
        made.append(
            Picture(f"p{seed}_{number:02}.png", (160, 90) if number % 2 else (90, 160), boxes)
        )
    return made


def coco_document(made):
    boxes = [(100 - n, box) for n, picture in enumerate(made) for box in picture.boxes]
    return {
        "images": [
            {"id": 100 - n, "file_name": p.name, "width": p.size[0], "height": p.size[1]}
            for n, p in enumerate(made)
        ],
        "categories": [{"id": i, "name": n} for i, n in zip(CATEGORY_IDS, CLASSES, strict=True)],
        "annotations": [
            {
                "id": n + 1,
                "image_id": image,
                "category_id": CATEGORY_IDS[label],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": (x2 - x1) * (y2 - y1),
                "iscrowd": 0,
            }
            for n, (image, (x1, y1, x2, y2, label)) in enumerate(boxes)
        ],
    }


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_coco(root, split, made, document=None):
    for picture in made:
        picture.save(root / f"{split}2017")
    file = root / f"annotations/instances_{split}2017.json"
    write(file, json.dumps(document or coco_document(made)))


def voc_text(picture):
    objects = "".join(
        f"<object><name>{CLASSES[label]}</name><difficult>0</difficult><bndbox><xmin>{x1}</xmin>"
        f"<ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for x1, y1, x2, y2, label in picture.boxes
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*picture.size)
    return f"<annotation><filename>stale.jpg</filename>{size}\n{objects}</annotation>\n"


def yolo_text(picture):
    width, height = picture.size
    return "".join(
        f"{label} {(x1 + x2) / 2 / width:.8f} {(y1 + y2) / 2 / height:.8f} "
        f"{(x2 - x1) / width:.8f} {(y2 - y1) / height:.8f}\n"
        for x1, y1, x2, y2, label in picture.boxes
    )


def write_voc(root, split, made):
    for picture in made:
        picture.save(root / "JPEGImages")
        write(root / "Annotations" / f"{Path(picture.name).stem}.xml", voc_text(picture))
    write(root / f"ImageSets/Main/{split}.txt", "".join(f"{Path(p.name).stem}\n" for p in made))


def write_yolo(root, split, made):
    for picture in made:
        picture.save(root / "images" / split)
        write(root / "labels" / split / f"{Path(picture.name).stem}.txt", yolo_text(picture))
    write(root / "data.yaml", f"nc: 3\nnames: [{', '.join(CLASSES)}]\n")


WRITERS = {"coco": write_coco, "voc": write_voc, "yolo": write_yolo}


def load(name, root, classes=None, **settings):
    return load_data(
        DataConfig(name, Path(root), **{"size": 64, **settings}), seed=0, classes=classes
    )


def original_boxes(dataset):
    """Each image's boxes as `Picture` has them."""
    samples = (dataset[index] for index in range(len(dataset)))
    rows = (np.column_stack([s["frame"].to_original(s["boxes"]), s["labels"]]) for s in samples)
    return [each.round(3).tolist() for each in rows]


class Tiny(nn.Module):
    """A detector of a user's own, which compiles in a moment."""

    def __init__(self, num_classes=3):
        def halving(inputs):
            return nn.Conv2d(inputs, 24, 3, 2, 1, bias=False), nn.BatchNorm2d(24), nn.SiLU()

        first = nn.Sequential(*halving(3), *halving(24), *halving(24))
        self.stages = [first, nn.Sequential(*halving(24)), nn.Sequential(*halving(24))]
        self.heads = [nn.Conv2d(24, 3 * (5 + num_classes), 3, padding=1) for _ in range(3)]

    def forward(self, x):
        return [head(x := stage(x)) for stage, head in zip(self.stages, self.heads, strict=True)]
