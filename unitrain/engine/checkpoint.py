"""Checkpoints, and the folder of a run that holds them.

Each is one safetensors file, with a JSON manifest and a checksum in its header. So it is replaced
in one step, and cannot mix the state of two steps.
"""

from __future__ import annotations

import hashlib
import json
import logging
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import safetensors
import safetensors.numpy

from unitrain.distributed.group import Group
from unitrain.errors import CheckpointError
from unitrain.graph.frozen import FrozenModel
from unitrain.interop.stored import with_native_models
from unitrain.nn.module import Module, load_variables
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array
from unitrain.ops.variables import Variable
from unitrain.utils.files import PARTIAL_SUFFIX, write_atomically

log = logging.getLogger(__name__)

FORMAT = 2

State = Mapping[str, Mapping[str, Variable]]


class DamagedCheckpointError(CheckpointError):
    """The file is cut short, or its content does not match its checksum."""


@dataclass
class Progress:
    """Where a run stands. Data order, masks and learning rate all follow from `step`."""

    step: int = 0
    validated_step: int = 0
    val: dict[str, Any] | None = None
    best_step: int | None = None
    best_val: dict[str, Any] | None = None
    stale_validations: int = 0
    """How many validations there have been since the best."""
    skipped_updates: int = 0
    skipped_in_a_row: int = 0
    log_lines: int = 0
    images_per_second: float | None = None
    host_masks: bool = False
    """A run that began in format 1 keeps its dropout masks, which all come from the host."""


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    recipe: dict[str, Any]
    """The settings that a resumed run must share."""
    task: dict[str, Any]
    state: dict[str, dict[str, Array]]
    """Arrays by name, in the groups `model`, `optimizer` and `ema`."""
    graph: Graph | None
    """The model in evaluation mode. None if it branches on values."""
    changes: dict[str, Any] = field(default_factory=dict)
    """What callbacks have changed since the start; see `changes.Changes`."""
    current_recipe: dict[str, Any] = field(default_factory=dict)
    """The keys of the recipe that differ because of that, with their values."""
    model_metadata: dict[str, Any] = field(default_factory=dict)
    """What tells an imported model's architecture, and its names in its library's files."""

    def weights(self, ema: bool = True) -> dict[str, Array]:
        return (ema and self.state["ema"]) or self.state["model"]

    def frozen_model(self, ema: bool = True, model: Module | None = None) -> FrozenModel:
        """`model` supplies the code of the Cells and Layers that the graph calls."""
        if self.graph is None:
            raise CheckpointError(
                "The checkpoint has no graph, because its model could not be traced.",
                "Make the model run with mode=graph, or evaluate it with its own Trainer.",
            )
        weights = self.weights(ema)
        graph = self.graph if model is None else with_native_models(self.graph, weights, model)
        return FrozenModel.restore(graph, weights)

    def save(self, path: Path) -> None:
        graph, constants = self.graph.to_json() if self.graph else (None, {})
        groups = {**self.state, "constants": constants}
        arrays = {f"{group}/{n}": x for group, named in groups.items() for n, x in named.items()}
        manifest = json.dumps(
            {
                "format": FORMAT,
                "progress": asdict(self.progress),
                "recipe": self.recipe,
                "task": self.task,
                "graph": graph,
                "changes": self.changes,
                "current_recipe": self.current_recipe,
                "model_metadata": self.model_metadata,
            }
        )
        header = {"unitrain": manifest, "sha256": _checksum(manifest, arrays)}
        write_atomically(path, safetensors.numpy.save(arrays, header))

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = file.metadata() or {}
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            manifest = json.loads(header["unitrain"])
            if manifest["format"] > FORMAT:
                raise CheckpointError(
                    f"{path} has format {manifest['format']}; this unitrain reads up to {FORMAT}.",
                    "Upgrade unitrain.",
                )
            if header["sha256"] != _checksum(header["unitrain"], arrays):
                raise ValueError("its checksum differs")
        except OSError as error:
            raise CheckpointError(f"{path} cannot be read: {error}.", "Check the path.") from error
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise DamagedCheckpointError(
                f"{path} is damaged or only partly copied ({error}).",
                "Copy it again, or choose another with checkpoint.load.",
            ) from error
        groups: dict[str, dict[str, Array]] = {"model": {}, "optimizer": {}, "ema": {}}
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = array
        constants = groups.pop("constants", {})
        graph = manifest["graph"] and Graph.from_json(manifest["graph"], constants)
        progress = Progress(**{"host_masks": True, **manifest["progress"]})
        if manifest["format"] == 1:
            groups["optimizer"] = _with_adam_counters(groups["optimizer"])
        later = (manifest.get(key, {}) for key in ("changes", "current_recipe", "model_metadata"))
        return cls(progress, manifest["recipe"], manifest["task"], groups, graph, *later)


def restore(state: State, checkpoint: Checkpoint | None, group: Group) -> Progress:
    """Only rank 0 has the checkpoint, so hosts need not share a disk. The others follow it."""
    for kind, variables in state.items():
        # A run may take up mixed precision on the way, and then has no loss scale yet.
        if checkpoint and kind in checkpoint.state:
            load_variables(variables, checkpoint.state[kind])
    for variables in state.values() if group.world > 1 else ():
        own = {} if group.rank else {name: x.numpy() for name, x in variables.items()}
        arrays = group.broadcast_arrays(own)
        if group.rank:
            load_variables(variables, arrays)
    return Progress(**group.broadcast(asdict(checkpoint.progress) if checkpoint else {}))


def _with_adam_counters(state: dict[str, Array]) -> dict[str, Array]:
    """In format 1 all parameters share Adam's step counter, which is the betas' powers."""
    names = [key.removeprefix("mean.") for key in state if key.startswith("mean.")]
    shared = {key: state[key] for key in ("beta1_power", "beta2_power") if names and key in state}
    own = {f"{key}.{name}": power.copy() for key, power in shared.items() for name in names}
    return {key: array for key, array in state.items() if key not in shared} | own


def is_checkpoint(path: Path) -> bool:
    """Tell one from other safetensors files, by its header."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {"unitrain", "sha256"} <= (file.metadata() or {}).keys()
    except (OSError, safetensors.SafetensorError):
        return False


def read_best_step(path: Path) -> int | None:
    """Return the step that a checkpoint holds to be the best, from its header alone."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            step: int | None = json.loads(file.metadata()["unitrain"])["progress"]["best_step"]
            return step
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        # Such a file is reported if it is ever loaded; until then it protects no other.
        return None


def _checksum(manifest: str, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(manifest.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


class Checkpoints:
    """Which files the folder has, which to read, and which to drop."""

    def __init__(self, run: Path) -> None:
        self.run = run
        self.folder = run / "checkpoints"

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}.safetensors"

    def steps(self) -> list[int]:
        names = (path.name for path in self.folder.glob("*"))
        matches = (re.fullmatch(r"step-(\d{8,})\.safetensors", name) for name in names)
        return sorted(int(match[1]) for match in matches if match)

    def newest(self) -> Checkpoint | None:
        """Return the newest whole checkpoint, or None if there has never been one."""
        steps = self.steps()
        for step in reversed(steps):
            try:
                return Checkpoint.load(self.path(step))
            except DamagedCheckpointError as error:
                if step == steps[0]:
                    raise CheckpointError(
                        f"{error.cause} There is no older checkpoint.",
                        "Copy the run again, or start a new one with another out=.",
                    ) from error
                log.warning("%s Falling back to the one before.", error.cause)
        return None

    def load(self, which: Literal["best", "last"] | int) -> Checkpoint:
        if not self.steps():
            raise self._no_run()
        if isinstance(which, int):
            return self._load_step(which)
        newest = self.newest()
        assert newest is not None
        best, last = newest.progress.best_step, newest.progress.step
        if which == "best" and best is None:
            log.warning("The run has had no validation, so its last checkpoint stands as the best.")
        return newest if which == "last" or best in (None, last) else self._load_step(best)

    def _no_run(self) -> CheckpointError:
        remedy = "Name the folder of a training run: the out= that it had."
        if self.run.is_file():
            remedy += " An export is given as artifact=, and weights as model.pretrained=."
        elif inner := min(self.run.glob(f"*/{self.folder.name}"), default=None):
            remedy = f"Name one of the runs in it, such as {inner.parent}."
        found = "has no checkpoint" if self.run.is_dir() else "is no folder"
        return CheckpointError(f"{self.run} {found}.", remedy)

    def _load_step(self, step: int) -> Checkpoint:
        if step not in self.steps():
            raise CheckpointError(
                f"{self.run} has no checkpoint of step {step}.",
                f"Set checkpoint.load to last, or to one of {', '.join(map(str, self.steps()))}.",
            )
        return Checkpoint.load(self.path(step))

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        """Write it, and only then drop what is neither among the newest nor the best."""
        checkpoint.save(self.path(checkpoint.progress.step))
        steps = self.steps()
        # A run that falls back to an older checkpoint needs the best as of that one.
        kept = {*steps[-keep:], *(read_best_step(self.path(step)) for step in steps[-keep:])}
        for step in set(steps) - kept:
            self.path(step).unlink()

    def tidy(self, step: int) -> None:
        """Before going on from `step`, set newer, damaged files aside and drop unfinished ones."""
        for newer in (self.path(other) for other in self.steps() if other > step):
            newer.replace(newer.with_suffix(".damaged"))
        for partial in self.folder.glob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink()
