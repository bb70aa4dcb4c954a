"""One more pass over the validation set, to see what a classifier gets wrong."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from unitrain.data import Batch, Dataset, Sample, SkippableError
from unitrain.data.foreign import repeatable
from unitrain.data.image_dataset import ImageDataset
from unitrain.graph.function import compile
from unitrain.monitor.summary import is_neutral
from unitrain.ops.spec import Array
from unitrain.seeding import generator
from unitrain.train.callbacks import RunState
from unitrain.train.checkpoints import Checkpoints
from unitrain.train.evaluation import predict_batch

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


def find_mistakes(run: RunState, dataset: Dataset, limit: int) -> Mistakes | None:
    """Return None if a signal cuts the pass short."""
    step, predict = _best_model(run)
    found = Mistakes(step)
    # The size that validation has compiled for.
    size = run.batch_size // run.world
    for indices, samples in _chunks(repeatable(dataset), limit, size):
        if run.signals:
            return None
        batch = run.trainer.task.collate(samples + samples[-1:] * (size - len(samples)))
        logits, labels = predict(batch)["logits"][: len(samples)], batch["label"][: len(samples)]
        labels = labels.argmax(1) if labels.ndim == 2 else labels
        guesses = logits.argmax(1)
        found.pairs.update(zip(labels.tolist(), guesses.tolist(), strict=True))
        for row in np.flatnonzero(labels != guesses):
            losses = np.logaddexp.reduce(logits[row].astype(np.float64)) - logits[row]
            label, guess = int(labels[row]), int(guesses[row])
            name, image = _name_of(dataset, indices[row]), batch["image"][row].copy()
            found.worst.append(
                Mistake(losses[label], name, label, guess, np.exp(-losses[guess]), image)
            )
        found.worst = sorted(found.worst, key=lambda mistake: -mistake.loss)[:WORST]
    return found


def _best_model(run: RunState) -> tuple[int, Callable[[Batch], dict[str, Array]]]:
    """The best checkpoint, which eval and export read. Without a neutral graph, the last."""
    trainer, best = run.trainer, run.progress.best_step
    if best is None or best == run.progress.step or not is_neutral(trainer.graph()):
        return run.progress.step, trainer.predict
    model = Checkpoints(run.folder).load(best).frozen_model()
    if model.graph.fixed_batch not in (None, run.batch_size // run.world):
        return run.progress.step, trainer.predict
    function = compile(model, trainer.backend, trainer.mode)
    return best, functools.partial(predict_batch, function, trainer.task)


def _chunks(dataset: Dataset, limit: int, size: int) -> Iterator[tuple[list[int], list[Sample]]]:
    chosen = np.sort(generator(0, "report").permutation(len(dataset))[:limit]).tolist()
    for start in range(0, len(chosen), size):
        samples = {}
        for index in chosen[start : start + size]:
            # Validation has left it out too, and has said so.
            with contextlib.suppress(SkippableError):
                samples[index] = dataset[index]
        if samples:
            yield list(samples), list(samples.values())


def _name_of(dataset: Dataset, index: int) -> str:
    if isinstance(dataset, ImageDataset):
        return dataset.examples.images.name(int(dataset.examples.rows[index]))
    return f"sample {index}"
