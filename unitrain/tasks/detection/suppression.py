"""From one image's slots to the boxes that are reported."""

from collections.abc import Mapping

import numpy as np

from unitrain.data.images.preprocessing import Frame
from unitrain.ops.spec import Array
from unitrain.tasks.detection.config import DetectionConfig

MIN_SCORE_FOR_MAP = 0.001
CANDIDATES_PER_BOX = 30


def overlaps(box: Array, others: Array) -> Array:
    """The intersection over union of one box with each of the others."""
    width = (np.minimum(box[2], others[:, 2]) - np.maximum(box[0], others[:, 0])).clip(0)
    height = (np.minimum(box[3], others[:, 3]) - np.maximum(box[1], others[:, 1])).clip(0)
    areas = (others[:, 2] - others[:, 0]) * (others[:, 3] - others[:, 1])
    union = areas + (box[2] - box[0]) * (box[3] - box[1]) - width * height
    return np.asarray(width * height / union.clip(1e-12))


def suppress(boxes: Array, labels: Array, iou: float, limit: int) -> list[int]:
    """Greedy non-maximum suppression within each class. The boxes come best first."""
    kept: list[int] = []
    alive = np.ones(len(boxes), bool)
    while len(kept) < limit and alive.any():
        kept.append(best := int(alive.argmax()))
        rivals = np.flatnonzero(alive & (labels == labels[best]))
        alive[rivals[overlaps(boxes[best], boxes[rivals]) > iou]] = False
        alive[best] = False
    return kept


def detections(
    outputs: Mapping[str, Array], frame: Frame, config: DetectionConfig, min_score: float
) -> Array:
    """Return rows of x1, y1, x2, y2, score and label, in the original image's pixels."""
    objectness = sigmoid(outputs["object_logits"])
    likely = np.flatnonzero(objectness >= min_score)
    scores = objectness[likely, None] * sigmoid(outputs["class_logits"][likely])
    slots, labels = np.nonzero(scores >= min_score)
    order = np.argsort(-scores[slots, labels], kind="stable")
    best = order[: CANDIDATES_PER_BOX * config.max_boxes]
    boxes = frame.to_original(outputs["boxes"][likely[slots[best]]])
    found = np.column_stack([boxes, scores[slots[best], labels[best]], labels[best]])
    # A box that lies wholly in the padding has been cut down to nothing.
    found = found[(boxes[:, 2:] > boxes[:, :2]).all(1)]
    return np.take(found, suppress(found[:, :4], found[:, 5], config.nms_iou, config.max_boxes), 0)


def sigmoid(logits: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-logits.astype(np.float64).clip(-100))))
