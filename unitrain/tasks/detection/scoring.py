"""COCO's mean average precision, by pycocotools, and its format for results."""

import contextlib
import io
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from unitrain.data.images.annotations import CROWD, DIFFICULT
from unitrain.data.images.box_dataset import BoxDataset
from unitrain.ops.spec import Array

log = logging.getLogger(__name__)

# pycocotools ignores a box outside its range of areas, and still matches it by the usual IoU.
_AREAS, _IGNORED_AREA = [0, 1e18], -1


def average_precisions(
    found: Sequence[Array], truth: Sequence[Array], classes: int
) -> dict[str, Any]:
    """Each image has rows of x1, y1, x2, y2, score, label; and of x1, y1, x2, y2, kind, label."""
    from pycocotools.cocoeval import COCOeval

    # Equal scores rank by image, and ranks deliver the images in another order.
    images = sorted(zip(found, truth, strict=True), key=lambda pair: [x.tobytes() for x in pair])
    reported = [{**box, "score": score} for box, score in _boxes([x for x, _ in images])]
    true = [
        {**box, "iscrowd": int(kind == CROWD), "area": _IGNORED_AREA if kind == DIFFICULT else 1}
        for box, kind in _boxes([x for _, x in images])
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        sides = (_indexed(boxes, len(images), classes) for boxes in (true, reported))
        evaluation = COCOeval(*sides, "bbox")
        settings = evaluation.params
        settings.areaRng, settings.areaRngLbl, settings.maxDets = [_AREAS], ["all"], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    # By IoU threshold, from 0.5 to 0.95, and by class. A class with no true box has -1.
    precision = evaluation.eval["precision"][..., 0, 0].mean(1)
    present = precision[0] >= 0
    by_threshold = precision[:, present].mean(1) if present.any() else np.zeros(len(precision))
    return {
        "map": float(by_threshold.mean()),
        "map50": float(by_threshold[0]),
        "map75": float(by_threshold[5]),
        "per_class": [ap if ap >= 0 else None for ap in precision.mean(0).tolist()],
    }


def coco_results(
    found: Sequence[Array], rows: Sequence[int], dataset: BoxDataset, classes: Sequence[str]
) -> list[dict[str, Any]]:
    """List the detections under the ids that the annotations use."""
    annotations, results = dataset.images.annotations, []
    ids = annotations.category_ids or {name: label for label, name in enumerate(classes)}
    if unknown := [name for name in classes if name not in ids]:
        log.warning("The data has no id for %s, so the results omit them.", ", ".join(unknown))
    for box, score in _boxes(found):
        if (name := classes[box["category_id"]]) in ids:
            results.append(
                {
                    "image_id": annotations.image_ids[rows[box["image_id"]]],
                    "category_id": ids[name],
                    "bbox": [round(value, 3) for value in box["bbox"]],
                    "score": round(score, 6),
                }
            )
    return results


def _boxes(images: Sequence[Array]) -> Iterator[tuple[dict[str, Any], float]]:
    for image, rows in enumerate(images):
        for x1, y1, x2, y2, extra, label in rows.tolist():
            bbox = [x1, y1, x2 - x1, y2 - y1]
            yield {"image_id": image, "category_id": int(label), "bbox": bbox, "area": 1}, extra


def _indexed(boxes: Sequence[dict[str, Any]], images: int, classes: int) -> Any:
    from pycocotools.coco import COCO

    index = COCO()
    index.dataset = {
        "images": [{"id": number} for number in range(images)],
        "categories": [{"id": number} for number in range(classes)],
        # An id of 0 would mean "unmatched".
        "annotations": [{**box, "id": number} for number, box in enumerate(boxes, start=1)],
    }
    index.createIndex()
    return index
