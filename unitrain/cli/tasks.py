"""Which shipped task the settings come to, for a new model or for a trained one."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from unitrain.config.loading import ResolvedConfig
from unitrain.config.schema import Config
from unitrain.data import Dataset, Preprocessing
from unitrain.data.images.box_dataset import BoxDataset
from unitrain.errors import ConfigError, require
from unitrain.models import Weights
from unitrain.models.catalog import MODELS
from unitrain.models.vision.yolov5 import Anchors
from unitrain.tasks import Classification, Detection, DetectionConfig, fit_anchors
from unitrain.tasks.detection.task import too_many_boxes
from unitrain.tasks.stored import ImageTask, stored_task

# The others are part of what the weights have learnt.
_FREE_AFTER_TRAINING = ("nms_iou", "max_boxes", "max_targets")


def detects(config: Config) -> bool:
    """A shipped model decides the task. For a user's own, shipped data does."""
    if "model" in config.replaced:
        return config.data.has_boxes
    return MODELS[config.model.name].detects


def require_suitable_data(config: Config, detector: bool, model: str) -> None:
    if "data" in config.replaced or config.task is not None:
        return
    if detector and not config.data.has_boxes:
        raise ConfigError(
            f"data={config.data.name} has no boxes, and {model} is a detector.",
            "Use data=coco, voc or yolo, with data.root=.",
        )
    if config.data.has_boxes and not detector:
        raise ConfigError(
            f"data={config.data.name} has boxes, and {model} classifies whole images.",
            "Use a detector, such as model=yolov5n.",
        )


def new_task(
    config: Config,
    classes: Sequence[str],
    preprocessing: Preprocessing | None,
    weights: Weights | None,
    train: Dataset | None,
) -> ImageTask:
    """Without `train`, the weights are to be used as they are."""
    smoothing = config.train.label_smoothing
    if not detects(config):
        _require_no_detection_settings(config)
        return Classification(classes, preprocessing, smoothing)
    require(not smoothing, "train.label_smoothing", smoothing, "0 for a detector")
    require(bool(classes), "model.num_classes", "unset", "given, as the data has no `classes`")
    settings = config.detection
    if isinstance(train, BoxDataset) and train.most_boxes() > settings.max_targets:
        raise too_many_boxes(train.most_boxes(), settings)
    anchors = settings.anchors or _learnt_anchors(weights, classes, train is not None)
    if anchors is None:
        assert train is not None
        anchors = fit_anchors(train)
    return Detection(classes, preprocessing, dataclasses.replace(settings, anchors=anchors))


def _learnt_anchors(
    weights: Weights | None, classes: Sequence[str], trains: bool
) -> Anchors | None:
    """A head predicts sizes as multiples of its anchors, so the two stay together."""
    if weights is None or (trains and weights.classes != tuple(classes)):
        return None
    if weights.anchors is None:
        raise ConfigError(
            f"{weights.source} does not say which anchors it was trained with.",
            "Give them as detection.anchors=, or use the run folder in place of the file.",
        )
    return weights.anchors


def trained_task(resolved: ResolvedConfig, description: Mapping[str, Any]) -> ImageTask:
    """Bring a stored task back, with the settings that may change after training."""
    task, config = stored_task(description), resolved.config
    if not isinstance(task, Detection):
        _require_no_detection_settings(config)
        return task
    changes = {key: getattr(config.detection, key) for key in resolved.stated.get("detection", {})}
    for key, value in changes.items():
        if key not in _FREE_AFTER_TRAINING and value not in (None, getattr(task.config, key)):
            raise ConfigError(
                f"detection.{key} is not what the model was trained with.", "Leave it out."
            )
    free = {key: value for key, value in changes.items() if key in _FREE_AFTER_TRAINING}
    return Detection(task.classes, task.preprocessing, dataclasses.replace(task.config, **free))


def _require_no_detection_settings(config: Config) -> None:
    if config.detection != DetectionConfig() or config.pictures or config.coco_results:
        raise ConfigError(
            "detection.*, pictures= and coco_results= are for detectors, and this is a classifier.",
            "Leave them out.",
        )
