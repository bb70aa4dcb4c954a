"""Boxes around the objects in each image."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unitrain.data import Batch, Preprocessing, Sample
from unitrain.data.framework_datasets import to_array
from unitrain.data.images.annotations import CROWD, DIFFICULT
from unitrain.data.images.preprocessing import Frame
from unitrain.errors import DataError, require
from unitrain.nn import Module
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.tasks.detection.anchors import COCO_ANCHORS
from unitrain.tasks.detection.config import DetectionConfig
from unitrain.tasks.detection.grid import Grid
from unitrain.tasks.detection.loss import detection_loss
from unitrain.tasks.detection.scoring import average_precisions
from unitrain.tasks.detection.suppression import MIN_SCORE_FOR_MAP, detections
from unitrain.tasks.task import Tally, Task

_NAME = "detection"


class Detection(Task):
    """For a model that returns three maps, as YOLOv5 does.

    A sample is a dict of `image`, `boxes` (x1, y1, x2, y2 in that image's pixels) and `labels`.
    It may mark boxes as `crowd` or `difficult`: those are not trained on, and finding them
    neither helps nor harms the mAP. Without `config.anchors`, COCO's are used.
    """

    inputs = ("image",)

    def __init__(
        self,
        classes: Sequence[str],
        preprocessing: Preprocessing | None = None,
        config: DetectionConfig | None = None,
    ) -> None:
        require(len(classes) > 0, "The task's classes", list(classes), "one name or more")
        resize = preprocessing.resize if preprocessing else "letterbox"
        require(resize == "letterbox", "The preprocessing's resize", resize, "letterbox, for boxes")
        config = config or DetectionConfig()
        self.classes = tuple(classes)
        self.preprocessing = preprocessing
        self.anchors = tuple((float(w), float(h)) for w, h in config.anchors or COCO_ANCHORS)
        self.config = dataclasses.replace(config, anchors=self.anchors)

    def collate(self, samples: Sequence[Sample]) -> Batch:
        """Targets are assigned here, so that workers do it and the step has one shape."""
        try:
            images = np.stack([to_array(sample["image"]) for sample in samples])
            _, _, height, width = images.shape
            truths = [_truth_of(sample) for sample in samples]
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise DataError(
                f"The samples do not make a batch of images with boxes ({error!r}).",
                "Each must be a dict of image (channels, height, width), boxes (n, 4) and "
                "labels (n), with images all of one shape.",
            ) from None
        grid, whole = Grid(height, width, self.anchors), Frame.whole(width, height)
        padded = [self._padded(truth, grid) for truth in truths]
        return {
            "image": images,
            **{name: np.stack([each[name] for each in padded]) for name in padded[0]},
            "frame": np.array([sample.get("frame", whole) for sample in samples], np.int32),
            "row": np.array([sample.get("row", -1) for sample in samples], np.int32),
        }

    def _padded(self, truth: Array, grid: Grid) -> Batch:
        self._check(truth)
        room, trained = min(self.config.max_targets, len(grid)), truth[truth[:, 4] == 0]
        slots, owners = grid.assign(trained[:, :4], room)
        # Padding points at slots of its own, so that no gradient is added to one place twice.
        spare = np.setdiff1d(np.arange(room), slots, assume_unique=True)[: room - len(slots)]
        targets = _filled(trained[owners], room)
        return {
            "target_slots": np.concatenate([slots, spare]).astype(np.int32),
            "target_boxes": targets[:, :4],
            "target_labels": targets[:, 5].astype(np.int32),
            "truth": _filled(truth, self.config.max_targets),
        }

    def _check(self, truth: Array) -> None:
        if len(truth) > self.config.max_targets:
            raise too_many_boxes(len(truth), self.config)
        boxes, labels, count = truth[:, :4], truth[:, 5], len(self.classes)
        if len(wrong := labels[~np.isin(labels, np.arange(count))]):
            raise DataError(
                f"A box has label {wrong[0]:g}, but there are {count} classes.",
                f"Number the labels from 0 to {count - 1}.",
            )
        if len(wrong := boxes[~(np.isfinite(boxes).all(1) & (boxes[:, 2:] > boxes[:, :2]).all(1))]):
            raise DataError(
                f"The box {wrong[0].tolist()} is empty.", "Give its corners, as x1, y1, x2, y2."
            )

    def predict(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        image = inputs["image"]
        grid = Grid(image.shape[2], image.shape[3], self.anchors)
        return grid.decode(model(image), len(self.classes))

    def loss(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, Operand]:
        return detection_loss(outputs, batch, self.config), len(outputs["boxes"])

    def tally(self, outputs: Mapping[str, Array], batch: Batch) -> dict[str, Tally]:
        found, truths = [], []
        for row, frame in enumerate(map(Frame._make, batch["frame"].tolist())):
            found.append(detections(outputs, row, frame, self.config, MIN_SCORE_FOR_MAP))
            truth = batch["truth"][row][batch["truth"][row][:, 5] >= 0]
            truths.append(np.column_stack([frame.to_original(truth[:, :4]), truth[:, 4:]]))
        return {"found": found, "truth": truths, "rows": [batch["row"].copy()]}

    def metrics(self, tallies: Mapping[str, Any]) -> dict[str, Any]:
        return average_precisions(tallies["found"], tallies["truth"], len(self.classes))

    def score(self, metrics: Mapping[str, Any]) -> float:
        return float(metrics["map"])

    def describe(self) -> dict[str, Any]:
        return {
            "name": _NAME,
            "classes": list(self.classes),
            "preprocessing": self.preprocessing and self.preprocessing.to_json(),
            _NAME: {**dataclasses.asdict(self.config), "anchors": list(map(list, self.anchors))},
        }

    @staticmethod
    def describes(description: Mapping[str, Any]) -> bool:
        return description.get("name") == _NAME

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> Detection:
        preprocessing = description["preprocessing"]
        return cls(
            description["classes"],
            preprocessing and Preprocessing.from_json(preprocessing),
            DetectionConfig(**description[_NAME]),
        )


def too_many_boxes(count: int, config: DetectionConfig) -> DataError:
    return DataError(
        f"A sample can have {count} boxes, and detection.max_targets is {config.max_targets}.",
        f"Set detection.max_targets={count} or more.",
    )


def _truth_of(sample: Sample) -> Array:
    """Rows of x1, y1, x2, y2, kind and label."""
    labels = np.reshape(to_array(sample["labels"]), -1)
    boxes = np.reshape(to_array(sample["boxes"]), (len(labels), 4))
    crowd, difficult = (np.asarray(sample.get(key, 0), bool) for key in ("crowd", "difficult"))
    kinds = np.broadcast_to(np.where(crowd, CROWD, difficult * DIFFICULT), labels.shape)
    return np.column_stack([boxes, kinds, labels]).astype(np.float32)


def _filled(rows: Array, count: int) -> Array:
    """Pad with boxes of one pixel, which keep the loss finite, and of label -1."""
    padding = np.tile(np.array([0, 0, 1, 1, 0, -1], np.float32), (count - len(rows), 1))
    return np.concatenate([rows, padding])
