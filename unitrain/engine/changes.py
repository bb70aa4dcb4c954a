"""What callbacks change during a run. Checkpoints record it, so that a resumed run has it too."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unitrain.distributed.group import Group
from unitrain.engine.callbacks import Callback
from unitrain.engine.checkpoint import Checkpoint
from unitrain.engine.recipe import STRUCTURE, model_digest, settings_of
from unitrain.engine.step import TrainStep
from unitrain.errors import CheckpointError, ConfigError
from unitrain.nn import Module
from unitrain.nn.modes import trains
from unitrain.optim import Optimizer


class Changes:
    """Its records are flat: `trainable.NAME`, `training.PATH` and `optimizer.KEY`."""

    def __init__(self, model: Module, optimizer: Optimizer, earlier: Mapping[str, Any]) -> None:
        """Make the `earlier` changes again, and watch for more."""
        self._model, self._optimizer = model, optimizer
        self._unchanged = {key: x for key, x in self._current().items() if key not in earlier}
        parameters, modules = model.parameters(), model.named_modules()
        for key, value in earlier.items():
            kind, _, name = key.partition(".")
            # A name that is missing belongs to a layer that was added. The resume reports that.
            if kind == "trainable" and name in parameters:
                parameters[name].trainable = value
            elif kind == "training" and name in modules:
                modules[name].training = value
            elif kind == "optimizer":
                is_tuple = isinstance(getattr(optimizer, name, None), tuple)
                setattr(optimizer, name, tuple(value) if is_tuple else value)

    def record(self) -> dict[str, Any]:
        current, unchanged = self._current(), self._unchanged
        return {k: x for k, x in current.items() if k not in unchanged or unchanged[k] != x}

    def _current(self) -> dict[str, Any]:
        model, settings = self._model, optimizer_settings(self._optimizer)
        return {
            **{f"trainable.{name}": p.trainable for name, p in model.parameters().items()},
            **{f"training.{path}": trains(m) for path, m in model.named_modules().items()},
            **{f"optimizer.{key}": value for key, value in settings.items()},
        }


def optimizer_settings(optimizer: Optimizer) -> dict[str, Any]:
    """Return them as JSON holds them. A callback may well compute a NumPy number."""
    numbers = {key: x for key, x in vars(optimizer).items() if isinstance(x, np.generic)}
    settings = settings_of(optimizer) | {key: x for key, x in numbers.items() if key[0] != "_"}
    return dict(json.loads(json.dumps(settings, default=_plain)))


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)


class OnRankZero(Callback):
    """Refuses a change that the other ranks would not get. They would train another model."""

    def __init__(self, callback: Callback, revision: Callable[[], object]) -> None:
        for name in vars(Callback):
            if name.startswith("on_") and name not in ("on_finish", "on_end"):
                setattr(self, name, functools.partial(self._checked, getattr(callback, name)))
        self._callback, self._revision = callback, revision

    def on_finish(self, *arguments: Any) -> None:
        self._callback.on_finish(*arguments)

    def on_end(self, *arguments: Any) -> None:
        self._callback.on_end(*arguments)

    def _checked(self, hook: Callable[..., None], *arguments: Any) -> None:
        before = self._revision()
        hook(*arguments)
        if self._revision() != before:
            raise ConfigError(
                f"{type(self._callback).__name__} changes the model or the optimizer, "
                "but only rank 0 calls it.",
                "Give it the attribute every_rank = True, and make the change on each rank.",
            )


def repeat_changes(
    checkpoint: Checkpoint | None,
    model: Module,
    optimizer: Optimizer,
    step: TrainStep,
    group: Group,
) -> Changes:
    """Put all as callbacks had left it at the checkpoint, which only rank 0 has."""
    stored = checkpoint and (
        checkpoint.changes,
        sorted({key.partition(".")[2] for key in checkpoint.state["optimizer"]}),
        (checkpoint.recipe | checkpoint.current_recipe)[STRUCTURE],
    )
    if (stored := group.broadcast(stored)) is None:
        step.restart_average()
        return Changes(model, optimizer, {})
    if step.was_loaded_since_last_fit():
        raise CheckpointError(
            "Weights were loaded after the last fit, and resuming its run would overwrite them.",
            "To train on from them, make a Trainer with another out=.",
        )
    earlier, trained, structure = stored
    changes = Changes(model, optimizer, earlier)
    if structure != model_digest(model):
        raise CheckpointError(
            "A callback changed the model's layers during this run.",
            "To resume it, make the same change to the model before fit.",
        )
    step.once_trained = set(trained)
    return changes
