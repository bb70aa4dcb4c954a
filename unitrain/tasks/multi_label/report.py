"""The images whose labels a model gets most wrong."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from unitrain.data.images.thumbnails import holds_images, picture_of
from unitrain.ops.spec import Array
from unitrain.tasks.images import ImageTask
from unitrain.tasks.multi_label.scoring import probabilities
from unitrain.tasks.predictions import Predictions
from unitrain.utils import html
from unitrain.utils.html import Html, tag

WORST, _MOST_LABELS = 16, 8


class _Case(NamedTuple):
    error: float
    name: str
    image: Array
    truth: Array
    chosen: Array


def label_sections(
    predictions: Iterable[Predictions], task: ImageTask, threshold: float
) -> list[Html]:
    worst, step = list[_Case](), 0
    for step, names, batch, outputs in predictions:  # noqa: B007
        scores, truth = probabilities(outputs["logits"]), batch["labels"] >= 0.5
        chosen, errors = scores >= threshold, np.abs(scores - truth).sum(1)
        worst += [
            _Case(errors[row], names[row], batch["image"][[row]], truth[row], chosen[row])
            for row in np.flatnonzero((chosen != truth).any(1))
        ]
        worst = sorted(worst, key=lambda case: -case.error)[:WORST]
    if not worst:
        return []
    key = f"By the weights of step {step}. Below each are the labels found, missed and false."
    figures = (_figure(case, task) for case in worst)
    return [html.section("Worst mistakes", html.note(key), html.row(*figures))]


def _figure(case: _Case, task: ImageTask) -> Html:
    picture = Html()
    if holds_images(case.image):
        picture = html.picture(picture_of(case.image, task.preprocessing).png, case.name)
    caption = tag(
        "figcaption",
        _line("", case.truth & case.chosen, task.classes, "good"),
        _line("missed: ", case.truth & ~case.chosen, task.classes, "bad"),
        _line("false: ", ~case.truth & case.chosen, task.classes, "bad"),
        tag("div", PurePath(case.name).name, class_="note", title=case.name),
    )
    return tag("figure", picture, caption)


def _line(start: str, which: Array, classes: Sequence[str], style: str) -> Html:
    names = [classes[index] for index in np.flatnonzero(which)]
    text = ", ".join(names[:_MOST_LABELS]) + ", …" * (len(names) > _MOST_LABELS)
    return tag("div", start, text, class_=style) if names else Html()
