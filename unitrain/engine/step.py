"""The standard training step, composed once from neutral ops."""

import contextlib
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
from unitrain.engine.average import MovingAverage
from unitrain.engine.changes import ModelTracker
from unitrain.engine.config import TrainConfig
from unitrain.engine.precision import LossScale, usable_level
from unitrain.engine.rollback import Rollback
from unitrain.engine.sampling import LARGE, SAMPLE, sample_of
from unitrain.errors import require
from unitrain.graph.function import Function, Mode, compile
from unitrain.graph.rng import RngKey
from unitrain.nn import Buffer, Module, Parameter
from unitrain.ops.precision import mixed_precision
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.ops.tracking import Tracked
from unitrain.ops.variables import Variable
from unitrain.optim import Optimizer
from unitrain.tasks import Task
from unitrain.tasks.checks import checked_loss


class Outcome(NamedTuple):
    """Still on the device: reading either value waits for the step."""

    loss: Tensor
    updated: Tensor
    """False if a gradient was not finite, so that weights, buffers and moments stayed."""


class TrainStep(Tracked):
    """One compiled update of `model`, with all that `config` asks for. It takes a collated batch.

    With a `group`, each rank passes its own rows, and all hold the same state after every step.
    The model's weights, layers and `trainable` flags, and the optimizer's settings, may be changed
    between steps.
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
        self._average = MovingAverage(model) if config.ema else None
        self.average = self._average and self._average.model
        """The model with the moving average of the weights."""
        self._level = usable_level(config, backend)
        is_scaled = config.amp != "O0" and config.dtype == "float16"
        self.loss_scale = LossScale() if is_scaled else None
        self.kept_gradients: dict[str, Buffer] = {}
        self._keep_every: int | None = None
        self.keeps_samples = False
        # State that is set when it changes: as an input, it would be a transfer in every step.
        self._keep_switch, self._is_keeping = Buffer(np.array(False)), False
        self._rollback = Rollback()
        self._sums: dict[str, Buffer] = {}
        self._loss_and_count = Buffer(np.zeros(2))
        self._next_number = 0
        self.host_masks = False
        """See `RngKey.host_only`."""
        self._parameters: dict[str, Parameter] = {}
        self.tracker = ModelTracker(model, seed, self._average, self._adopt)
        compiled = functools.partial(
            compile, backend=backend, mode=mode, seed=seed, deterministic=config.deterministic
        )
        self._whole, self._micro, self._finish = map(
            compiled, (self._whole_step, self._add_micro_batch, self._apply_sums)
        )

    def __call__(self, batch: Batch, number: int | None = None, lr: float | None = None) -> Outcome:
        """Take the step that follows `number` earlier ones, by default those taken here."""
        number = self._next_number if number is None else number
        self._next_number = number + 1
        self.tracker.prepare_for_training()
        # The average starts with a short memory, or the initial weights would linger in it.
        decay = min(self._config.ema or 0.0, (number + 1) / (number + 10))
        keep = self._keep_every is not None and (number + 1) % self._keep_every == 0
        if keep != self._is_keeping:
            self._keep_switch.set(keep)
            self._is_keeping = keep
        settings: list[float] = [float(self._optimizer.lr if lr is None else lr)]
        require(settings[0] >= 0, "optimizer.lr", settings[0], "0 or more")
        settings += [decay] if self._config.ema else []
        size, count = len(next(iter(batch.values()))), self._config.accumulate
        require(size % count == 0, "train.accumulate", count, f"a divisor of {size}")
        rows, rank, world = size // count, self._group.rank, self._group.world
        if count == 1:
            return Outcome(*self._keyed(self._whole, number, rank * rows)(*settings, **batch))
        for index in range(count):
            arrays = {name: x[index * rows : (index + 1) * rows] for name, x in batch.items()}
            self._keyed(self._micro, number, (index * world + rank) * rows)(**arrays)
        return Outcome(*self._finish(*settings))

    def state(self) -> dict[str, Mapping[str, Variable]]:
        """Return all that a checkpoint must hold to go on from here."""
        self.tracker.follow()
        trained = {
            name: parameter
            for name, parameter in self._model.parameters().items()
            if parameter.trainable or name in self.tracker.once_trained
        }
        return {
            "model": self._model.variables(),
            "optimizer": self._optimizer.variables(trained),
            "ema": self.average.variables() if self.average else {},
            **({"loss_scale": self.loss_scale.variables()} if self.loss_scale else {}),
        }

    def state_arrays(self) -> dict[str, dict[str, Array]]:
        groups = self.state().items()
        return {kind: {n: x.numpy() for n, x in variables.items()} for kind, variables in groups}

    def keep_gradients(self, every: int | None, sampled: bool = False) -> None:
        """From now on, copy the gradients of every so many steps to `kept_gradients`.

        With `sampled`, a large one is kept as `sampling.sample_of` gives it.
        """
        self._keep_every = every
        if every:
            self.keeps_samples = sampled
            self.kept_gradients = self._buffers(self.kept_gradients, sampled)

    def _adopt(self, trainable: dict[str, Parameter]) -> None:
        self._parameters, self._rollback = trainable, Rollback()
        self._optimizer.allow_patterns_for(
            n for n in self._model.parameters() if n not in trainable
        )
        if self._config.accumulate > 1:
            self._sums = self._buffers(self._sums)
        if self.kept_gradients:
            self.kept_gradients = self._buffers(self.kept_gradients, self.keeps_samples)

    def _buffers(self, earlier: Mapping[str, Buffer], sampled: bool = False) -> dict[str, Buffer]:
        """Return one for each trainable parameter."""
        buffers = {}
        for name, parameter in self._parameters.items():
            shape = (SAMPLE + 1,) if sampled and parameter.size > LARGE else parameter.shape
            fits = name in earlier and earlier[name].shape == shape
            buffers[name] = earlier[name] if fits else Buffer(np.zeros(shape))
        return buffers

    def _keyed(self, function: Function, step: int, first_row: int) -> Function:
        if function.draws is not None:
            function.draws = RngKey(function.draws.seed, step, first_row, self.host_masks)
        return function

    def _loss(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Operand]:
        inputs = {name: batch[name] for name in self._task.inputs}
        with contextlib.ExitStack() as passes:
            passes.enter_context(mixed_precision(self._level, self._config.dtype))
            if self._config.sync_bn and self._group.world > 1:
                passes.enter_context(synchronised_norms(self._group.rank, self._group.world))
            outputs = self._task.predict(self._model, inputs)
        return checked_loss(self._task, self._task.loss(outputs, batch))

    def _sums_of(self, batch: Mapping[str, Tensor]) -> Tensor:
        return ops.stack([ops.tensor(x, "float32") for x in self._loss(batch)])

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

        with self._rollback.watching() as old:
            (_, loss), gradients = ops.value_and_grad(objective, self._parameters)
        gradients = self._summed_over_ranks(gradients)
        if self.loss_scale:
            gradients = _times(gradients, 1 / self.loss_scale.scale)
        return Outcome(loss, self._update(gradients, old, *settings))

    def _add_micro_batch(self, /, **batch: Tensor) -> None:
        def objective() -> tuple[Tensor, Tensor]:
            # Divide by the micro-batch size, so that float16 does not overflow.
            sums = self._sums_of(batch) / len(next(iter(batch.values())))
            return self._scaled(sums[0]), sums

        with self._rollback.watching() as old:
            (_, sums), gradients = ops.value_and_grad(objective, self._parameters)
        self._rollback.save_once(old)
        for name, gradient in gradients.items():
            self._sums[name].assign(self._sums[name] + gradient)
        self._loss_and_count.assign(self._loss_and_count + sums)

    def _apply_sums(self, *settings: Tensor) -> Outcome:
        sums = self._loss_and_count
        total, count = ops.all_reduce(sums) if self._group.world > 1 else sums
        share = 1 / self._scaled(_or_one(count))
        gradients = _times(self._summed_over_ranks(self._sums), share)
        updated = self._update(gradients, self._rollback.take_saved(), *settings)
        outcome = Outcome(total / _or_one(count), updated)
        for buffer in (*self._sums.values(), sums):
            buffer.assign(0.0)
        return outcome

    def _summed_over_ranks(self, gradients: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The buffers that the model moved are averaged in the same messages."""
        if self._group.world == 1:
            return dict(gradients)
        moved = [buffer for buffer in self._rollback.moved.values() if buffer.dtype == "float32"]
        sums = all_reduce_many([*moved, *gradients.values()])
        for buffer, total in zip(moved, sums, strict=False):
            buffer.assign(total / self._group.world)
        return dict(zip(gradients, sums[len(moved) :], strict=True))

    def _update(
        self,
        gradients: Mapping[str, Tensor],
        old_buffers: dict[int, Tensor],
        lr: Tensor,
        decay: Operand = 0.0,
    ) -> Tensor:
        def update() -> None:
            self._optimizer.step(self._parameters, self._clipped(gradients), lr)
            if self._average is not None:
                self._average.update(1 - decay)

        def keep_gradients() -> None:
            for name, buffer in self.kept_gradients.items():
                gradient = gradients[name]
                buffer.assign(gradient if gradient.shape == buffer.shape else sample_of(gradient))

        if self.kept_gradients:
            ops.when(self._keep_switch, keep_gradients)
        finite = ops.all_finite(*gradients.values(), *self._rollback.statistics.values())
        ops.when(finite, update)
        self._rollback.restore_unless(finite, old_buffers)
        if self.loss_scale:
            self.loss_scale.update(finite)
        return finite

    def _clipped(self, gradients: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        limit = self._config.clip_norm
        if limit is None:
            return gradients
        norm = ops.sqrt(ops.stack([(g * g).sum() for g in gradients.values()]).sum())
        return _times(gradients, limit / ops.maximum(norm, limit))


def _times(tensors: Mapping[str, Tensor], factor: Tensor) -> dict[str, Tensor]:
    return {name: x * factor for name, x in tensors.items()}


def _or_one(count: Tensor) -> Tensor:
    """A batch with nothing to count, such as one that is all padding, has a loss of 0."""
    return ops.where(count == 0, 1.0, count)
