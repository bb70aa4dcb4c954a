"""What a classifier gets wrong."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from unitrain.data import Preprocessing
from unitrain.data.images.thumbnails import holds_images, picture_of
from unitrain.ops.spec import Array
from unitrain.tasks.predictions import Predictions
from unitrain.utils import html
from unitrain.utils.charts import svg, text
from unitrain.utils.html import Html, tag

WORST, MOST_CLASSES, MOST_PAIRS = 16, 20, 10
_CELL, _LABEL_CHARACTERS = 30, 18


class Mistake(NamedTuple):
    loss: float
    name: str
    label: int
    guess: int
    confidence: float
    sample: dict[str, Array]


def mistake_sections(
    predictions: Iterable[Predictions],
    classes: Sequence[str],
    available: int,
    figure: Callable[[Mistake], Html],
) -> list[Html]:
    # How often each label got each guess. Sparse, since there may be thousands of classes.
    pairs, worst, step = Counter[tuple[int, int]](), list[Mistake](), 0
    for step, names, batch, outputs in predictions:  # noqa: B007
        logits, labels = outputs["logits"], batch["label"]
        labels = labels.argmax(1) if labels.ndim == 2 else labels
        guesses = logits.argmax(1)
        pairs.update(zip(labels.tolist(), guesses.tolist(), strict=True))
        for row in np.flatnonzero(labels != guesses):
            losses = np.logaddexp.reduce(logits[row].astype(np.float64)) - logits[row]
            label, guess = int(labels[row]), int(guesses[row])
            sample = {name: array[row].copy() for name, array in batch.items()}
            worst.append(
                Mistake(losses[label], names[row], label, guess, np.exp(-losses[guess]), sample)
            )
        worst = sorted(worst, key=lambda mistake: -mistake.loss)[:WORST]
    if not pairs:
        return []
    wrong = Counter({pair: count for pair, count in pairs.items() if pair[0] != pair[1]})
    scope = f"{pairs.total():,}" + (f" of {available:,}" if pairs.total() < available else "")
    notes = [f"The weights of step {step} get {wrong.total():,} of {scope} samples wrong."]
    shown = list(range(len(classes)))
    if len(classes) > MOST_CLASSES:
        # Whole pairs, so that each class is shown with the one that it is taken for.
        ranked = [index for pair, _ in wrong.most_common() for index in pair]
        shown = sorted(list(dict.fromkeys([*ranked, *shown]))[:MOST_CLASSES])
        notes.append(f"Of {len(classes):,} classes, the {MOST_CLASSES} most confused are shown.")
    rows = [(classes[a], classes[b], count) for (a, b), count in wrong.most_common(MOST_PAIRS)]
    commonest = html.table(("Class", "Taken for", "Times"), rows) if rows else ""
    matrix = html.row(_matrix(pairs, shown, classes), commonest)
    sections = [html.section("Confusion matrix", html.note(" ".join(notes)), matrix)]
    if worst:
        figures = map(figure, worst)
        key = html.note("By loss. Below each are its label, the prediction, and its source.")
        sections.append(html.section("Worst mistakes", key, html.row(*figures)))
    return sections


def _matrix(pairs: Counter[tuple[int, int]], shown: list[int], classes: Sequence[str]) -> Html:
    totals = Counter[int]()
    for (label, _), count in pairs.items():
        totals[label] += count
    names = [_shortened(classes[index]) for index in shown]
    # A Chinese character is about twice as wide as a letter.
    margin = 24 + 7 * max(len(name) + sum(ord(c) > 0x2E80 for c in name) for name in names)
    side, shapes = _CELL * len(shown), []
    for row, label in enumerate(shown):
        top, middle = _CELL * row, margin + _CELL * (row + 0.5)
        shapes.append(text(names[row], margin - 6, top + 19, "end"))
        turn = f"rotate(-45 {middle} {side + 12})"
        shapes.append(text(names[row], middle, side + 12, "end", transform=turn))
        for column, guess in enumerate(shown):
            count, left = pairs[label, guess], margin + _CELL * column
            # The root makes rare mistakes visible.
            depth = (count / totals[label]) ** 0.5 if count else 0.04
            colour = "#0969da" if label == guess else "#cf222e" if count else "#59636e"
            hint = tag("title", f"{classes[label]} taken for {classes[guess]}: {count}")
            size = {"width": _CELL - 1, "height": _CELL - 1, "fill_opacity": round(depth, 2)}
            shapes.append(tag("rect", hint, x=left, y=top, fill=colour, **size))
            if count:
                ink = {"fill": "#fff" if depth > 0.6 else "#1f2328", "pointer_events": "none"}
                shapes.append(text(count, left + _CELL / 2, top + 19, "middle", **ink))
    height = side + round(margin * 0.7) + 16
    shapes.append(text("true class", -side / 2, 10, "middle", transform="rotate(-90)"))
    shapes.append(text("prediction", margin + side / 2, height - 4, "middle"))
    return svg(margin + side, height, "Confusion matrix", *shapes)


def _shortened(name: str) -> str:
    return name if len(name) <= _LABEL_CHARACTERS else f"{name[: _LABEL_CHARACTERS - 1]}…"


def image_figure(
    mistake: Mistake, classes: Sequence[str], preprocessing: Preprocessing | None
) -> Html:
    images = mistake.sample["image"][None]
    picture = (
        html.picture(picture_of(images, preprocessing).png, mistake.name)
        if holds_images(images)
        else ""
    )
    return tag("figure", picture, caption_of(mistake, classes))


def caption_of(mistake: Mistake, classes: Sequence[str]) -> Html:
    return tag(
        "figcaption",
        tag("div", classes[mistake.label], class_="good"),
        tag("div", f"{classes[mistake.guess]} {mistake.confidence:.0%}", class_="bad"),
        tag("div", PurePath(mistake.name).name, class_="note", title=mistake.name),
    )
