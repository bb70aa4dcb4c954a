"""`export.nms`: what `suppression.detections` does on the host, inside the exported graph."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from unitrain import ops
from unitrain.data import Batch
from unitrain.data.images.preprocessing import Frame
from unitrain.ops.indexing import take_along_inside
from unitrain.ops.selection import largest, nms
from unitrain.ops.spec import Array, Spec
from unitrain.ops.tensors import Tensor
from unitrain.tasks.detection.config import DetectionConfig
from unitrain.tasks.detection.suppression import CANDIDATES_PER_BOX, overlaps, sigmoid
from unitrain.tasks.ending import Ending
from unitrain.tasks.predictions import row_of

# How far rounding may move the IoU of boxes whose sides have one of the input's pixels or more.
_IOU_MARGIN = 0.01


@dataclass(frozen=True)
class FinalBoxes(Ending):
    """Suppression sees boxes as they are once cut to the image, so it takes each image's frame."""

    config: DetectionConfig
    min_score: float
    specs = {"frame": Spec((len(Frame._fields),), "int32")}  # noqa: RUF012

    def inputs_for(self, batch: Batch) -> Batch:
        count, _, height, width = batch["image"].shape
        frames = batch.get("frame", [Frame.whole(width, height)] * count)
        return {"frame": np.asarray(frames, np.int32)}

    def apply(
        self, outputs: Mapping[str, Tensor], inputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        classes, most = outputs["class_logits"].shape[2], self.config.max_boxes
        objectness = ops.sigmoid(outputs["object_logits"]).unsqueeze(2)
        scores = (objectness * ops.sigmoid(outputs["class_logits"])).flatten(1)
        count = min(CANDIDATES_PER_BOX * most, scores.shape[1])
        # Equal elements make the search quick.
        scores = ops.where(scores >= self.min_score, scores, -1.0)
        best = largest(scores, count=count)
        scores, slots = take_along_inside(scores, best, 1), best // classes
        boxes = _to_original(_rows_at(outputs["boxes"], slots), inputs["frame"])
        has_area = (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])
        labels = ops.where(has_area & (scores >= 0), best - slots * classes, -1)
        kept = nms(boxes, labels, classes=classes, iou=self.config.nms_iou, count=min(most, count))
        if most > count:
            kept = ops.pad(kept, [(0, most - count)], value=count)
        found = ops.concat([boxes, scores.unsqueeze(2), labels.astype("float32").unsqueeze(2)], 2)
        # `kept` is padded with the position of this last row.
        padding = ops.ones_like(found[:, :1]) * np.array([0, 0, 0, 0, 0, -1], np.float32)
        found = _rows_at(ops.concat([found, padding], 1), kept)
        return {
            "boxes": found[..., :4],
            "scores": found[..., 4],
            "labels": found[..., 5].astype("int32"),
            "count": (kept < count).astype("float32").sum(1).astype("int32"),
        }

    def found(self, results: Mapping[str, Array], min_score: float = 0.0) -> Array:
        """Return one image's results as `detections` would."""
        columns = [results[name] for name in ("boxes", "scores", "labels")]
        rows = np.column_stack(columns).astype(np.float64)[: int(results["count"])]
        return np.asarray(rows[rows[:, 4] >= min_score])

    def fault(
        self,
        results: Mapping[str, Array],
        outputs: Mapping[str, Array],
        inputs: Batch,
        tolerance: float,
    ) -> str | None:
        """Rounding decides between close scores and at the thresholds, so two right results can
        differ. Any result passes that greedy suppression could give within the tolerance."""
        for row, frame in enumerate(map(Frame._make, inputs["frame"].tolist())):
            found = self.found(row_of(results, row))
            if fault := self._fault(found, row_of(outputs, row), frame, tolerance):
                return fault
        return None

    def _fault(
        self, found: Array, outputs: Mapping[str, Array], frame: Frame, tolerance: float
    ) -> str | None:
        boxes, iou = frame.to_original(outputs["boxes"]), self.config.nms_iou
        scores = sigmoid(outputs["object_logits"])[:, None] * sigmoid(outputs["class_logits"])
        pixel = np.divide(frame[4:], frame[2:4])
        reach = tolerance * np.abs(outputs["boxes"]).max() * pixel.max()
        candidates = min(CANDIDATES_PER_BOX * self.config.max_boxes, scores.size)
        least = max(self.min_score, np.partition(scores, -candidates, None)[-candidates])
        if (np.diff(found[:, 4]) > 0).any():
            return "its boxes are not in the order of their scores"
        owed = (scores > least + tolerance) & (boxes[:, 2:] - boxes[:, :2] >= pixel).all(1)[:, None]
        if len(found) == self.config.max_boxes:
            owed &= scores > found[-1, 4] + tolerance
        for number, (*corners, score, label) in enumerate(found):
            box, own = np.array(corners), scores[:, int(label)]
            same = (np.abs(boxes - box).max(1) <= reach) & (np.abs(own - score) <= tolerance)
            if label < 0 or score < least - tolerance or not same.any():
                return f"it has a box that the checkpoint lacks, with score {score:.4f}"
            better = found[:number][found[:number, 5] == label, :4]
            if (box[2:] - box[:2] >= pixel).all() and (
                overlaps(box, better) > iou + _IOU_MARGIN
            ).any():
                return f"it has not suppressed a box with score {score:.4f}"
            covered = (overlaps(box, boxes) > iou - _IOU_MARGIN) & (own <= score + tolerance)
            owed[same | covered, int(label)] = False
        return f"it lacks a box with score {scores[owed].max():.4f}" if owed.any() else None


def _rows_at(rows: Tensor, positions: Tensor) -> Tensor:
    spread = ops.broadcast_to(positions.unsqueeze(2), (*positions.shape, rows.shape[2]))
    return take_along_inside(rows, spread, 1)


def _to_original(boxes: Tensor, frame: Tensor) -> Tensor:
    """`Frame.to_original`, for a batch."""
    parts = ops.split(frame.astype("float32").unsqueeze(1), [2, 2, 2], 2)
    corner, size, original = (ops.concat([part, part], 2) for part in parts)
    return ops.clip((boxes - corner) / size, 0.0, 1.0) * original
