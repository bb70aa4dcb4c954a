"""One more pass over the validation set, with the run's best weights."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import numpy as np

from unitrain.data import Batch, Dataset, Sample, SkippableError
from unitrain.data.framework_datasets import repeatable
from unitrain.data.images.image_dataset import ImageDataset
from unitrain.data.text import TokenDataset
from unitrain.engine.base_weights import sharing_frozen
from unitrain.engine.callbacks import RunState
from unitrain.engine.checkpoint import Checkpoints
from unitrain.engine.evaluation import predict_batch
from unitrain.graph.function import compile
from unitrain.monitor.summary import is_neutral
from unitrain.ops.spec import Array
from unitrain.tasks.predictions import Predictions, row_of
from unitrain.utils.seeding import generator


def best_predictions(run: RunState, dataset: Dataset, limit: int) -> Iterator[Predictions]:
    """Predict up to `limit` samples, as they are asked for. A signal cuts them short."""
    step, predict = _best_model(run)
    # The size that validation has compiled for.
    size = run.batch_size // run.world
    for indices, samples in _chunks(repeatable(dataset), limit, size):
        if run.signals:
            return
        batch = run.trainer.task.collate(samples + samples[-1:] * (size - len(samples)))
        names, real = [_name_of(dataset, index) for index in indices], slice(len(samples))
        yield Predictions(step, names, row_of(batch, real), row_of(predict(batch), real))


def _best_model(run: RunState) -> tuple[int, Callable[[Batch], dict[str, Array]]]:
    """The best checkpoint, which eval and export read. Without a neutral graph, the last."""
    trainer, best = run.trainer, run.progress.best_step
    if best is None or best == run.progress.step or not is_neutral(trainer.graph()):
        return run.progress.step, trainer.predict
    checkpoint = Checkpoints(run.folder, trainer.checkpointing.base).load(best)
    model = sharing_frozen(checkpoint.with_base_of(trainer.model).frozen_model(), trainer.model)
    if model.graph.fixed_batch not in (None, run.batch_size // run.world):
        return run.progress.step, trainer.predict
    function = compile(model, trainer.backend, trainer.mode, fused=trainer.config.fused)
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
    if isinstance(dataset, ImageDataset | TokenDataset):
        return dataset.name_of(index)
    return f"sample {index}"
