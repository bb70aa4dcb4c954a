"""The report's overlays of the validation samples with the most wrong pixels."""

import io
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from PIL import Image

from unitrain.data import Preprocessing
from unitrain.data.images.masks.drawing import class_colours, overlay
from unitrain.data.images.thumbnails import image_of
from unitrain.ops.spec import Array
from unitrain.tasks.predictions import Predictions
from unitrain.utils import html
from unitrain.utils.html import Html, tag

WORST = 6
_SIDE, _GAP = 224, 4


class _Case(NamedTuple):
    wrong: int
    name: str
    image: Array
    truth: Array
    predicted: Array


def overlay_sections(
    predictions: Iterable[Predictions], classes: Sequence[str], preprocessing: Preprocessing | None
) -> list[Html]:
    worst, step = list[_Case](), 0
    for step, names, batch, outputs in predictions:  # noqa: B007
        rows = zip(names, batch["image"], batch["mask"], outputs["logits"].argmax(1), strict=True)
        for name, image, truth, predicted in rows:
            wrong = int(((predicted != truth) & (truth >= 0)).sum())
            worst.append(_Case(wrong, name, image.copy(), truth.copy(), predicted))
        worst = sorted(worst, key=lambda case: -case.wrong)[:WORST]
    if not worst:
        return []
    key = (
        f"The samples in which the weights of step {step} get the most pixels wrong. Each has the "
        "image, its mask and the prediction. Pixels that do not count here have no colour."
    )
    shown = np.unique([(case.truth, case.predicted) for case in worst]).tolist()
    colours = class_colours(len(classes))
    swatches = (
        tag("span", tag("span", "■ ", style=f"color:#{bytes(colours[n]).hex()}"), classes[n])
        for n in shown
        if n >= 0
    )
    figures = (_figure(case, preprocessing) for case in worst)
    return [html.section("Overlays", html.note(key), html.row(*swatches), html.row(*figures))]


def _figure(case: _Case, preprocessing: Preprocessing | None) -> Html:
    image = image_of(case.image[: 3 if len(case.image) >= 3 else 1], preprocessing)
    counted = case.truth >= 0
    panels = (
        image,
        overlay(image, case.truth),
        overlay(image, np.where(counted, case.predicted, -1)),
    )
    width, height = (max(1, round(side * _SIDE / max(image.size))) for side in image.size)
    sheet = Image.new("RGB", (3 * width + 2 * _GAP, height), "white")
    for place, panel in enumerate(panels):
        sheet.paste(panel.resize((width, height)), (place * (width + _GAP), 0))
    sheet.save(file := io.BytesIO(), "PNG")
    caption = tag(
        "figcaption",
        tag("div", f"{case.wrong / max(counted.sum(), 1):.1%} wrong", class_="bad"),
        tag("div", PurePath(case.name).name, class_="note", title=case.name),
    )
    picture = html.picture(file.getvalue(), case.name)
    return tag("figure", picture, caption, class_="panels")
