"""The library's front door: it wires a model, a task and a backend into the loop."""

import contextlib
import dataclasses
import functools
import logging
import math
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from unitrain.backend import Backend, Device, load_backend
from unitrain.data import Batch, DataConfig, Dataset, Loader, Samples
from unitrain.data.batching import Shard
from unitrain.data.iterables import for_validation, indexable
from unitrain.data.sampling import Weights
from unitrain.distributed.group import Group
from unitrain.engine.base_weights import sharing_frozen
from unitrain.engine.callback_state import CallbackStates
from unitrain.engine.callbacks import Callback, RunState
from unitrain.engine.changes import Changes, OnRankZero, optimizer_settings
from unitrain.engine.checkpoint import Checkpoint, Checkpoints, lazy_state, restore
from unitrain.engine.config import CheckpointConfig, TrainConfig
from unitrain.engine.display import Display
from unitrain.engine.evaluation import Evaluator
from unitrain.engine.learning_rate import require_validation
from unitrain.engine.length import Length
from unitrain.engine.loop import Loop, Step
from unitrain.engine.precision import report_rounding
from unitrain.engine.recipe import (
    flatten,
    recipe_of,
    require_same_on_all_ranks,
    settings_of,
)
from unitrain.engine.run_folder import ResumePoint, RunFolder, fresh_folder
from unitrain.engine.step import TrainStep
from unitrain.engine.stored_graph import StoredGraph
from unitrain.engine.trial import try_validation
from unitrain.errors import CheckpointError, require
from unitrain.export import ExportConfig
from unitrain.export.hf_folder import WholeState
from unitrain.export.samples import ExportData
from unitrain.export.verified import export_model
from unitrain.export.weights_file import asks_for_weights, export_weights
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.function import Mode
from unitrain.models.imported import stored_metadata
from unitrain.monitor.config import MonitorConfig
from unitrain.monitor.standard import standard_callbacks
from unitrain.nn import Module
from unitrain.nn.modes import pause_training
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array
from unitrain.optim import Constant, Optimizer, Schedule
from unitrain.parity.nan_tracker import AnomalyDetector
from unitrain.tasks import Task
from unitrain.tasks.checks import require_batch
from unitrain.train.arguments import (
    adopt,
    require_effect,
    require_inputs,
    require_kinds,
    task_for,
    warn_of_long_warmup,
    with_length,
)
from unitrain.train.training_data import TrainingData
from unitrain.utils.signals import Interrupted, deferred_signals

log = logging.getLogger(__name__)


class Trainer:
    """Trains `model` in the run folder `out`. The same script, run again, resumes it.

    Args:
        model: Its variables that have no value yet are filled from `seed`. A MindSpore Cell
            or a Paddle Layer is trained in place, on its own backend.
        optimizer: Such as `optim.AdamW(lr=1e-3)`.
        task: By default, classification.
        schedule: By default, a constant learning rate.
        backend: mindspore, paddle or torch. By default, the first that is installed and runs on
            the device.
        device: cpu, gpu, ascend or xpu. xpu:1 names a card.
        mode: "graph" compiles the step, and "eager" runs it op by op.
        seed: Decides the initial values, the order of the data, augmentation and dropout.
        out: By default, a fresh folder under `runs/`.
        quiet: Show no progress.
    """

    def __init__(
        self,
        model: Module | Any,
        optimizer: Optimizer,
        *,
        task: Task | None = None,
        schedule: Schedule | None = None,
        backend: Backend | str | None = None,
        device: Device | str = "cpu",
        mode: Mode = "graph",
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        train: TrainConfig | None = None,
        checkpoint: CheckpointConfig | None = None,
        monitor: MonitorConfig | None = None,
        callbacks: Sequence[Callback] = (),
        quiet: bool = False,
    ) -> None:
        configs = {"train": train, "checkpoint": checkpoint, "monitor": monitor}
        require_kinds(optimizer, callbacks, task=task, schedule=schedule, **configs)
        self.config = train or TrainConfig()
        model, backend, mode = adopt(model, backend, mode, self.config)
        self.model = model.init(seed)
        self.optimizer = optimizer
        self.checkpointing = checkpoint or CheckpointConfig()
        self.task = task_for(task, self.config)
        self.schedule = schedule or Constant()
        self.backend = backend if isinstance(backend, Backend) else load_backend(backend, device)
        self.mode = mode
        self.seed = seed
        self.out = None if out is None else Path(out)
        standard = standard_callbacks(monitor or MonitorConfig(), self.config)
        self._group = group = Group.join(self.backend)
        self._users_callbacks = tuple(callbacks)
        everyone = [*([] if quiet else [Display()]), *standard, *callbacks]
        self.callbacks = [each for each in everyone if group.rank == 0 or each.every_rank]
        if group.rank == 0:
            report_rounding(self.config, self.backend)
        if mode == "graph":
            self.backend.graph.set_jit_level(self.config.jit_level)
        self._make_step = functools.partial(
            TrainStep, model, self.task, optimizer, seed=seed, config=self.config, group=group
        )
        self._step = self._make_step(self.backend, mode=mode)
        self._evaluated = self._step.average or model
        self._evaluator = Evaluator(
            self._evaluated, self.task, self._step, self.backend, mode, seed, self.config
        )
        self._train_set: Dataset = ()
        self._val_set: Dataset = ()
        self._graph: StoredGraph | None = None
        self._is_fitting = False

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            if "_is_fitting" in vars(self):
                require_effect(name, getattr(self, name, None), value, self._is_fitting)
            super().__setattr__(name, value)

    def fit(
        self,
        train_set: Samples,
        val_set: Samples | None = None,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        batch_size: int = DataConfig.batch_size,
        workers: int = DataConfig.workers,
        origin: Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Train, or go on training, and return the content of summary.json.

        Args:
            epochs: Takes the place of the `TrainConfig`'s length. A larger one extends a run.
            steps: Does the same, in steps.
            origin: Says where model and data come from; a resume must match it. By default the
                data is known by its sizes and its first batch.
            config: What config.yaml records, in place of this trainer's own settings.
        """
        train, group = with_length(self.config, epochs, steps), self._group
        require_validation(self.schedule, val_set is not None)
        states = CallbackStates(self.callbacks, group, self.checkpointing.strict_callbacks)
        data = TrainingData(train_set, val_set, batch_size, train, self.task, self.seed)
        data.require_no_epochs(self.schedule, self.checkpointing)
        example, self._graph = self._prepare(data, batch_size)
        length, settings = Length(train, self.schedule, data.steps_per_epoch), self._settings(train)
        recipe = flatten({"data": data.origin(), **(origin or {})})
        recipe |= self._recipe(train, batch_size) | data.recipe() | length.recipe()
        if group.rank == 0:
            data.state_limits(workers, self.checkpointing)
            if train.steps:
                warn_of_long_warmup(self.schedule, length.steps_per_epoch, length.total_steps)
        require_same_on_all_ranks(recipe, settings, group)
        self.out = Path(group.broadcast(None if group.rank else str(self.out or fresh_folder())))
        folder = RunFolder(self.out, self.checkpointing.base)
        with contextlib.ExitStack() as stack:
            start = ResumePoint(None, recipe, None)
            if group.rank == 0:
                stack.enter_context(folder.hold())
                start = folder.resume_point(recipe, length)
            checkpoint, recipe, extended_from = start
            changes = self._step.tracker.repeat(checkpoint, self.optimizer, group)
            runtime = self.backend.graph if self.mode == "graph" else self.backend.eager
            progress = restore(self._step.state(), checkpoint, group, runtime)
            self._step.host_masks = progress.host_masks
            self._graph.resume(checkpoint.graph if checkpoint else None)
            states.restore(checkpoint)
            if group.rank == 0:
                folder.begin(progress, start, config or settings)
            del checkpoint, start
            self._is_fitting = True
            stack.callback(setattr, self, "_is_fitting", False)
            stack.callback(self._step.tracker.note_end_of_fit)
            run = RunState(
                self.out,
                self.backend.name,
                str(self.backend.device),
                batch_size,
                length.steps_per_epoch,
                math.ceil(length.total_steps / length.steps_per_epoch),
                progress,
                trainer=self,
                settings=config or settings,
                train_set=data.train,
                val_set=data.val,
                rank=group.rank,
                world=group.world,
                batch=example,
                steps=train.steps,
                extended_from=group.broadcast(extended_from),
            )
            snapshot = functools.partial(self._checkpoint, run, train, recipe, changes, states)
            summary = self._train(stack, run, snapshot, workers, data.weights, states)
        if self._evaluated is self.model and val_set is not None:
            pause_training(self.model)
        if run.signals:
            name, step = signal.Signals(run.signals[0]).name, run.progress.step
            message = f"{name}: stopped after step {step}. out={self.out} resumes the run."
            raise Interrupted(message, run.signals[0])
        return summary

    def evaluate(
        self,
        dataset: Samples,
        *,
        batch_size: int = DataConfig.batch_size,
        workers: int = DataConfig.workers,
        weights: Literal["current", "export"] = "current",
    ) -> dict[str, Any]:
        """Validate the weights as they are now: their moving average, if one is kept.

        After `fit` those are the last weights. `weights="export"` validates the checkpoint that
        `export` writes, which by default is the best.
        """
        require(weights in ("current", "export"), "weights", repr(weights), '"current" or "export"')
        dataset = for_validation(dataset)
        if weights == "export":
            metrics = None
            if self._group.rank == 0:
                stored = sharing_frozen(self._exported()[1], self.model)
                metrics = self._evaluator.score(stored, dataset, batch_size, workers)
            return dict(self._group.broadcast(metrics))
        loader = functools.partial(self._loader, dataset, batch_size)
        return self._evaluator.validate(loader, workers).over_ranks(self._group).metrics(self.task)

    def predict(self, batch: Batch) -> dict[str, Array]:
        """Return the outputs for one batch, from the weights that `evaluate` uses."""
        require_inputs(batch, self.task.inputs)
        return self._evaluator.predict(batch)

    def gradients(self, sampled: bool = False) -> dict[str, Array]:
        """Return the latest gradients that `RunState.gradients_every` kept, before clipping.

        With `sampled`, those that `RunState.sampled_gradients_every` kept will do too.
        """
        kept = self._step.kept_gradients if sampled or not self._step.keeps_samples else {}
        return {name: buffer.numpy() for name, buffer in kept.items()}

    def graph(self) -> Graph | None:
        """Return the graph that `fit` stores with checkpoints, if the model can be traced."""
        self._step.tracker.follow()
        return self._graph() if self._graph else None

    def export(
        self,
        path: str | os.PathLike[str],
        config: ExportConfig | None = None,
        *,
        train_set: Samples | None = None,
        val_set: Samples | None = None,
    ) -> Path:
        """Write the checkpoint that `checkpoint.load` names, and verify it on the data of `fit`."""
        if self._group.rank and self.out is not None:
            return Path(path)
        checkpoint, model = self._exported()
        data = ExportData(
            self.task,
            self._train_set if train_set is None else indexable(train_set),
            self._val_set if val_set is None else for_validation(val_set),
        )
        whole = WholeState(checkpoint.weights(self.checkpointing.ema), checkpoint.model_metadata)
        if asks_for_weights(Path(path), config := config or ExportConfig()):
            export_weights(whole.merged(), Path(path), config)
        else:
            report = export_model(model, Path(path), checkpoint.task, config, data, whole=whole)
            log.info(report.render())
        return Path(path)

    def _prepare(self, data: TrainingData, batch_size: int) -> tuple[Batch, StoredGraph]:
        """Meet the faults of model, task and data. Return this rank's first rows, and the graph."""
        rows = self._shard(batch_size, self.config.accumulate).rows(batch_size)
        require_batch(self.task, data.first_batch)
        example = {name: x[rows] for name, x in data.first_batch.items()}
        self._evaluator.prepare(example, validates=data.val is not None)
        self._train_set, self._val_set = data.train, () if data.val is None else data.val
        batches = self._loader(self._val_set, batch_size, 0).eval_batches
        try_validation(self._evaluator, self.task, self.schedule, batches)
        inputs = {name: example[name] for name in self.task.inputs}
        free_axes = self.task.free_input_axes
        return example, StoredGraph(self._evaluator.outputs, self._evaluated, inputs, free_axes)

    def _train(
        self,
        stack: contextlib.ExitStack,
        run: RunState,
        checkpoint: Callable[[], Checkpoint],
        workers: int,
        weights: Weights | None,
        states: CallbackStates,
    ) -> dict[str, Any]:
        size, count, val = run.batch_size, self.config.accumulate, None
        train = stack.enter_context(self._loader(run.train_set, size, workers, count, weights))
        if run.val_set is not None:
            val = stack.enter_context(self._loader(run.val_set, size, workers))
        signals = run.signals = stack.enter_context(deferred_signals())
        assert self._graph is not None
        callbacks = [self._graph, *map(self._guarded, self.callbacks), states]
        step: Step = self._step
        if self.config.detect_anomaly:
            eager_twin = functools.partial(self._make_step, mode="eager")
            step = AnomalyDetector(self._step, self.backend, eager_twin)
        for callback in callbacks:
            callback.on_start(run)
            stack.callback(callback.on_end, run)
        # Every rank must compile the same step.
        whole, sampled = self._group.broadcast([run.gradients_every, run.sampled_gradients_every])
        self._step.keep_gradients(whole or sampled, sampled=not whole)
        loop = Loop(run, step, self._evaluator, checkpoint, callbacks, self._group, signals)
        summary = loop.fit(train, val)
        for callback in self.callbacks:
            callback.on_finish(run, summary)
        return summary

    def _exported(self) -> tuple[Checkpoint, FrozenModel]:
        if self.out is None or not self.out.exists():
            raise CheckpointError("There is no run to export.", "Call fit first.")
        checkpoint = Checkpoints(self.out, self.checkpointing.base).load(self.checkpointing.load)
        checkpoint = checkpoint.with_base_of(self.model)
        return checkpoint, checkpoint.frozen_model(self.checkpointing.ema, self.model)

    def _guarded(self, callback: Callback) -> Callback:
        if self._group.world == 1 or callback.every_rank or callback not in self._users_callbacks:
            return callback
        return OnRankZero(
            callback, lambda: (self._step.tracker.follow(), optimizer_settings(self.optimizer))
        )

    def _shard(self, batch_size: int, count: int) -> Shard:
        """`count` is the number of micro-batches."""
        require(batch_size % count == 0, "train.accumulate", count, f"a divisor of {batch_size}")
        shares = self._group.world * count
        require(batch_size % shares == 0, "data.batch_size", batch_size, f"a multiple of {shares}")
        return Shard(self._group.rank, self._group.world, count)

    def _loader(
        self,
        dataset: Dataset,
        batch_size: int,
        workers: int,
        count: int = 1,
        weights: Weights | None = None,
    ) -> Loader:
        collate, shard = self.task.collate, self._shard(batch_size, count)
        return Loader(
            dataset,
            batch_size,
            collate=collate,
            seed=self.seed,
            workers=workers,
            shard=shard,
            weights=weights,
        )

    def _settings(self, train: TrainConfig) -> dict[str, Any]:
        return {
            "backend": self.backend.name,
            "device": str(self.backend.device),
            "mode": self.mode,
            "seed": self.seed,
            "optimizer": settings_of(self.optimizer),
            "schedule": settings_of(self.schedule),
            "train": dataclasses.asdict(train),
            "checkpoint": dataclasses.asdict(self.checkpointing),
        }

    def _recipe(self, train: TrainConfig, batch_size: int) -> dict[str, Any]:
        return recipe_of(self._settings(train), self.model, self.task, batch_size)

    def _checkpoint(
        self,
        run: RunState,
        train: TrainConfig,
        recipe: dict[str, Any],
        changes: Changes,
        states: CallbackStates,
    ) -> Checkpoint:
        now = self._recipe(train, run.batch_size)
        keys = [*now, *(key for key in recipe if key.startswith("optimizer."))]
        differing = {key: now.get(key) for key in keys if recipe.get(key) != now.get(key)}
        task, graph, state = self.task.describe(), self.graph(), lazy_state(self._step.state())
        later = changes.record(), differing, stored_metadata(self.model)
        return Checkpoint(run.progress, recipe, task, state, graph, *later, {}, *states.snapshot())
