"""The standard training step, composed once from neutral ops."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from unitrain import ops
from unitrain.data import Batch
from unitrain.errors import ConfigError
from unitrain.graph.function import Function
from unitrain.nn import Buffer, Module
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Variable
from unitrain.optim import Optimizer
from unitrain.tasks import Task
from unitrain.train.config import TrainConfig


class Outcome(NamedTuple):
    """Still on the device: reading either value waits for the step."""

    loss: Tensor
    updated: Tensor
    """False if a gradient was not finite, so that weights, moments and average stayed."""


class TrainStep:
    def __init__(
        self,
        model: Module,
        task: Task,
        optimizer: Optimizer,
        config: TrainConfig,
        compile: Callable[[Callable[..., object]], Function],
    ) -> None:
        self._model = model
        self._task = task
        self._optimizer = optimizer
        self._config = config
        self._parameters = model.trainable_parameters()
        if not self._parameters:
            raise ConfigError("The model has no trainable parameter.", "Freeze fewer of them.")
        self.average = copy.deepcopy(model) if config.ema else None
        """The model with the moving average of the weights."""
        self.kept_gradients: dict[str, Buffer] = {}
        self._keep_every: int | None = None
        self._compile = compile
        self._build()

    def keep_gradients(self, every: int | None) -> None:
        """From now on, copy the gradients of every so many steps to `kept_gradients`."""
        self._keep_every = every
        if every and not self.kept_gradients:
            self.kept_gradients = self._like_parameters()
            self._build()

    def _like_parameters(self) -> dict[str, Buffer]:
        return {name: Buffer(np.zeros(p.shape)) for name, p in self._parameters.items()}

    def _build(self) -> None:
        compile = self._compile
        if self._config.accumulate == 1:
            self._whole = compile(self._whole_step)
        else:
            self._sums = self._like_parameters()
            self._loss_sum, self._count = Buffer(0.0), Buffer(0.0)
            self._part, self._finish = compile(self._add_part), compile(self._apply_sums)

    def __call__(self, batch: Batch, step: int, lr: float) -> Outcome:
        """Take the step that follows `step` earlier ones."""
        # The average starts with a short memory, or the first weights would linger in it.
        decay = min(self._config.ema or 0.0, (step + 1) / (step + 10))
        keep = self._keep_every is not None and (step + 1) % self._keep_every == 0
        parts = self._config.accumulate
        if parts == 1:
            return Outcome(*_keyed(self._whole, step, 0)(lr, decay, keep, **batch))
        rows = len(next(iter(batch.values()))) // parts
        for start in range(0, rows * parts, rows):
            part = {name: array[start : start + rows] for name, array in batch.items()}
            _keyed(self._part, step, start)(**part)
        return Outcome(*self._finish(lr, decay, keep))

    def state(self) -> dict[str, Mapping[str, Variable]]:
        """Return all that a checkpoint must hold to go on from here."""
        return {
            "model": self._model.variables(),
            "optimizer": self._optimizer.variables(self._parameters),
            "ema": self.average.variables() if self.average else {},
        }

    def _loss(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        inputs = {name: batch[name] for name in self._task.inputs}
        total, count = self._task.loss(self._task.predict(self._model, inputs), batch)
        return total, ops.tensor(count, "float32")

    def _whole_step(self, lr: Tensor, decay: Tensor, keep: Tensor, /, **batch: Tensor) -> Outcome:
        loss, gradients = ops.value_and_grad(
            lambda: ops.divide(*self._loss(batch)), self._parameters
        )
        return Outcome(loss, self._update(gradients, lr, decay, keep))

    def _add_part(self, /, **batch: Tensor) -> None:
        (total, count), gradients = ops.value_and_grad(lambda: self._loss(batch), self._parameters)
        for name, gradient in gradients.items():
            self._sums[name].assign(self._sums[name] + gradient)
        self._loss_sum.assign(self._loss_sum + total)
        self._count.assign(self._count + count)

    def _apply_sums(self, lr: Tensor, decay: Tensor, keep: Tensor) -> Outcome:
        share = 1 / self._count
        gradients = {name: total * share for name, total in self._sums.items()}
        outcome = Outcome(self._loss_sum * share, self._update(gradients, lr, decay, keep))
        for buffer in (*self._sums.values(), self._loss_sum, self._count):
            buffer.assign(0.0)
        return outcome

    def _update(
        self, gradients: Mapping[str, Tensor], lr: Tensor, decay: Tensor, keep: Tensor
    ) -> Tensor:
        def update() -> None:
            self._optimizer.step(self._parameters, self._clipped(gradients), lr)
            self._move_average(1 - decay)

        def keep_gradients() -> None:
            for name, buffer in self.kept_gradients.items():
                buffer.assign(gradients[name])

        if self.kept_gradients:
            ops.when(keep, keep_gradients)
        finite = ops.all_finite(*gradients.values())
        ops.when(finite, update)
        return finite

    def _clipped(self, gradients: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        limit = self._config.clip_norm
        if limit is None:
            return gradients
        norm = ops.sqrt(ops.stack([(g * g).sum() for g in gradients.values()]).sum())
        scale = limit / ops.maximum(norm, limit)
        return {name: gradient * scale for name, gradient in gradients.items()}

    def _move_average(self, share: Tensor) -> None:
        if self.average is None:
            return
        averages = self.average.variables()
        for name, variable in self._model.variables().items():
            average = averages[name]
            if variable.dtype != "float32":
                average.assign(variable)
            elif name in self._parameters or isinstance(variable, Buffer):
                average.assign(average + (variable - average) * share)


def _keyed(function: Function, step: int, first_row: int) -> Function:
    if function.draws is not None:
        function.draws = dataclasses.replace(function.draws, step=step, first_row=first_row)
    return function
