"""The standard training step, composed once from neutral ops."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from unitrain import ops
from unitrain.backend import Backend
from unitrain.data import Batch
from unitrain.distributed.group import Group
from unitrain.distributed.sync_norm import synchronised_norms
from unitrain.engine.average import MovingAverage
from unitrain.engine.changes import ModelTracker
from unitrain.engine.config import TrainConfig
from unitrain.engine.precision import LossScale, needs_loss_scale, usable_level
from unitrain.engine.rollback import Move, Rollback
from unitrain.engine.sampling import LARGE, SAMPLE, sample_of
from unitrain.engine.statistics import DeferredStatistics
from unitrain.engine.update import Buckets, Update, scaled
from unitrain.errors import require
from unitrain.graph.function import Function, Mode, compile
from unitrain.graph.rng import RngKey
from unitrain.nn import Buffer, Module, Parameter
from unitrain.nn.blocks import recomputing_blocks, repeated_blocks
from unitrain.nn.modes import trains
from unitrain.ops.effects import clear_overflow, read_overflow
from unitrain.ops.interpreter import current
from unitrain.ops.precision import mixed_precision
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.ops.tracking import Tracked
from unitrain.ops.variables import Variable
from unitrain.optim import Optimizer
from unitrain.tasks import Task
from unitrain.tasks.checks import checked_loss


class Outcome(NamedTuple):
    """What a `TrainStep` returns.

    Still on the device: reading either value waits for the step.
    """

    loss: Tensor
    updated: Tensor
    """False if a gradient was not finite, so that weights, buffers and moments stayed."""


class _Pass(NamedTuple):
    """What a forward and a backward pass leave."""

    loss: Tensor
    gradients: Buckets
    old_buffers: dict[int, Tensor]
    deferred_buffers: list[tuple[Variable, Tensor]]
    overflows: Tensor | None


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
        if config.recompute:
            repeated_blocks(model)
        self._group = group or Group()
        self._average = MovingAverage(model) if config.ema else None
        self.average = self._average and self._average.model
        """The model with the moving average of the weights."""
        self._level = usable_level(config, backend)
        self._runtime = backend.graph if mode == "graph" else backend.eager
        self._saturates = backend.saturates
        self.loss_scale = LossScale() if needs_loss_scale(config, backend) else None
        self.kept_gradients: dict[str, Buffer] = {}
        self._keep_every: int | None = None
        self.keeps_samples = False
        # State that is set when it changes: as an input, it would be a transfer in every step.
        self._keep_switch, self._is_keeping = Buffer(np.array(False)), False
        self._rollback = Rollback()
        self._statistics: list[Variable] = []
        self._sums: dict[tuple[str, ...], Buffer] = {}
        self._loss_and_count, self._overflows = Buffer(np.zeros(2)), Buffer(0.0)
        self._next_number = 0
        self.host_masks = False
        """See `RngKey.host_only`."""
        self._parameters: dict[str, Parameter] = {}
        self.tracker = ModelTracker(model, seed, self._average, self._adopt)
        compiled = functools.partial(
            compile,
            backend=backend,
            mode=mode,
            seed=seed,
            deterministic=config.deterministic,
            fused=config.fused,
        )
        self._micro = compiled(self._add_micro_batch)
        last = self._whole_step if config.accumulate == 1 else self._apply_sums
        # Where a branch would make the host wait, keeping gradients is a program of its own.
        self._last = {keep: compiled(functools.partial(last, keep)) for keep in (False, True, None)}

    def __call__(self, batch: Batch, number: int | None = None, lr: float | None = None) -> Outcome:
        """Take the step that follows `number` earlier ones, by default those taken here."""
        number = self._next_number if number is None else number
        self._next_number = number + 1
        self.tracker.prepare_for_training()
        # The average starts with a short memory, or the initial weights would linger in it.
        decay = min(self._config.ema or 0.0, (number + 1) / (number + 10))
        keep = self._keep_every is not None and (number + 1) % self._keep_every == 0
        last = self._last[keep if self._runtime.runs_ahead else None]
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
            return Outcome(*self._keyed(last, number, rank * rows)(*settings, **batch))
        for index in range(count):
            arrays = {name: x[index * rows : (index + 1) * rows] for name, x in batch.items()}
            self._keyed(self._micro, number, (index * world + rank) * rows)(**arrays)
        return Outcome(*last(*settings))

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
        """Return `state` as NumPy arrays on the host."""
        groups = self.state().items()
        return {kind: {n: x.numpy() for n, x in variables.items()} for kind, variables in groups}

    def keep_gradients(self, every: int | None, sampled: bool = False) -> None:
        """From now on, copy the gradients of every so many steps to `kept_gradients`.

        With `sampled`, a large one is kept as `sampling.sample_of` gives it.
        """
        self._keep_every = every
        if every:
            self.keeps_samples = sampled
            self.kept_gradients = self._kept_buffers()

    def _adopt(self, trainable: dict[str, Parameter]) -> None:
        self._parameters, self._rollback = trainable, Rollback()
        self._optimizer.allow_patterns_for(
            n for n in self._model.parameters() if n not in trainable
        )
        self._sums = {}
        modules = filter(trains, self._model.named_modules().values())
        found = (m.__members__().get(n) for m in modules for n in ("running_mean", "running_var"))
        self._statistics = [x for x in found if isinstance(x, Buffer) and x.dtype == "float32"]
        if self.kept_gradients:
            self.kept_gradients = self._kept_buffers()

    def _kept_buffers(self) -> dict[str, Buffer]:
        """Return one for each trainable parameter."""
        buffers, earlier, sampled = {}, self.kept_gradients, self.keeps_samples
        for name, parameter in self._parameters.items():
            shape = (SAMPLE + 1,) if sampled and parameter.size > LARGE else parameter.shape
            fits = name in earlier and earlier[name].shape == shape
            buffers[name] = earlier[name] if fits else Buffer(np.zeros(shape))
        return buffers

    def _keyed(self, function: Function, step: int, first_row: int) -> Function:
        if function.draws is not None:
            function.draws = RngKey(function.draws.seed, step, first_row, self.host_masks)
        return function

    def _update(self) -> Update:
        parts = self._parameters, self._optimizer, self._average, self._config.clip_norm
        return Update(*parts, self._runtime, self._group.world)

    def _scaled(self, loss: Tensor) -> Tensor:
        return loss * self.loss_scale.scale if self.loss_scale else loss

    def _differentiate(
        self,
        objective: Callable[[Tensor, Operand], tuple[Tensor, Tensor]],
        batch: Mapping[str, Tensor],
    ) -> _Pass:
        """`objective` makes the loss's sum and count into what to minimise and what to report."""
        statistics, update = DeferredStatistics(), self._update()
        # Only the flat route assigns the buffers after the forward pass anyway.
        deferring = statistics.deferring if self._runtime.runs_ahead else contextlib.nullcontext

        def forward() -> tuple[Tensor, Tensor]:
            with contextlib.ExitStack() as passes:
                passes.enter_context(mixed_precision(self._level, self._config.dtype))
                passes.enter_context(deferring())
                if self._config.sync_bn and self._group.world > 1:
                    passes.enter_context(synchronised_norms(self._group.rank, self._group.world))
                if self._config.recompute:
                    passes.enter_context(recomputing_blocks(self._model))
                current().output_layer_dtype = current().matmul_dtype
                inputs = {name: batch[name] for name in self._task.inputs}
                outputs = self._task.training_outputs(self._model, inputs)
            with deferring():
                sums = checked_loss(self._task, self._task.loss(outputs, batch))
            minimised, reported = objective(*sums)
            return self._scaled(minimised), reported

        if self._saturates:
            batch = dict(zip(batch, clear_overflow.run(*batch.values()), strict=True))
        with self._rollback.watching(self._statistics) as old:
            (_, loss), gradients = ops.value_and_grad(forward, self._parameters)
        overflows = read_overflow(*gradients.values()) if self._saturates else None
        return _Pass(loss, update.joined(gradients), old, statistics.take(), overflows)

    def _whole_step(self, keep: bool | None, /, *settings: Tensor, **batch: Tensor) -> Outcome:
        def objective(total: Tensor, count: Operand) -> tuple[Tensor, Tensor]:
            if self._group.world == 1:
                divisor = _or_one(count) if isinstance(count, Tensor) else float(count) or 1.0
                return (loss := total / divisor), loss
            all_total, all_count = ops.all_reduce(_stacked(total, count).detach())
            return total / _or_one(all_count), all_total / _or_one(all_count)

        done = self._differentiate(objective, batch)
        moves = self._rollback.moves(done.old_buffers, done.deferred_buffers)
        factor = 1 / self.loss_scale.scale if self.loss_scale else None
        updated = self._finish(done.gradients, factor, moves, done.overflows, keep, *settings)
        return Outcome(done.loss, updated)

    def _add_micro_batch(self, /, **batch: Tensor) -> None:
        def objective(total: Tensor, count: Operand) -> tuple[Tensor, Tensor]:
            # Divide by the micro-batch size, so that float16 does not overflow.
            sums = _stacked(total, count) / len(next(iter(batch.values())))
            return sums[0], sums

        done = self._differentiate(objective, batch)
        self._rollback.save_once(done.old_buffers)
        for buffer, value in done.deferred_buffers:
            buffer.assign(value)
        # The buckets change with the optimizer's settings.
        if list(self._sums) != list(done.gradients):
            self._sums = {names: Buffer(np.zeros(x.shape)) for names, x in done.gradients.items()}
        for names, bucket in done.gradients.items():
            self._sums[names].assign(self._sums[names] + bucket)
        self._loss_and_count.assign(self._loss_and_count + done.loss)
        if done.overflows is not None:
            self._overflows.assign(self._overflows + done.overflows)

    def _apply_sums(self, keep: bool | None, *settings: Tensor) -> Outcome:
        sums, overflows = self._loss_and_count, self._overflows if self._saturates else None
        total, count = ops.all_reduce(sums) if self._group.world > 1 else sums
        share, moves = 1 / self._scaled(_or_one(count)), self._rollback.moves_since_saved()
        updated = self._finish(dict(self._sums), share, moves, overflows, keep, *settings)
        outcome = Outcome(total / _or_one(count), updated)
        for buffer in (*self._sums.values(), sums, *([self._overflows] if self._saturates else [])):
            buffer.assign(0.0)
        return outcome

    def _finish(
        self,
        buckets: Buckets,
        factor: Tensor | None,
        moves: list[Move],
        overflows: Tensor | None,
        keep: bool | None,
        *settings: Tensor,
    ) -> Tensor:
        """With a `keep` of None, the device decides whether to keep the gradients."""
        update = self._update()
        buckets = update.summed_over_ranks(buckets)
        buckets = buckets if factor is None else scaled(buckets, factor)
        moves = [move.averaged(self._group.world) for move in moves]

        def keep_gradients() -> None:
            for name, gradient in update.separated(buckets).items():
                buffer = self.kept_gradients[name]
                buffer.assign(gradient if gradient.shape == buffer.shape else sample_of(gradient))

        if keep is None and self.kept_gradients:
            ops.when(self._keep_switch, keep_gradients)
        elif keep:
            keep_gradients()
        updated = update.apply(buckets, moves, overflows, *settings)
        if self.loss_scale:
            self.loss_scale.update(updated)
        return updated


def _stacked(total: Tensor, count: Operand) -> Tensor:
    return ops.stack([ops.tensor(x, "float32") for x in (total, count)])


def _or_one(count: Tensor) -> Tensor:
    """A batch with nothing to count, such as one that is all padding, has a loss of 0."""
    return ops.where(count == 0, 1.0, count)
