"""The `detection.*` settings."""

from dataclasses import dataclass

from unitrain.errors import require
from unitrain.models.vision.yolov5 import ANCHORS_PER_CELL, STRIDES, Anchors

ANCHOR_COUNT = ANCHORS_PER_CELL * len(STRIDES)


@dataclass(frozen=True)
class DetectionConfig:
    """The `detection.*` settings: anchors, the weights of the loss, and NMS."""

    anchors: Anchors | None = None
    """Nine [width, height] in the input's pixels, three for each map, the finest first. Unset:
    those of a pretrained head that is kept; else fitted to the training boxes."""
    box_weight: float = 9.6
    """Scales 1 - CIoU, which is averaged over an image's targets."""
    object_weight: float = 0.015
    """Scales the objectness loss, which is summed over all of an image's cells and anchors."""
    class_weight: float = 1.2
    """Scales the class loss, which is summed over the classes and averaged over the targets."""
    max_targets: int = 1024
    """The room for targets in each image, and so the most boxes that it may have. A box takes up
    to 27; when room is short, each keeps those that fit it best."""
    nms_iou: float = 0.6
    """The IoU threshold of non-maximum suppression (NMS), within each class."""
    max_boxes: int = 300
    """The most boxes that are reported for an image."""

    def __post_init__(self) -> None:
        if self.anchors is not None:
            usable = len(self.anchors) == ANCHOR_COUNT and min(map(min, self.anchors)) > 0
            shown = [list(anchor) for anchor in self.anchors]
            require(usable, "detection.anchors", shown, "nine pairs of sizes above 0")
        for key in ("box_weight", "object_weight", "class_weight"):
            require(getattr(self, key) >= 0, f"detection.{key}", getattr(self, key), "0 or more")
        for key in ("max_targets", "max_boxes"):
            count = getattr(self, key)
            require(1 <= count <= 100_000, f"detection.{key}", count, "from 1 to 100,000")
        require(0 <= self.nms_iou <= 1, "detection.nms_iou", self.nms_iou, "from 0 to 1")
