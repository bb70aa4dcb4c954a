"""What a classifier gets wrong."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from unitrain.monitor.report.second_look import Look
from unitrain.ops.spec import Array

WORST = 16


class Mistake(NamedTuple):
    loss: float
    name: str
    label: int
    guess: int
    confidence: float
    image: Array


@dataclass
class Mistakes:
    step: int
    """Whose weights made them."""
    pairs: Counter[tuple[int, int]] = field(default_factory=Counter)
    """How often each label got each guess. Sparse, since there may be thousands of classes."""
    worst: list[Mistake] = field(default_factory=list)


def find_mistakes(step: int, looks: Iterable[Look]) -> Mistakes:
    found = Mistakes(step)
    for names, batch, outputs in looks:
        logits, labels = outputs["logits"], batch["label"]
        labels = labels.argmax(1) if labels.ndim == 2 else labels
        guesses = logits.argmax(1)
        found.pairs.update(zip(labels.tolist(), guesses.tolist(), strict=True))
        for row in np.flatnonzero(labels != guesses):
            losses = np.logaddexp.reduce(logits[row].astype(np.float64)) - logits[row]
            label, guess, image = int(labels[row]), int(guesses[row]), batch["image"][row].copy()
            found.worst.append(
                Mistake(losses[label], names[row], label, guess, np.exp(-losses[guess]), image)
            )
        found.worst = sorted(found.worst, key=lambda mistake: -mistake.loss)[:WORST]
    return found
