"""The report's sections on a detector: precision by class, and the images that it does worst on."""

import io
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from unitrain.data.images.drawing import draw_boxes, legible_name
from unitrain.data.images.preprocessing import Frame
from unitrain.data.images.thumbnails import image_of
from unitrain.ops.spec import Array
from unitrain.tasks.detection.config import DetectionConfig
from unitrain.tasks.detection.suppression import detections, overlaps
from unitrain.tasks.images import ImageTask
from unitrain.tasks.predictions import MIN_SCORE, Predictions, row_of
from unitrain.utils import html
from unitrain.utils.html import Html, tag

MOST_CLASSES, WORST = 20, 6
_SIDE, _MATCHING_IOU = 360, 0.5


class _Case(NamedTuple):
    name: str
    image: Array
    found: Array
    missed: Array
    false: int


def box_sections(
    predictions: Iterable[Predictions],
    task: ImageTask,
    config: DetectionConfig,
    val: Mapping[str, Any],
) -> list[Html]:
    worst, step = list[_Case](), 0
    for each in predictions:
        step, cases = each.step, (_case(each, row, config) for row in range(len(each.names)))
        worst += [case for case in cases if case.false or len(case.missed)]
        worst = sorted(worst, key=lambda case: -case.false - len(case.missed))[:WORST]
    scored = zip(val["per_class"], task.classes, strict=True)
    ranked = sorted((ap, name) for ap, name in scored if ap is not None)
    table = html.table(("Class", "AP"), [(name, f"{ap:.3f}") for ap, name in ranked[:MOST_CLASSES]])
    scope = f"At IoU 0.5 to 0.95, the lowest {min(len(ranked), MOST_CLASSES)} of {len(ranked)}."
    sections = [html.section("Average precision", html.note(scope), table)]
    if worst:
        key = f"Boxes that the weights of step {step} score {MIN_SCORE} or more, and those missed."
        figures = (_figure(case, task) for case in worst)
        sections.append(html.section("Worst mistakes", html.note(key), html.row(*figures)))
    return sections


def _case(each: Predictions, row: int, config: DetectionConfig) -> _Case:
    image, truth = each.batch["image"][row], each.batch["truth"][row]
    truth, whole = truth[truth[:, 5] >= 0], Frame.whole(image.shape[2], image.shape[1])
    found = detections(row_of(each.outputs, row), whole, config, MIN_SCORE)
    waiting, false = np.ones(len(truth), bool), 0
    for box in found:
        fits = overlaps(box, truth) * (truth[:, 5] == box[5]) * waiting
        if fits.max(initial=0) >= _MATCHING_IOU:
            waiting[fits.argmax()] = False
        else:
            false += 1
    return _Case(each.names[row], image.copy(), found, truth[waiting & (truth[:, 4] == 0)], false)


def _figure(case: _Case, task: ImageTask) -> Html:
    image = image_of(case.image, task.preprocessing)
    scale = _SIDE / max(image.size)
    image = image.resize((round(image.width * scale), round(image.height * scale)))
    marks = [(row, "missed") for row in case.missed] + [
        (row, f"{row[4]:.2f}") for row in case.found
    ]
    boxes = [
        (
            (row[:4] * scale).tolist(),
            int(row[5]),
            f"{legible_name(int(row[5]), task.classes)} {mark}",
        )
        for row, mark in marks
    ]
    draw_boxes(image, boxes).save(file := io.BytesIO(), "PNG")
    caption = tag(
        "figcaption",
        tag("div", f"{len(case.missed)} missed, {case.false} false", class_="bad"),
        tag("div", PurePath(case.name).name, class_="note", title=case.name),
    )
    return tag("figure", html.picture(file.getvalue(), case.name), caption, class_="wide")
