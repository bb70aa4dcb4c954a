"""The standard training step, composed once from neutral ops."""

import contextlib
import copy
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unitrain import ops
from unitrain.backend import Backend
from unitrain.data import Batch
from unitrain.distributed.buckets import all_reduce_many
from unitrain.distributed.group import Group
from unitrain.distributed.sync_norm import synchronised_norms
from unitrain.errors import ConfigError, require
from unitrain.graph.draws import Draws
from unitrain.graph.function import Function, Mode, compile
from unitrain.nn import Buffer, Module
from unitrain.ops.interpreter import current
from unitrain.ops.precision import mixed_precision
from unitrain.ops.tensors import Operand, Tensor
from unitrain.ops.variables import Variable
from unitrain.optim import Optimizer
from unitrain.tasks import Task
from unitrain.train.config import TrainConfig
from unitrain.train.precision import LossScale, usable_level


class Outcome(NamedTuple):
    """Still on the device: reading either value waits for the step."""

    loss: Tensor
    updated: Tensor
    """False if a gradient was not finite, so that weights, moments and average stayed."""


class TrainStep:
    """One compiled update of `model`, with all that `config` asks for. It takes a collated batch.

    With a `group`, each rank passes its own rows, and all hold the same state after every step.
    """

    def __init__(
        self,
        model: Module,
        task: Task,
        optimizer: Optimizer,
        backend: Backend,
        *,
        mode: Mode = "graph",
        seed: int = 0,
        config: TrainConfig | None = None,
        group: Group | None = None,
    ) -> None:
        self._model = model.init(seed)
        self._task = task
        self._optimizer = optimizer
        self._config = config = config or TrainConfig()
        self._group = group or Group()
        self._parameters = model.trainable_parameters()
        if not self._parameters:
            raise ConfigError("The model has no trainable parameter.", "Freeze fewer of them.")
        self.average = copy.deepcopy(model) if config.ema else None
        """The model with the moving average of the weights."""
        self._level = usable_level(config, backend)
        is_scaled = config.amp != "O0" and config.dtype == "float16"
        self.loss_scale = LossScale() if is_scaled else None
        self.kept_gradients: dict[str, Buffer] = {}
        self._keep_every: int | None = None
        # State that is set when it changes: as an input, it would be a transfer in every step.
        self._keep_switch, self._is_keeping = Buffer(np.array(False)), False
        self._moved: dict[int, Variable] = {}
        self._next_number = 0
        self._compile = functools.partial(
            compile, backend=backend, mode=mode, seed=seed, deterministic=config.deterministic
        )
        self._build()

    def __call__(self, batch: Batch, number: int | None = None, lr: float | None = None) -> Outcome:
        """Take the step that follows `number` earlier ones, by default those taken here."""
        number = self._next_number if number is None else number
        self._next_number = number + 1
        if not self._model.training:
            self._model.train()
        # The average starts with a short memory, or the first weights would linger in it.
        decay = min(self._config.ema or 0.0, (number + 1) / (number + 10))
        keep = self._keep_every is not None and (number + 1) % self._keep_every == 0
        if keep != self._is_keeping:
            self._keep_switch.set(keep)
            self._is_keeping = keep
        settings: list[float] = [float(self._optimizer.lr if lr is None else lr)]
        settings += [decay] if self._config.ema else []
        size, parts = len(next(iter(batch.values()))), self._config.accumulate
        require(size % parts == 0, "train.accumulate", parts, f"a divisor of {size}")
        rows, rank, world = size // parts, self._group.rank, self._group.world
        if parts == 1:
            return Outcome(*_keyed(self._whole, number, rank * rows)(*settings, **batch))
        for part in range(parts):
            arrays = {name: x[part * rows : (part + 1) * rows] for name, x in batch.items()}
            _keyed(self._part, number, (part * world + rank) * rows)(**arrays)
        return Outcome(*self._finish(*settings))

    def state(self) -> dict[str, Mapping[str, Variable]]:
        """Return all that a checkpoint must hold to go on from here."""
        return {
            "model": self._model.variables(),
            "optimizer": self._optimizer.variables(self._parameters),
            "ema": self.average.variables() if self.average else {},
            **({"loss_scale": self.loss_scale.variables()} if self.loss_scale else {}),
        }

    def keep_gradients(self, every: int | None) -> None:
        """From now on, copy the gradients of every so many steps to `kept_gradients`."""
        self._keep_every = every
        if every and not self.kept_gradients:
            self.kept_gradients = self._like_parameters()
            self._build()

    def _like_parameters(self) -> dict[str, Buffer]:
        return {name: Buffer(np.zeros(p.shape)) for name, p in self._parameters.items()}

    def _build(self) -> None:
        if self._config.accumulate == 1:
            self._whole = self._compile(self._whole_step)
            return
        self._sums, self._loss_and_count = self._like_parameters(), Buffer(np.zeros(2))
        self._part, self._finish = self._compile(self._add_part), self._compile(self._apply_sums)

    def _loss(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Operand]:
        inputs = {name: batch[name] for name in self._task.inputs}
        with contextlib.ExitStack() as passes:
            passes.enter_context(mixed_precision(self._level, self._config.dtype))
            if self._config.sync_bn and self._group.world > 1:
                passes.enter_context(synchronised_norms(self._group.rank, self._group.world))
            outputs = self._task.predict(self._model, inputs)
        total, count = self._task.loss(outputs, batch)
        self._moved |= current().written
        return total, count

    def _sums_of(self, batch: Mapping[str, Tensor]) -> Tensor:
        return ops.stack([ops.tensor(part, "float32") for part in self._loss(batch)])

    def _scaled(self, loss: Tensor) -> Tensor:
        return loss * self.loss_scale.scale if self.loss_scale else loss

    def _whole_step(self, /, *settings: Tensor, **batch: Tensor) -> Outcome:
        def objective() -> tuple[Tensor, Tensor]:
            if self._group.world == 1:
                total, count = self._loss(batch)
                divisor = _or_one(count) if isinstance(count, Tensor) else float(count) or 1.0
                return self._scaled(loss := total / divisor), loss
            sums = self._sums_of(batch)
            all_total, all_count = ops.all_reduce(sums.detach())
            return self._scaled(sums[0] / _or_one(all_count)), all_total / _or_one(all_count)

        (_, loss), gradients = ops.value_and_grad(objective, self._parameters)
        gradients = self._summed_over_ranks(gradients)
        if self.loss_scale:
            gradients = _times(gradients, 1 / self.loss_scale.scale)
        return Outcome(loss, self._update(gradients, *settings))

    def _add_part(self, /, **batch: Tensor) -> None:
        def objective() -> tuple[Tensor, Tensor]:
            # The count is known only after the last part. Rows keep the size of a mean till then.
            sums = self._sums_of(batch) / len(next(iter(batch.values())))
            return self._scaled(sums[0]), sums

        (_, sums), gradients = ops.value_and_grad(objective, self._parameters)
        for name, gradient in gradients.items():
            self._sums[name].assign(self._sums[name] + gradient)
        self._loss_and_count.assign(self._loss_and_count + sums)

    def _apply_sums(self, *settings: Tensor) -> Outcome:
        sums = self._loss_and_count
        total, count = ops.all_reduce(sums) if self._group.world > 1 else sums
        share = 1 / self._scaled(_or_one(count))
        gradients = _times(self._summed_over_ranks(self._sums), share)
        outcome = Outcome(total / _or_one(count), self._update(gradients, *settings))
        for buffer in (*self._sums.values(), sums):
            buffer.assign(0.0)
        return outcome

    def _summed_over_ranks(self, gradients: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The buffers that the model moved are averaged in the same messages."""
        if self._group.world == 1:
            return dict(gradients)
        moved = [buffer for buffer in self._moved.values() if buffer.dtype == "float32"]
        sums = all_reduce_many([*moved, *gradients.values()])
        for buffer, total in zip(moved, sums, strict=False):
            buffer.assign(total / self._group.world)
        return dict(zip(gradients, sums[len(moved) :], strict=True))

    def _update(self, gradients: Mapping[str, Tensor], lr: Tensor, decay: Operand = 0.0) -> Tensor:
        def update() -> None:
            self._optimizer.step(self._parameters, self._clipped(gradients), lr)
            if self.average is not None:
                self._move_average(self.average, 1 - decay)

        def keep_gradients() -> None:
            for name, buffer in self.kept_gradients.items():
                buffer.assign(gradients[name])

        if self.kept_gradients:
            ops.when(self._keep_switch, keep_gradients)
        finite = ops.all_finite(*gradients.values())
        ops.when(finite, update)
        if self.loss_scale:
            self.loss_scale.update(finite)
        return finite

    def _clipped(self, gradients: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        limit = self._config.clip_norm
        if limit is None:
            return gradients
        norm = ops.sqrt(ops.stack([(g * g).sum() for g in gradients.values()]).sum())
        return _times(gradients, limit / ops.maximum(norm, limit))

    def _move_average(self, model: Module, share: Operand) -> None:
        averages = model.variables()
        for name, variable in self._model.variables().items():
            average = averages[name]
            if variable.dtype != "float32":
                average.assign(variable)
            elif name in self._parameters or isinstance(variable, Buffer):
                average.assign(average + (variable - average) * share)


def _times(tensors: Mapping[str, Tensor], factor: Tensor) -> dict[str, Tensor]:
    return {name: x * factor for name, x in tensors.items()}


def _or_one(count: Tensor) -> Tensor:
    """A batch with nothing to count, such as one that is all padding, has a loss of 0."""
    return ops.where(count == 0, 1.0, count)


def _keyed(function: Function, step: int, first_row: int) -> Function:
    if function.draws is not None:
        function.draws = Draws(function.draws.seed, step, first_row)
    return function
