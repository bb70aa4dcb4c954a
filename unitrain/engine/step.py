"""The standard training step, composed once from neutral ops."""

import contextlib
import dataclasses
import functools
import math
import operator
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
from unitrain.engine.config import TrainConfig
from unitrain.engine.precision import LossScale, usable_level
from unitrain.engine.rollback import Rollback
from unitrain.errors import ConfigError, require
from unitrain.graph.function import Function, Mode, compile
from unitrain.nn import Buffer, Module, Parameter
from unitrain.nn.modes import is_all_in_evaluation, resume_training, trains
from unitrain.ops.precision import mixed_precision
from unitrain.ops.tensors import Operand, Tensor
from unitrain.ops.tracking import Snapshot, Tracked
from unitrain.ops.variables import Variable
from unitrain.optim import Optimizer
from unitrain.tasks import Task

_set_at = operator.attrgetter("set_at")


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
        self._seed = seed
        self._average = MovingAverage(model) if config.ema else None
        self.average = self._average and self._average.model
        """The model with the moving average of the weights."""
        self._level = usable_level(config, backend)
        is_scaled = config.amp != "O0" and config.dtype == "float16"
        self.loss_scale = LossScale() if is_scaled else None
        self.kept_gradients: dict[str, Buffer] = {}
        self._keep_every: int | None = None
        # State that is set when it changes: as an input, it would be a transfer in every step.
        self._keep_switch, self._is_keeping = Buffer(np.array(False)), False
        self._rollback = Rollback()
        self._sums: dict[str, Buffer] = {}
        self._loss_and_count = Buffer(np.zeros(2))
        self._next_number = 0
        self._parameters: dict[str, Parameter] = {}
        self.once_trained: set[str] = set()
        """The names of the parameters whose optimizer state is kept, also while they are frozen."""
        self._in_evaluation: list[Module] = []
        self._structure, self._revision, self._latest_set = Snapshot(), 0, -1
        self._set_at_end_of_fit = math.inf
        self._layout: list[tuple[str, int, bool]] = []
        self._adopt_changes()
        self._require_trainable()
        compiled = functools.partial(
            compile, backend=backend, mode=mode, seed=seed, deterministic=config.deterministic
        )
        self._whole, self._part, self._finish = map(
            compiled, (self._whole_step, self._add_part, self._apply_sums)
        )

    def __call__(self, batch: Batch, number: int | None = None, lr: float | None = None) -> Outcome:
        """Take the step that follows `number` earlier ones, by default those taken here."""
        number = self._next_number if number is None else number
        self._next_number = number + 1
        self._prepare_model()
        # The average starts with a short memory, or the first weights would linger in it.
        decay = min(self._config.ema or 0.0, (number + 1) / (number + 10))
        keep = self._keep_every is not None and (number + 1) % self._keep_every == 0
        if keep != self._is_keeping:
            self._keep_switch.set(keep)
            self._is_keeping = keep
        settings: list[float] = [float(self._optimizer.lr if lr is None else lr)]
        require(settings[0] >= 0, "optimizer.lr", settings[0], "0 or more")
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
        self.follow_model()
        trained = {
            name: parameter
            for name, parameter in self._model.parameters().items()
            if parameter.trainable or name in self.once_trained
        }
        return {
            "model": self._model.variables(),
            "optimizer": self._optimizer.variables(trained),
            "ema": self.average.variables() if self.average else {},
            **({"loss_scale": self.loss_scale.variables()} if self.loss_scale else {}),
        }

    def keep_gradients(self, every: int | None) -> None:
        """From now on, copy the gradients of every so many steps to `kept_gradients`."""
        self._keep_every = every
        if every:
            self.kept_gradients = self._like_parameters(self.kept_gradients)

    def follow_model(self) -> tuple[int, int]:
        """Take over what was changed from outside. Return numbers that grow with each change."""
        if not self._structure.holds():
            self._adopt_changes()
        latest_set = max(map(_set_at, self._variables), default=0)
        if self._average is not None and latest_set > self._latest_set:
            self._average.follow_loaded_weights()
        self._latest_set = latest_set
        return self._revision, latest_set

    def note_end_of_fit(self) -> None:
        self._set_at_end_of_fit = self.follow_model()[1]

    def was_loaded_since_last_fit(self) -> bool:
        return self.follow_model()[1] > self._set_at_end_of_fit

    def restart_average(self) -> None:
        self.follow_model()
        if self._average is not None:
            self._average.restart()

    def _adopt_changes(self) -> None:
        model = self._model.init(self._seed)
        modules, parameters = model.named_modules(), model.parameters()
        self._variables, self._latest_set = list(model.variables().values()), -1
        self._is_prepared = False
        self._structure = Snapshot(
            [(m, "__dict__") for m in modules.values()]
            + [(p, "trainable") for p in parameters.values()]
        )
        if self._average is not None:
            self._average.follow_structure()
        trainable = model.trainable_parameters()
        # This tells a new layer or flag from a switch to evaluation and back.
        layout = [
            *((path, id(module), trains(module)) for path, module in modules.items()),
            *((name, id(v), name in trainable) for name, v in model.variables().items()),
        ]
        if layout == self._layout:
            return
        self._layout = layout
        self._revision += 1
        self._parameters = trainable
        self._optimizer.allow_patterns_for(name for name in parameters if name not in trainable)
        self._rollback = Rollback()
        if self._config.accumulate > 1:
            self._sums = self._like_parameters(self._sums)
        if self.kept_gradients:
            self.kept_gradients = self._like_parameters(self.kept_gradients)

    def _prepare_model(self) -> None:
        """Switch the model to training, but for the submodules that the user holds back."""
        self.follow_model()
        if self._is_prepared:
            return
        resume_training(self._model)
        if is_all_in_evaluation(self._model):
            self._model.train()
            for module in self._in_evaluation:
                module.training = False
        self._in_evaluation = [m for m in self._model.named_modules().values() if not m.training]
        self.follow_model()
        self._require_trainable()
        self.once_trained.update(self._parameters)
        self._is_prepared = True

    def _require_trainable(self) -> None:
        if not self._parameters:
            raise ConfigError("The model has no trainable parameter.", "Freeze fewer of them.")

    def _like_parameters(self, earlier: Mapping[str, Buffer]) -> dict[str, Buffer]:
        return {
            name: earlier[name]
            if name in earlier and earlier[name].shape == parameter.shape
            else Buffer(np.zeros(parameter.shape))
            for name, parameter in self._parameters.items()
        }

    def _loss(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Operand]:
        inputs = {name: batch[name] for name in self._task.inputs}
        with contextlib.ExitStack() as passes:
            passes.enter_context(mixed_precision(self._level, self._config.dtype))
            if self._config.sync_bn and self._group.world > 1:
                passes.enter_context(synchronised_norms(self._group.rank, self._group.world))
            outputs = self._task.predict(self._model, inputs)
        return self._task.loss(outputs, batch)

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

        with self._rollback.watching() as old:
            (_, loss), gradients = ops.value_and_grad(objective, self._parameters)
        gradients = self._summed_over_ranks(gradients)
        if self.loss_scale:
            gradients = _times(gradients, 1 / self.loss_scale.scale)
        return Outcome(loss, self._update(gradients, old, *settings))

    def _add_part(self, /, **batch: Tensor) -> None:
        def objective() -> tuple[Tensor, Tensor]:
            # The count is known only after the last part. Rows keep the size of a mean till then.
            sums = self._sums_of(batch) / len(next(iter(batch.values())))
            return self._scaled(sums[0]), sums

        with self._rollback.watching() as old:
            (_, sums), gradients = ops.value_and_grad(objective, self._parameters)
        self._rollback.save_in_first_part(old)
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
                buffer.assign(gradients[name])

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


def _keyed(function: Function, step: int, first_row: int) -> Function:
    if function.draws is not None:
        function.draws = dataclasses.replace(function.draws, step=step, first_row=first_row)
    return function
