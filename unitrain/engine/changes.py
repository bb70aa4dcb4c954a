"""Changes to a model or an optimizer between steps: noticing, recording and repeating them."""

import functools
import json
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unitrain.distributed.group import Group
from unitrain.engine.average import MovingAverage
from unitrain.engine.callbacks import Callback
from unitrain.engine.checkpoint import Checkpoint
from unitrain.engine.recipe import STRUCTURE, model_digest, settings_of
from unitrain.errors import CheckpointError, ConfigError
from unitrain.nn import Module, Parameter
from unitrain.nn.modes import is_all_in_evaluation, resume_training, trains
from unitrain.ops.tracking import Snapshot
from unitrain.optim import Optimizer


class ModelTracker:
    """Calls `adopt` with the trainable parameters, at first and when layers or flags change."""

    def __init__(
        self,
        model: Module,
        seed: int,
        average: MovingAverage | None,
        adopt: Callable[[dict[str, Parameter]], None],
    ) -> None:
        self._model, self._seed, self._average, self._adopt = model, seed, average, adopt
        self.once_trained: set[str] = set()
        """The names of the parameters whose optimizer state is kept, also while they are frozen."""
        self._in_evaluation: list[Module] = []
        self._layout: list[tuple[str, int, bool]] = []
        self._revision, self._set_at_end_of_fit = 0, math.inf
        self._follow_structure()
        self._trainable()

    def follow(self) -> tuple[int, int]:
        """Take over what was changed from outside. Return numbers that grow with each change."""
        if not self._structure.holds():
            self._follow_structure()
        latest_set = max(map(operator.attrgetter("set_at"), self._variables), default=0)
        if self._average is not None and latest_set > self._latest_set:
            self._average.follow_loaded_weights()
        self._latest_set: int = latest_set
        return self._revision, latest_set

    def prepare_for_training(self) -> None:
        """Switch the model to training, but for the submodules that the user holds back."""
        self.follow()
        if self._is_prepared:
            return
        resume_training(self._model)
        if is_all_in_evaluation(self._model):
            self._model.train()
            for module in self._in_evaluation:
                module.training = False
        self._in_evaluation = [m for m in self._model.named_modules().values() if not m.training]
        self.follow()
        self.once_trained.update(self._trainable())
        self._is_prepared: bool = True

    def note_end_of_fit(self) -> None:
        self._set_at_end_of_fit = self.follow()[1]

    def repeat(
        self, checkpoint: Checkpoint | None, optimizer: Optimizer, group: Group
    ) -> "Changes":
        """Put all as callbacks had left it at the checkpoint, which only rank 0 has."""
        stored = checkpoint and (
            checkpoint.changes,
            sorted({key.partition(".")[2] for key in checkpoint.state["optimizer"]}),
            (checkpoint.recipe | checkpoint.current_recipe)[STRUCTURE],
        )
        _, latest_set = self.follow()
        if (stored := group.broadcast(stored)) is None:
            if self._average is not None:
                self._average.restart()
            return Changes(self._model, optimizer, {})
        if latest_set > self._set_at_end_of_fit:
            raise CheckpointError(
                "Weights were loaded after the last fit, "
                "and resuming its run would overwrite them.",
                "To train on from them, make a Trainer with another out=.",
            )
        earlier, trained, structure = stored
        changes = Changes(self._model, optimizer, earlier)
        if structure != model_digest(self._model):
            raise CheckpointError(
                "A callback changed the model's layers during this run.",
                "To resume it, make the same change to the model before fit.",
            )
        self.once_trained = set(trained)
        return changes

    def _follow_structure(self) -> None:
        model = self._model.init(self._seed)
        modules, variables = model.named_modules(), model.variables()
        self._variables, self._latest_set, self._is_prepared = list(variables.values()), -1, False
        self._structure = Snapshot(
            [(m, "__dict__") for m in modules.values()]
            + [(p, "trainable") for p in model.parameters().values()]
        )
        if self._average is not None:
            self._average.follow_structure()
        trainable = model.trainable_parameters()
        # This tells a new layer or flag from a switch to evaluation and back.
        layout = [
            *((path, id(module), trains(module)) for path, module in modules.items()),
            *((name, id(variable), name in trainable) for name, variable in variables.items()),
        ]
        if layout != self._layout:
            self._layout, self._revision = layout, self._revision + 1
            self._adopt(trainable)

    def _trainable(self) -> dict[str, Parameter]:
        if not (trainable := self._model.trainable_parameters()):
            raise ConfigError("The model has no trainable parameter.", "Freeze fewer of them.")
        return trainable


class Changes:
    """What checkpoints record. It is flat: `trainable.NAME`, `training.PATH`, `optimizer.KEY`."""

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
        self._callback, self._revision = callback, revision
        for name in (name for name in vars(Callback) if name.startswith("on_")):
            hook, is_last = getattr(callback, name), name in ("on_finish", "on_end")
            setattr(self, name, hook if is_last else functools.partial(self._checked, hook))

    def _checked(self, hook: Callable[..., None], *arguments: Any) -> None:
        before = self._revision()
        hook(*arguments)
        if self._revision() != before:
            raise ConfigError(
                f"{type(self._callback).__name__} changes the model or the optimizer, "
                "but only rank 0 calls it.",
                "Give it the attribute every_rank = True, and make the change on each rank.",
            )
