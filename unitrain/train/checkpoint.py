"""A checkpoint: one safetensors file, with a JSON manifest and a checksum in its header.

Being one file, it is replaced in one step, and cannot mix the parts of two steps.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from unitrain.errors import CheckpointError
from unitrain.files import write_atomically
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.ir import Graph
from unitrain.ops.spec import Array

FORMAT = 2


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

    def weights(self, ema: bool = True) -> dict[str, Array]:
        return (ema and self.state["ema"]) or self.state["model"]

    def frozen_model(self, ema: bool = True) -> FrozenModel:
        if self.graph is None:
            raise CheckpointError(
                "The checkpoint has no graph, because its model could not be traced.",
                "Make the model run with mode=graph, or evaluate it with its own Trainer.",
            )
        return FrozenModel.restore(self.graph, self.weights(ema))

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
        progress = Progress(**manifest["progress"])
        if manifest["format"] == 1:
            groups["optimizer"] = _with_adam_counters(groups["optimizer"])
        changes = (manifest.get(key, {}) for key in ("changes", "current_recipe"))
        return cls(progress, manifest["recipe"], manifest["task"], groups, graph, *changes)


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
