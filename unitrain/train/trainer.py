"""The library's front door: it wires a model, a task and a backend into the loop."""

import contextlib
import dataclasses
import functools
import logging
import os
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unitrain.backend import Backend, Device, load_backend
from unitrain.data import Batch, DataConfig, Dataset, Loader
from unitrain.errors import CheckpointError, ConfigError, ModelError, require
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.function import Function, Mode, compile
from unitrain.graph.ir import Graph
from unitrain.monitor.config import MonitorConfig
from unitrain.nn import Module
from unitrain.nn.module import load_variables
from unitrain.ops.spec import Array, Spec, as_array
from unitrain.ops.tensors import Tensor
from unitrain.optim import Constant, Optimizer, Schedule
from unitrain.tasks import Classification, Task
from unitrain.train.callbacks import Callback, RunState
from unitrain.train.checkpoint import Checkpoint, Progress
from unitrain.train.checkpoints import Checkpoints
from unitrain.train.config import CheckpointConfig, TrainConfig
from unitrain.train.display import Display
from unitrain.train.evaluation import evaluate, predict_batch
from unitrain.train.loop import Loop, diverged
from unitrain.train.recipe import batch_digest, flatten, model_digest, schedule_samples, settings_of
from unitrain.train.run_folder import RunFolder, fresh_folder
from unitrain.train.signals import Interrupted, deferred_signals
from unitrain.train.step import Outcome, TrainStep

if TYPE_CHECKING:
    from unitrain.export import ExportConfig

log = logging.getLogger(__name__)

_FREE_TO_CHANGE = (
    "stop_after",
    "log_every",
    "patience",
    "deterministic",
    "amp",
    "dtype",
    "sync_bn",
    "detect_anomaly",
    "profile",
    "sanity",
)


class Trainer:
    """Trains `model` in the run folder `out`. The same script, run again, resumes it.

    Args:
        model: Its variables that have no value yet are filled from `seed`.
        task: By default, classification.
        schedule: By default, a constant learning rate.
        out: By default, a fresh folder under `runs/`.
        quiet: Show no progress.
    """

    def __init__(
        self,
        model: Module,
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
        # The monitor's callbacks build on this package.
        from unitrain.monitor.standard import standard_callbacks

        self.model = model.init(seed)
        self.optimizer = optimizer
        self.config = train or TrainConfig()
        self.checkpointing = checkpoint or CheckpointConfig()
        smoothing = self.config.label_smoothing
        self.task = task or Classification(label_smoothing=smoothing)
        if smoothing and smoothing != self.task.describe().get("label_smoothing"):
            raise ConfigError(
                "train.label_smoothing reaches only the default task.", "Pass it to your task."
            )
        self.schedule = schedule or Constant()
        self.backend = backend if isinstance(backend, Backend) else load_backend(backend, device)
        self.mode = mode
        self.seed = seed
        self.out = None if out is None else Path(out)
        standard = standard_callbacks(monitor or MonitorConfig(), self.config)
        self.callbacks = [*([] if quiet else [Display()]), *standard, *callbacks]
        self._step = TrainStep(model, self.task, optimizer, self.config, self._compile)
        self._evaluated = self._step.average or model
        self._predict = self._compile(self._outputs)
        self._train_set: Dataset = ()
        self._val_set: Dataset = ()
        self._graph: Callable[[], Graph | None] = lambda: None

    def fit(
        self,
        train_set: Dataset,
        val_set: Dataset | None = None,
        *,
        epochs: int | None = None,
        batch_size: int = DataConfig.batch_size,
        workers: int = DataConfig.workers,
        origin: Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Train, or go on training, and return the content of summary.json.

        Args:
            epochs: Takes the place of the `TrainConfig`'s.
            origin: Says where model and data come from; a resume must match it. By default the
                data is known by its sizes and its first batch.
            config: What config.yaml records, in place of this trainer's own settings.
        """
        train = self.config if epochs is None else dataclasses.replace(self.config, epochs=epochs)
        parts = train.accumulate
        require(batch_size % parts == 0, "train.accumulate", parts, f"a divisor of {batch_size}")
        probe = self._loader(train_set, batch_size, 0)
        example = next(probe.train_batches(0, 1))
        self._prepare(example)
        self._train_set, self._val_set = train_set, () if val_set is None else val_set
        sizes = [len(part) for part in (train_set, val_set) if part is not None]
        origin = origin or {"data": {"sizes": sizes, "first batch": batch_digest(example)}}
        settings = self._settings(train)
        config = config or settings
        recipe = flatten(origin) | self._recipe(settings, batch_size)
        if not dataclasses.is_dataclass(self.schedule):
            steps = probe.steps_per_epoch
            recipe["schedule.values"] = schedule_samples(self.schedule, steps, steps * train.epochs)
        self.out = self.out or fresh_folder()
        folder = RunFolder(self.out)
        with contextlib.ExitStack() as stack:
            stack.enter_context(folder.hold())
            progress = self._restore(folder.resume_point(recipe))
            folder.begin(progress, recipe, config)
            train_loader = stack.enter_context(self._loader(train_set, batch_size, workers))
            val_loader = None
            if val_set is not None:
                val_loader = stack.enter_context(self._loader(val_set, batch_size, workers))
            place = self.backend.name, str(self.backend.device)
            length = batch_size, train_loader.steps_per_epoch, train.epochs
            sources = config, train_set, val_set
            run = RunState(self.out, *place, *length, progress, self, *sources, batch=example)
            self._graph = functools.cache(lambda: self._evaluation_graph(example))
            loop = Loop(
                run,
                folder,
                train,
                self.checkpointing,
                self.callbacks,
                stack.enter_context(deferred_signals()),
                train_loader,
                val_loader,
                learning_rate=functools.partial(self._learning_rate, run),
                step=self._train_on,
                validate=self._validate,
                score=self.task.score,
                save=lambda: self._save(folder, progress, recipe, self.graph()),
            )
            for callback in self.callbacks:
                callback.on_start(run)
                stack.callback(callback.on_end, run)
            self._step.keep_gradients(run.gradients_every)
            loop()
            summary = self._summary(loop)
            folder.write_summary(summary)
            for callback in self.callbacks:
                callback.on_finish(run, summary)
        if loop.signals:
            name = signal.Signals(loop.signals[0]).name
            message = f"{name}: stopped after step {progress.step}. out={self.out} resumes the run."
            raise Interrupted(message, loop.signals[0])
        return summary

    def evaluate(
        self,
        dataset: Dataset,
        *,
        batch_size: int = DataConfig.batch_size,
        workers: int = DataConfig.workers,
    ) -> dict[str, Any]:
        """Validate the weights as they are now: their moving average, if one is kept."""
        for batch, _ in self._loader(dataset, batch_size, 0).eval_batches():
            self._prepare(batch)
            break
        with self._loader(dataset, batch_size, workers) as loader:
            return self._validate(loader.eval_batches())

    def predict(self, batch: Batch) -> dict[str, Array]:
        """Return the outputs for one batch, from the weights that `evaluate` uses."""
        self._evaluated.eval()
        return predict_batch(self._predict, self.task, batch)

    def gradients(self) -> dict[str, Array]:
        """Return the latest gradients that `RunState.gradients_every` kept, before clipping."""
        return {name: buffer.numpy() for name, buffer in self._step.kept_gradients.items()}

    def graph(self) -> Graph | None:
        """Return the graph that `fit` stores with checkpoints, if the model can be traced."""
        return self._graph()

    def export(
        self,
        path: str | os.PathLike[str],
        config: "ExportConfig | None" = None,
        *,
        train_set: Dataset | None = None,
        val_set: Dataset | None = None,
    ) -> Path:
        """Write the checkpoint that `checkpoint.load` names, and verify it on the data of `fit`."""
        # Exporting builds on this package's checkpoints and evaluation.
        from unitrain.export import ExportData, export_model

        if self.out is None:
            raise CheckpointError("There is no run to export.", "Call fit first.")
        checkpoint = Checkpoints(self.out).load(self.checkpointing.load)
        model = checkpoint.frozen_model(self.checkpointing.ema)
        data = ExportData(
            self.task,
            self._train_set if train_set is None else train_set,
            self._val_set if val_set is None else val_set,
        )
        log.info(export_model(model, Path(path), checkpoint.task, config, data).render())
        return Path(path)

    def _compile(self, function: Callable[..., object]) -> Function:
        deterministic = self.config.deterministic
        return compile(
            function, self.backend, self.mode, seed=self.seed, deterministic=deterministic
        )

    def _loader(self, dataset: Dataset, batch_size: int, workers: int) -> Loader:
        collate = self.task.collate
        return Loader(dataset, batch_size, collate=collate, seed=self.seed, workers=workers)

    def _outputs(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        return self.task.predict(self._evaluated, inputs)

    def _prepare(self, example: Batch) -> None:
        self._evaluated.eval()
        self.task.prepare(predict_batch(self._predict, self.task, example))

    def _train_on(self, batch: Batch, step: int, lr: float) -> Outcome:
        if not self.model.training:
            self.model.train()
        return self._step(batch, step, lr)

    def _validate(self, batches: Iterable[tuple[Batch, int]]) -> dict[str, Any]:
        self._evaluated.eval()
        if self._predict.draws is not None:
            self._predict.draws = dataclasses.replace(self._predict.draws, step=0)
        return evaluate(self._predict, self.task, batches)

    def _learning_rate(self, run: RunState, step: int) -> float:
        factor = self.schedule(step, run.steps_per_epoch, run.total_steps)
        require(factor >= 0, f"The schedule's factor for step {step + 1}", factor, "0 or more")
        return float(self.optimizer.lr * factor)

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

    def _recipe(self, settings: Mapping[str, Any], batch_size: int) -> dict[str, Any]:
        return flatten(
            {
                "model": {"structure": model_digest(self.model)},
                "data": {"batch_size": batch_size},
                **{key: settings[key] for key in ("seed", "optimizer", "schedule")},
                "train": {k: v for k, v in settings["train"].items() if k not in _FREE_TO_CHANGE},
                "task": self.task.describe(),
            }
        )

    def _restore(self, checkpoint: Checkpoint | None) -> Progress:
        if checkpoint is None:
            return Progress()
        for group, variables in self._step.state().items():
            load_variables(variables, checkpoint.state[group])
        return checkpoint.progress

    def _evaluation_graph(self, example: Batch) -> Graph | None:
        specs = {name: Spec.of(as_array(example[name])) for name in self.task.inputs}
        try:
            frozen = FrozenModel.trace(self._outputs, specs, self._evaluated.eval().variables())
        except ModelError as error:
            log.warning("%s\nSo the checkpoints will hold no graph to export.", error.cause)
            return None
        if set(frozen.variables) - set(self._evaluated.variables()):
            raise ModelError(
                "The model uses a parameter or a buffer that is none of its attributes.",
                "Create it in __init__ and keep it on self, so that it is trained and saved.",
            )
        return frozen.graph

    def _save(
        self, folder: RunFolder, progress: Progress, recipe: dict[str, Any], graph: Graph | None
    ) -> Path:
        state = {
            group: {name: variable.numpy() for name, variable in variables.items()}
            for group, variables in self._step.state().items()
        }
        for group, arrays in state.items():
            # Only NaN is refused, because a buffer may be a mask that holds infinities.
            if name := next((name for name, x in arrays.items() if np.isnan(x).any()), None):
                raise diverged(f"{name} ({group}) is NaN after step {progress.step}.", folder)
        checkpoint = Checkpoint(progress, recipe, self.task.describe(), state, graph)
        folder.save(checkpoint, self.checkpointing.keep)
        return folder.checkpoints.path(progress.step)

    def _summary(self, loop: Loop) -> dict[str, Any]:
        run, progress = loop.run, loop.run.progress
        loaders = filter(None, (loop.train_loader, loop.val_loader))
        return {
            "backend": run.backend,
            "device": run.device,
            "steps": progress.step,
            "finished": progress.step == run.total_steps or loop.out_of_patience,
            "classes": self.task.describe().get("classes"),
            "images_per_second": progress.images_per_second,
            "best_step": progress.best_step,
            "val": progress.best_val,
            "last_val": progress.val,
            "skipped_updates": progress.skipped_updates,
            "skipped_files": {file: why for each in loaders for file, why in each.skipped.items()},
        }
