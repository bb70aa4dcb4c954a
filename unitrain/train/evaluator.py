"""Running a model in evaluation mode, before, between and after its training steps."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from unitrain.backend import Backend
from unitrain.data import Batch, Dataset, Loader
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.function import Mode, compile
from unitrain.nn import Module
from unitrain.nn.modes import pause_training
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor
from unitrain.tasks import Task
from unitrain.train.config import TrainConfig
from unitrain.train.evaluation import Totals, evaluate, predict_batch, tally
from unitrain.train.step import TrainStep


class Evaluator:
    """`model` is the one that `step` trains, or its moving average."""

    def __init__(
        self,
        model: Module,
        task: Task,
        step: TrainStep,
        backend: Backend,
        mode: Mode,
        seed: int,
        config: TrainConfig,
    ) -> None:
        self._model, self._task, self._step = model, task, step
        self._compile = functools.partial(
            compile, backend=backend, mode=mode, seed=seed, deterministic=config.deterministic
        )
        self._predict = self._compile(self.outputs)

    def outputs(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        return self._task.predict(self._model, inputs)

    def prepare(self, example: Batch) -> None:
        self._task.prepare(self.predict(example))

    def predict(self, batch: Batch) -> dict[str, Array]:
        self._switch_to_evaluation()
        return predict_batch(self._predict, self._task, batch)

    def tally(self, batches: Iterable[tuple[Batch, int]]) -> Totals:
        self._switch_to_evaluation()
        if self._predict.draws is not None:
            self._predict.draws = dataclasses.replace(self._predict.draws, step=0)
        return tally(self._predict, self._task, batches)

    def score(
        self, stored: FrozenModel, dataset: Dataset, batch_size: int, workers: int
    ) -> dict[str, Any]:
        """Validate a checkpoint's model in this process alone."""
        predict, task = self._compile(stored), self._task
        size = stored.graph.fixed_batch or batch_size
        for batch, _ in Loader(dataset, size, collate=task.collate).eval_batches():
            task.prepare(predict_batch(predict, task, batch))
            break
        with Loader(dataset, size, collate=task.collate, workers=workers) as loader:
            return evaluate(predict, task, loader.eval_batches())

    def _switch_to_evaluation(self) -> None:
        self._step.follow_model()
        pause_training(self._model)
