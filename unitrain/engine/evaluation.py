"""Validation, in which every sample counts exactly once."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from unitrain.backend import Backend
from unitrain.data import Batch, Dataset, Loader
from unitrain.distributed.group import Group
from unitrain.engine.config import TrainConfig
from unitrain.engine.step import TrainStep
from unitrain.errors import DataError
from unitrain.graph.executor import on_host
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.function import Mode, compile
from unitrain.nn import Module
from unitrain.nn.modes import pause_training
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor
from unitrain.tasks import Task

Predict = Callable[..., Mapping[str, Tensor]]


@dataclass
class Totals:
    """Sums over some of the samples. Those of batches, and of ranks, simply add up."""

    samples: int = 0
    loss_sum: float = 0.0
    loss_count: float = 0.0
    tallies: dict[str, Any] = field(default_factory=dict)

    def add(self, samples: int, total: float, count: float, tallies: Mapping[str, Any]) -> None:
        self.samples += samples
        self.loss_sum += total
        self.loss_count += count
        for name, tally in tallies.items():
            self.tallies[name] = self.tallies[name] + tally if name in self.tallies else tally

    def over_ranks(self, group: Group) -> Totals:
        if group.world == 1:
            return self
        arrays: dict[str, Array] = {}

        def stored(tally: Any) -> Any:
            if isinstance(tally, list):
                return [stored(part) for part in tally]
            arrays[key := str(len(arrays))] = tally
            return key

        layout = {name: stored(tally) for name, tally in self.tallies.items()}
        messages = group.gather([self.samples, self.loss_sum, self.loss_count, layout])
        merged = Totals()
        for (samples, total, count, keys), found in zip(
            messages, group.gather_arrays(arrays), strict=True
        ):
            tallies = {
                name: [found[part] for part in key] if isinstance(key, list) else found[key]
                for name, key in keys.items()
            }
            merged.add(samples, total, count, tallies)
        return merged

    def metrics(self, task: Task) -> dict[str, Any]:
        if not self.samples:
            raise DataError("The validation set is empty.", "Give it at least one sample.")
        loss = self.loss_sum / (self.loss_count or 1)
        return {"count": self.samples, "loss": loss, **task.metrics(self.tallies)}


def predict_batch(predict: Predict, task: Task, batch: Batch) -> dict[str, Array]:
    outputs = predict(**{name: batch[name] for name in task.inputs})
    return {name: output.numpy() for name, output in outputs.items()}


def tally(predict: Predict, task: Task, batches: Iterable[tuple[Batch, int]]) -> Totals:
    """The device sees padded batches of one shape; the host scores only their real rows."""
    totals = Totals()
    for padded, rows in batches:
        outputs = {name: x[:rows] for name, x in predict_batch(predict, task, padded).items()}
        batch = {name: array[:rows] for name, array in padded.items()}
        totals.add(rows, *_loss(task, outputs, batch), task.tally(outputs, batch))
    return totals


def evaluate(predict: Predict, task: Task, batches: Iterable[tuple[Batch, int]]) -> dict[str, Any]:
    return tally(predict, task, batches).metrics(task)


def _loss(task: Task, outputs: Mapping[str, Array], batch: Batch) -> tuple[float, float]:
    def loss(*tensors: Tensor) -> object:
        predicted, given = tensors[: len(outputs)], tensors[len(outputs) :]
        return task.loss(
            dict(zip(outputs, predicted, strict=True)), dict(zip(batch, given, strict=True))
        )

    total, count = on_host(loss)(*outputs.values(), *batch.values())
    return float(total), float(count)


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
        self._step.tracker.follow()
        pause_training(self._model)
