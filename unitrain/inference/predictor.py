"""From files to a trained model's predictions for them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
from PIL import Image

from unitrain.backend import Backend, Device, load_backend
from unitrain.data import DataConfig, Preprocessing
from unitrain.engine.checkpoint import Checkpoints
from unitrain.engine.config import CheckpointConfig
from unitrain.engine.evaluation import predict_batch
from unitrain.errors import require
from unitrain.inference.config import RuntimeConfig
from unitrain.inference.loading import load_artifact
from unitrain.inference.model import LoadedModel
from unitrain.tasks import PredictInput, Prediction, PredictOptions, Task
from unitrain.tasks.checks import require_rows, wrong_result
from unitrain.tasks.predictions import MIN_SCORE, TOP_K, row_of
from unitrain.tasks.registry import stored_task

T = TypeVar("T")
PathLike = str | os.PathLike[str]


class Predictor:
    """Runs a model on files. Without `task`, it takes the one that the model carries."""

    def __init__(self, model: LoadedModel, task: Task | None = None) -> None:
        self.model, self.task = model, task or stored_task(model.card.task)
        self.task.require_predictable()
        known = self.task.data_arguments()
        self.classes: tuple[str, ...] = known.get("classes", ())
        self.preprocessing = cast(Preprocessing, known.get("preprocessing"))

    @classmethod
    def from_artifact(
        cls, path: PathLike, device: Device | str = "cpu", runtime: RuntimeConfig | None = None
    ) -> Predictor:
        """Open an export: ONNX, MindIR, a Paddle inference model or MindSpore Lite."""
        return cls(load_artifact(path, device, runtime))

    @classmethod
    def from_run(
        cls,
        path: PathLike,
        backend: Backend | str | None = None,
        device: Device | str = "cpu",
        checkpoint: CheckpointConfig | None = None,
    ) -> Predictor:
        """Open a run's best checkpoint, or the one that `checkpoint` names, on any backend."""
        choice = checkpoint or CheckpointConfig()
        saved = Checkpoints(Path(path), choice.base).load(choice.load)
        backend = backend if isinstance(backend, Backend) else load_backend(backend, device)
        return cls(LoadedModel.compiled(saved.frozen_model(choice.ema), saved.task, backend))

    def predict(
        self,
        images: PathLike | Iterable[PathLike],
        *,
        top_k: int = TOP_K,
        min_score: float = MIN_SCORE,
        batch_size: int = DataConfig.batch_size,
    ) -> Iterator[Prediction]:
        """Yield a prediction for each sample, in order, as soon as its batch is done.

        `images` is a file, a folder, or any number of either. `top_k` is for a classifier,
        and `min_score` for a detector.
        """
        require(top_k >= 1, "top_k", top_k, "1 or more")
        require(0 <= min_score <= 1, "min_score", min_score, "from 0 to 1")
        require(batch_size >= 1, "batch_size", batch_size, "1 or more")
        paths = [images] if isinstance(images, str | os.PathLike) else images
        task, options = self.task, PredictOptions(top_k, min_score)
        samples = (each for path in paths for each in task.read_predict_inputs(Path(path)))
        if type(task).read_predict_inputs is Task.read_predict_inputs:
            samples = (self._checked(sample) for sample in samples)
        failure = None
        for sample, made in self._parts(samples, min(batch_size, task.max_predict_batch), options):
            failure = failure or (made if made.error else None)
            if isinstance(sample, Prediction) or not sample.continues:
                yield failure or made
                failure = None

    def _parts(
        self, samples: Iterator[PredictInput | Prediction], batch_size: int, options: PredictOptions
    ) -> Iterator[tuple[PredictInput | Prediction, Prediction]]:
        task = self.task
        for batch in _read_ahead(samples, batch_size):
            outputs, rows = {}, itertools.count()
            if readable := [each for each in batch if isinstance(each, PredictInput)]:
                inputs = task.collate_predict_inputs(readable)
                outputs = predict_batch(self.model.task_outputs, task, inputs)
                require_rows(outputs, len(readable))
            for sample in batch:
                if isinstance(sample, Prediction):
                    yield sample, sample
                    continue
                row = row_of(outputs, next(rows))
                if all(np.isfinite(output.max()) for output in row.values()):
                    made = task.make_prediction(sample, row, options)
                    if not isinstance(made, Prediction):
                        raise wrong_result(task, "make_prediction", made, "a Prediction")
                    yield sample, made
                else:
                    error = "the model's output for it is not finite"
                    yield sample, Prediction(sample.file, error=error, line=sample.line)

    def _checked(self, sample: PredictInput | Prediction) -> PredictInput | Prediction:
        """A line that does not suit the model must not cost the rest of its batch."""
        if isinstance(sample, PredictInput):
            for port in self.model.card.inputs:
                array, axes = sample.arrays[port.name], len(port.shape) - 1
                if array.ndim != axes or port.would_change(array):
                    error = f"its {port.name} is not {port.dtype} numbers nested {axes} deep"
                    return Prediction(sample.file, error=error, line=sample.line)
        return sample

    def draw(self, prediction: Prediction) -> Image.Image:
        """Return the prediction as a picture: the image with its boxes, or with its mask."""
        return self.task.draw_prediction(prediction)


def _read_ahead(samples: Iterator[T], size: int) -> Iterator[list[T]]:
    """Read the next batch while the model works on this one."""
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(lambda: list(itertools.islice(samples, size)))
        while batch := upcoming.result():
            upcoming = pool.submit(lambda: list(itertools.islice(samples, size)))
            yield batch
