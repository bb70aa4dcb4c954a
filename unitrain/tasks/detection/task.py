"""Boxes around the objects in each image."""

from __future__ import annotations

import copy
import dataclasses
import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unitrain import ops
from unitrain.data import Batch, Dataset, Preprocessing, Sample
from unitrain.data.config import BOX_FORMATS
from unitrain.data.framework_datasets import to_array
from unitrain.data.images.annotations import CROWD, DIFFICULT
from unitrain.data.images.box_dataset import BoxDataset
from unitrain.data.images.preprocessing import Frame
from unitrain.errors import ConfigError, DataError, require
from unitrain.models import Weights
from unitrain.models.vision.coco import COCO_ANCHORS
from unitrain.models.vision.yolov5 import Anchors
from unitrain.nn import Module
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.tasks.detection.anchors import fit_anchors
from unitrain.tasks.detection.config import DetectionConfig
from unitrain.tasks.detection.final_boxes import FinalBoxes
from unitrain.tasks.detection.grid import Grid
from unitrain.tasks.detection.loss import detection_loss
from unitrain.tasks.detection.report import box_sections
from unitrain.tasks.detection.scoring import average_precisions, coco_results
from unitrain.tasks.detection.suppression import MIN_SCORE_FOR_MAP, detections
from unitrain.tasks.images import ImageTask, stored_preprocessing
from unitrain.tasks.predictions import (
    MIN_SCORE,
    Box,
    PredictInput,
    Prediction,
    Predictions,
    PredictOptions,
    row_of,
)
from unitrain.tasks.task import Tallies, Tally, TaskSetup
from unitrain.utils.files import write_atomically
from unitrain.utils.html import Html

log = logging.getLogger(__name__)

# The weights depend on the other settings.
_FREE_AFTER_TRAINING = ("nms_iou", "max_boxes", "max_targets")


class Detection(ImageTask):
    """Object detection with anchors.

    For a model that returns three maps, as YOLOv5 does.

    A sample is a dict of `image`, `boxes` (x1, y1, x2, y2 in that image's pixels) and `labels`.
    It may mark boxes as `crowd` or `difficult`: those are not trained on, and finding them
    neither helps nor harms the mAP. Without `config.anchors`, COCO's are used.
    """

    registered_name, settings_schema, data_kinds = "detection", DetectionConfig, BOX_FORMATS
    predict_options, output_options = ("min_score",), ("pictures", "coco_results")
    picture_suffix = ".boxes.jpg"
    # It learns its boxes' overlap as a soft label, so its least loss is above 0, and unknown.
    sanity_fitted_share = 0.25
    model_noun, model_role, targets_noun = "detector", "is a detector", "boxes"
    _final: FinalBoxes | None = None
    """Set for an export that ends in final boxes."""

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
            raise _too_many_boxes(len(truth), self.config)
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
        if self._final:
            return ops.tensor(0.0), 0
        return detection_loss(outputs, batch, self.config), len(outputs["boxes"])

    def tally(self, outputs: Mapping[str, Array], batch: Batch) -> dict[str, Tally]:
        found, truths = [], []
        for row, frame in enumerate(map(Frame._make, batch["frame"].tolist())):
            found.append(self._found(row_of(outputs, row), frame, MIN_SCORE_FOR_MAP))
            truth = batch["truth"][row][batch["truth"][row][:, 5] >= 0]
            truths.append(np.column_stack([frame.to_original(truth[:, :4]), truth[:, 4:]]))
        return {"found": found, "truth": truths, "rows": [batch["row"].copy()]}

    def metrics(self, tallies: Mapping[str, Any]) -> dict[str, Any]:
        scores = average_precisions(tallies["found"], tallies["truth"], len(self.classes))
        if self._final and self._final.min_score > MIN_SCORE_FOR_MAP:
            log.warning(
                "The export drops scores below %g, so its mAP is below that of validation, which "
                "keeps them from %g. export.min_score sets that.",
                *(self._final.min_score, MIN_SCORE_FOR_MAP),
            )
        # Final boxes have no loss.
        return {**scores, "loss": None} if self._final else scores

    def _found(self, outputs: Mapping[str, Array], frame: Frame, min_score: float) -> Array:
        if self._final:
            return self._final.found(outputs, min_score)[: self.config.max_boxes]
        return detections(outputs, frame, self.config, min_score)

    def score(self, metrics: Mapping[str, Any]) -> float:
        return float(metrics["map"])

    def describe(self) -> dict[str, Any]:
        settings = {**dataclasses.asdict(self.config), "anchors": list(map(list, self.anchors))}
        final = {"nms": {"min_score": self._final.min_score}} if self._final else {}
        return {**super().describe(), "detection": settings, **final}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> Detection:
        config = DetectionConfig(**description["detection"])
        preprocessing = stored_preprocessing(description["preprocessing"])
        task = cls(description["classes"], preprocessing, config)
        return task.with_nms(**description["nms"])[0] if "nms" in description else task

    @classmethod
    def from_setup(cls, setup: TaskSetup) -> Detection:
        settings, smoothing, train = setup.settings, setup.label_smoothing, setup.train
        classes = tuple(setup.classes or map(str, range(setup.num_classes or 0)))
        require(not smoothing, "train.label_smoothing", smoothing, "0 for a detector")
        require(bool(classes), "model.num_classes", "unset", "given, as the data has no `classes`")
        if isinstance(train, BoxDataset) and train.most_boxes() > settings.max_targets:
            raise _too_many_boxes(train.most_boxes(), settings)
        anchors = settings.anchors or _anchors(setup.weights, classes, train)
        return cls(classes, setup.preprocessing, dataclasses.replace(settings, anchors=anchors))

    def with_stated_settings(self, stated: Mapping[str, Any]) -> Detection:
        for key, value in stated.items():
            if key not in _FREE_AFTER_TRAINING and value not in (None, getattr(self.config, key)):
                raise ConfigError(
                    f"detection.{key} is not what the model was trained with.", "Leave it out."
                )
        free = {key: value for key, value in stated.items() if key in _FREE_AFTER_TRAINING}
        task = copy.copy(self)
        task.config = asked = dataclasses.replace(self.config, **free)
        if self._final and asked.nms_iou != self.config.nms_iou:
            raise _fixed_by_export("detection.nms_iou", asked.nms_iou, self.config.nms_iou)
        if self._final and asked.max_boxes > self.config.max_boxes:
            raise _fixed_by_export("detection.max_boxes", asked.max_boxes, self.config.max_boxes)
        return task

    def with_nms(self, min_score: float) -> tuple[Detection, FinalBoxes]:
        task, final = copy.copy(self), FinalBoxes(self.config, min_score)
        task._final, task.inputs = final, (*self.inputs, *final.specs)
        return task, final

    def collate_predict_inputs(self, samples: Sequence[PredictInput]) -> Batch:
        if self._final:
            samples = [
                x._replace(arrays={**x.arrays, "frame": np.array(x.context)}) for x in samples
            ]
        return super().collate_predict_inputs(samples)

    def as_pretrained(self, state: dict[str, Array], source: str) -> Weights:
        return Weights(state, self.preprocessing, self.classes, source, self.anchors)

    def make_prediction(
        self, sample: PredictInput, outputs: Mapping[str, Array], options: PredictOptions
    ) -> Prediction:
        # The default stands for the export's own threshold, if that is higher.
        if self._final and MIN_SCORE != options.min_score < self._final.min_score:
            raise _fixed_by_export("min_score", options.min_score, self._final.min_score)
        found = self._found(outputs, sample.context, options.min_score)
        boxes = tuple(
            Box(int(label), self.classes[int(label)], score, tuple(round(x, 2) for x in corners))
            for *corners, score, label in found.tolist()
        )
        return Prediction(sample.file, boxes=boxes)

    def eval_results_writer(self, dataset: Dataset) -> Callable[[Tallies, Path], str] | None:
        if not isinstance(dataset, BoxDataset):
            return None

        def write(tallies: Tallies, path: Path) -> str:
            rows = np.concatenate(tallies["rows"]).tolist()
            results = coco_results(tallies["found"], rows, dataset, self.classes)
            write_atomically(path, json.dumps(results).encode())
            return f"Wrote {len(results):,} boxes to {path}."

        return write

    def report_sections(
        self, predictions: Iterable[Predictions], metrics: Mapping[str, Any], available: int
    ) -> list[Html]:
        return box_sections(predictions, self, self.config, metrics)


def _anchors(weights: Weights | None, classes: tuple[str, ...], train: Dataset | None) -> Anchors:
    """A head predicts sizes as multiples of its anchors, so the two stay together."""
    keeps_boxes = weights and (train is None or weights.classes == classes or weights.library)
    if weights is None or not keeps_boxes:
        return fit_anchors(() if train is None else train)
    if weights.anchors is None:
        raise ConfigError(
            f"{weights.source} does not say which anchors it was trained with.",
            "Give them as detection.anchors=, or use the run folder in place of the file.",
        )
    return weights.anchors


def _fixed_by_export(key: str, asked: float, own: float) -> ConfigError:
    return ConfigError(
        f"{key} is {asked}, but the export ends in final boxes, which it chooses with {own}.",
        f"Leave it out, or export again with {key}={asked} or without export.nms.",
    )


def _too_many_boxes(count: int, config: DetectionConfig) -> DataError:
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
