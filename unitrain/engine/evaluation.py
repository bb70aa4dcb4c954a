"""Validation, in which every sample counts exactly once."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from unitrain.backend import Backend
from unitrain.data import Batch, Dataset, Loader
from unitrain.distributed.group import Group
from unitrain.engine.config import TrainConfig
from unitrain.engine.step import TrainStep
from unitrain.errors import DataError, ModelError, ShapeError
from unitrain.graph.executor import on_host
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.function import Function, Mode, compile
from unitrain.graph.tracer import Tracer, keep_composites
from unitrain.nn import Module
from unitrain.nn.modes import pause_training
from unitrain.ops.spec import Array, Spec, as_array
from unitrain.ops.tensors import Tensor
from unitrain.tasks import Task
from unitrain.tasks.checks import checked_loss, checked_outputs, require_rows
from unitrain.tasks.predictions import row_of

log = logging.getLogger(__name__)

Predict = Callable[..., Mapping[str, Tensor]]
Batches = Iterable[tuple[Batch, int]]
_Sums = tuple[float, float, Mapping[str, Any]]

# Outputs with fewer elements are not worth a second program. On CPU there is no transfer to save,
# only memory, and NumPy compares faster than the frameworks do.
DEVICE_SCORING_SIZE, CPU_SCORING_SIZE = 2**16, 2**24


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
            try:
                self.tallies[name] = self.tallies[name] + tally if name in self.tallies else tally
            except ValueError as error:
                raise ShapeError(
                    f"The tally {name} has another shape from batch to batch.",
                    "Sum it to a fixed shape, or return it in a list to have the batches joined.",
                ) from error

    def over_ranks(self, group: Group) -> Totals:
        if group.world == 1:
            return self
        arrays: dict[str, Array] = {}

        def stored(tally: Any) -> Any:
            if isinstance(tally, list):
                return list(map(stored, tally))
            arrays[key := str(len(arrays))] = tally
            return key

        layout = {name: stored(tally) for name, tally in self.tallies.items()}
        messages = group.gather([self.samples, self.loss_sum, self.loss_count, layout])
        merged = Totals()
        for (samples, total, count, keys), found in zip(
            messages, group.gather_arrays(arrays), strict=True
        ):
            tallies = {
                name: [found[each] for each in key] if isinstance(key, list) else found[key]
                for name, key in keys.items()
            }
            merged.add(samples, total, count, tallies)
        return merged

    def metrics(self, task: Task) -> dict[str, Any]:
        if not self.samples:
            raise DataError("The validation set is empty.", "Give it at least one sample.")
        loss = self.loss_sum / (self.loss_count or 1)
        derived = task.metrics_of_loss(loss, self.loss_count)
        return {"count": self.samples, "loss": loss, **derived, **task.metrics(self.tallies)}


def predict_batch(predict: Predict, task: Task, batch: Batch) -> dict[str, Array]:
    outputs = predict(**{name: batch[name] for name in task.inputs})
    return {name: output.numpy() for name, output in outputs.items()}


@dataclass
class Scorer:
    """Scores the real rows of padded batches. With `compile`, on the device if the task allows."""

    task: Task
    compile: Callable[..., Function] | None = None
    least_size: int = 0
    _functions: dict[object, Function] = field(default_factory=dict)

    def tally(self, predict: Predict, batches: Batches) -> Totals:
        totals = Totals()
        for padded, rows in batches:
            outputs = predict(**{name: padded[name] for name in self.task.inputs})
            require_rows(outputs, len(padded[self.task.inputs[0]]))
            totals.add(rows, *self._score(outputs, row_of(padded, slice(rows)), rows))
        return totals

    def _score(self, outputs: Mapping[str, Tensor], batch: Batch, rows: int) -> _Sums:
        task, names = self.task, self.task.device_targets()
        is_large = sum(output.size for output in outputs.values()) >= self.least_size
        if names is not None and is_large and self.compile:
            try:
                return self._sums(self.compile, outputs, {n: batch[n] for n in names}, rows)
            except ModelError as error:
                # Such as a loss that branches on values. A real fault is raised again below.
                log.info("Validation is scored on the host: %s", error.cause)
                self.compile = None
        arrays = {name: output.numpy()[:rows] for name, output in outputs.items()}
        total, count, tallies = self._sums(on_host, arrays, batch, rows)
        return total, count, task.tally(arrays, batch) if names is None else tallies

    def _sums(
        self, compile: Callable[..., Function], outputs: Mapping[str, Any], batch: Batch, rows: int
    ) -> _Sums:
        task, output_names, batch_names = self.task, tuple(outputs), tuple(batch)

        def sums(*tensors: Tensor) -> object:
            predicted = {name: x[:rows] for name, x in zip(output_names, tensors, strict=False)}
            given = dict(zip(batch_names, tensors[len(predicted) :], strict=True))
            tallies = (
                {} if task.device_targets() is None else task.tally_on_device(predicted, given)
            )
            return checked_loss(task, task.loss(predicted, given)), tallies

        if (key := (compile, output_names, batch_names, rows)) not in self._functions:
            self._functions[key] = compile(sums)
        (total, count), tallies = self._functions[key](*outputs.values(), *batch.values())
        return float(total), float(count), {name: x.numpy() for name, x in tallies.items()}


def evaluate(predict: Predict, task: Task, batches: Batches) -> dict[str, Any]:
    return Scorer(task).tally(predict, batches).metrics(task)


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
        self._model, self._task, self._step, self._mode = model, task, step, mode
        self._task_reads_outputs = type(task).prepare is not Task.prepare
        self._compile = functools.partial(
            compile,
            backend=backend,
            mode=mode,
            seed=seed,
            deterministic=config.deterministic,
            fused=config.fused,
        )
        self._predict = self._compile(self.outputs)
        least_size = CPU_SCORING_SIZE if backend.device.kind == "cpu" else DEVICE_SCORING_SIZE
        self._scorer = Scorer(task, self._compile, least_size)

    def outputs(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        return checked_outputs(self._task, self._task.predict(self._model, inputs))

    def prepare(self, example: Batch, validates: bool) -> None:
        outputs: Mapping[str, Any]
        if self._task_reads_outputs:
            self._task.prepare(outputs := self.predict(example))
        else:
            outputs = self._try_model({name: example[name] for name in self._task.inputs})
        if validates:
            require_rows(outputs, len(example[self._task.inputs[0]]))

    def _try_model(self, inputs: Batch) -> Mapping[str, Any]:
        """Meet the model's errors and its outputs' shapes, with no compiling and no download."""
        self._switch_to_evaluation()
        if self._mode == "eager":
            return dict(self._predict(**inputs))
        specs = {name: Spec.of(as_array(array)) for name, array in inputs.items()}
        graph = Tracer(fuses=keep_composites).trace(self.outputs, specs)
        return {name: value.spec for name, value in graph.outputs.items()}

    def predict(self, batch: Batch) -> dict[str, Array]:
        self._switch_to_evaluation()
        return predict_batch(self._predict, self._task, batch)

    def tally(self, batches: Batches, stored: Predict | None = None) -> Totals:
        if stored is None:
            self._switch_to_evaluation()
            if self._predict.draws is not None:
                self._predict.draws = dataclasses.replace(self._predict.draws, step=0)
        return self._scorer.tally(stored or self._predict, batches)

    def validate(
        self, loader: Callable[..., Loader], workers: int, stored: Predict | None = None
    ) -> Totals:
        # Before any worker starts, since each takes a copy of the task.
        first = loader(workers=0).eval_batches() if self._task_reads_outputs else ()
        for batch, _ in itertools.islice(first, 1):
            outputs = predict_batch(stored, self._task, batch) if stored else self.predict(batch)
            self._task.prepare(outputs)
        with loader(workers=workers) as batches:
            return self.tally(batches.eval_batches(), stored)

    def score(
        self, stored: FrozenModel, dataset: Dataset, batch_size: int, workers: int
    ) -> dict[str, Any]:
        """Validate a checkpoint's model in this process alone."""
        size = stored.graph.fixed_batch or batch_size
        loader = functools.partial(Loader, dataset, size, collate=self._task.collate)
        return self.validate(loader, workers, self._compile(stored)).metrics(self._task)

    def _switch_to_evaluation(self) -> None:
        self._step.tracker.follow()
        pause_training(self._model)
