"""Checkpoints, and the folder of a run that holds them.

Each is one safetensors file, with a JSON manifest and a checksum in its header. So it is replaced
in one step, and cannot mix the state of two steps. Large ones are written and read one tensor at a
time, and frozen pretrained weights are only named: see `base_weights`.
"""

from __future__ import annotations

import contextlib
import json
import logging
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from unitrain.distributed.buckets import plan_buckets
from unitrain.distributed.group import Group
from unitrain.engine import base_weights
from unitrain.errors import CheckpointError
from unitrain.graph.frozen import FrozenModel
from unitrain.interop.stored import with_native_models
from unitrain.nn.loading import load_variables, require_fit
from unitrain.nn.module import Module
from unitrain.ops.interpreter import Runtime
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array
from unitrain.ops.variables import Parameter, Variable
from unitrain.utils.files import PARTIAL_SUFFIX
from unitrain.utils.lazy_tensor import LazyTensor, has_nan
from unitrain.utils.tensor_files import CHECKSUM, TensorFile, checksum, read_metadata, write_tensors

log = logging.getLogger(__name__)

FORMAT = 2
# In bytes. A checkpoint's state, or its weights alone, is read at once up to this size.
LAZY_STATE, LAZY_WEIGHTS = 2**26, 2**29
# A longer description, as with a tokenizer, is a tensor: the header has a limit, and is read often.
_LONGEST_TASK_IN_HEADER = 2**16
_TASK = "task/json"

State = Mapping[str, Mapping[str, Variable]]


class DamagedCheckpointError(CheckpointError):
    """The file is cut short, or its content does not match its checksum."""


class NaNError(ValueError):
    """A checkpoint was not written, since the tensor that the message names holds a NaN."""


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
    tokens_per_second: float | None = None
    lr: float | None = None
    plateau: dict[str, Any] = field(default_factory=dict)
    """The `PlateauState` of such a schedule."""
    batch_checksum: int | None = None
    """That of this step's batch, if the data has no length. A resume must arrive at it again."""


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    recipe: dict[str, Any]
    """The settings that a resumed run must share."""
    task: dict[str, Any]
    state: dict[str, dict[str, Any]]
    """Arrays or `LazyTensor`s by name, in the groups `model`, `optimizer` and `ema`."""
    graph: Graph | None
    """The model in evaluation mode. None if it branches on values."""
    changes: dict[str, Any] = field(default_factory=dict)
    """What callbacks have changed since the start; see `changes.Changes`."""
    current_recipe: dict[str, Any] = field(default_factory=dict)
    """The keys of the recipe that differ because of that, with their values."""
    model_metadata: dict[str, Any] = field(default_factory=dict)
    """What tells an imported model's architecture, and its names in its library's files."""
    fingerprints: dict[str, str] = field(default_factory=dict)
    """Those of the pretrained tensors that a self-contained file holds, by `GROUP/NAME`."""
    callbacks: dict[str, Any] = field(default_factory=dict)
    """Their states, by name; see `callback_state`."""
    callback_arrays: dict[str, Any] = field(default_factory=dict)

    def weights(self, ema: bool = True) -> dict[str, Array]:
        """Return the whole model. The weights of a large one, and any base, are `LazyTensor`s."""
        tensors = self._tensors(ema)
        if sum(tensor.nbytes for tensor in tensors.values()) > LAZY_WEIGHTS:
            return tensors
        return {name: _read_unless_pretrained(tensor) for name, tensor in tensors.items()}

    def with_base_of(self, model: Module) -> Checkpoint:
        """Take the base from a model that has loaded it, so that its source is not needed."""
        own = model.variables()

        def nearest(name: str, tensor: Any) -> Any:
            return (
                own[name].lazy() if base_weights.same_pretrained(tensor, own.get(name)) else tensor
            )

        state = {kind: {n: nearest(n, x) for n, x in xs.items()} for kind, xs in self.state.items()}
        return replace(self, state=state)

    def _tensors(self, ema: bool) -> dict[str, Any]:
        tensors = (ema and self.state["ema"]) or self.state["model"]
        base_weights.require_base(tensors.values())
        return tensors

    def frozen_model(self, ema: bool = True, model: Module | None = None) -> FrozenModel:
        """`model` supplies the code of the Cells and Layers that the graph calls."""
        if self.graph is None:
            raise CheckpointError(
                "The checkpoint has no graph, because its model could not be traced.",
                "Make the model run with mode=graph, or evaluate it with its own Trainer.",
            )
        weights = self._tensors(ema)
        graph = self.graph if model is None else with_native_models(self.graph, weights, model)
        return FrozenModel.restore(graph, weights)

    def save(self, path: Path, self_contained: bool = False) -> None:
        """Raises `NaNError`. Infinities pass, because a buffer may be a mask that holds them."""
        graph, constants = self.graph.to_json() if self.graph else (None, {})
        tensors: dict[str, Any] = {f"constants/{name}": x for name, x in constants.items()}
        tensors |= {f"callbacks/{name}": x for name, x in self.callback_arrays.items()}
        base, aliases, fingerprints = {}, {}, {}
        first_keys: dict[int, str] = {}
        for kind, named in self.state.items():
            for name, tensor in named.items():
                key = f"{kind}/{name}"
                fingerprint = base_weights.fingerprint(tensor)
                if fingerprint and self_contained:
                    fingerprints[key] = fingerprint
                # The moving average shares the model's frozen parameters.
                if first_keys.setdefault(id(tensor), key) != key:
                    aliases[key] = first_keys[id(tensor)]
                elif fingerprint and not self_contained:
                    base[key] = base_weights.reference_to(tensor)
                else:
                    tensors[key] = _refusing_nan(tensor, f"{name} ({kind})")
        if len(task := json.dumps(self.task)) > _LONGEST_TASK_IN_HEADER:
            tensors[_TASK] = np.frombuffer(task.encode(), np.uint8)
        manifest = json.dumps(
            {
                "format": FORMAT,
                "progress": asdict(self.progress),
                "recipe": self.recipe,
                "task": None if _TASK in tensors else self.task,
                "graph": graph,
                "changes": self.changes,
                "current_recipe": self.current_recipe,
                "model_metadata": self.model_metadata,
                "base": base,
                "fingerprints": fingerprints,
                "aliases": aliases,
                "callbacks": self.callbacks,
            }
        )
        write_tensors(path, tensors, {"unitrain": manifest}, checksum_from=manifest)

    @classmethod
    def load(cls, path: Path, base: str | None = None) -> Checkpoint:
        """`base` is where the frozen pretrained weights are, if not where they were."""
        manifest, tensors = _read_verified(path)
        task = json.loads(tensors.pop(_TASK).tobytes()) if _TASK in tensors else manifest["task"]
        tensors |= base_weights.base_tensors(manifest.get("base", {}), path, base)
        tensors |= {key: tensors[first] for key, first in manifest.get("aliases", {}).items()}
        groups: dict[str, dict[str, Any]] = {"model": {}, "optimizer": {}, "ema": {}}
        for key, tensor in sorted(tensors.items()):
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        constants = {name: np.asarray(x) for name, x in groups.pop("constants", {}).items()}
        graph = manifest["graph"] and Graph.from_json(manifest["graph"], constants)
        progress = Progress(**{"host_masks": True, **manifest["progress"]})
        if manifest["format"] == 1:
            groups["optimizer"] = _with_adam_counters(groups["optimizer"])
        keys = "changes", "current_recipe", "model_metadata", "fingerprints", "callbacks"
        later = {key: manifest.get(key, {}) for key in keys}
        later["callback_arrays"] = groups.pop("callbacks", {})
        return cls(progress, manifest["recipe"], task, groups, graph, **later)


def _read_verified(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the manifest, and the tensors that the file itself holds."""
    try:
        file = TensorFile(path)
        manifest = json.loads(file.metadata["unitrain"])
        if manifest["format"] > FORMAT:
            raise CheckpointError(
                f"{path} has format {manifest['format']}; this unitrain reads up to {FORMAT}.",
                "Upgrade unitrain.",
            )
        tensors: dict[str, Any] = file.tensors()
        if sum(tensor.nbytes for tensor in tensors.values()) <= LAZY_STATE:
            tensors = file.arrays()
        if file.metadata[CHECKSUM] != checksum(file.metadata["unitrain"], tensors):
            raise ValueError("its checksum differs")
    except OSError as error:
        cause = f"{path} cannot be read: {error.strerror or error}."
        raise CheckpointError(cause, "Check the path.") from error
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedCheckpointError(
            f"{path} is damaged or only partly copied ({error}).",
            "Copy it again, or choose another with checkpoint.load.",
        ) from error
    return manifest, tensors


def _read_unless_pretrained(tensor: Any) -> Any:
    # As an array it would lose its provenance, and the next run would hold it in its checkpoints.
    return tensor if base_weights.fingerprint(tensor) else np.asarray(tensor)


def _refusing_nan(tensor: Any, name: str) -> LazyTensor:
    """The check rides on the one download that writing needs."""

    def checked() -> Array:
        if has_nan(array := np.asarray(tensor)):
            raise NaNError(name)
        return array

    return LazyTensor(tensor.shape, tensor.dtype, checked)


def lazy_state(state: State) -> dict[str, dict[str, LazyTensor]]:
    """Return a `Checkpoint.state` for saving, which downloads each tensor as it is written."""
    tensors = {}
    for variable in (variable for variables in state.values() for variable in variables.values()):
        tensor = tensors[id(variable)] = variable.lazy(borrow=True)
        # A few unchanged buffers must not tie a run that trains everything to its base.
        if not isinstance(variable, Parameter) or variable.trainable:
            tensor.provenance = None
    return {kind: {n: tensors[id(x)] for n, x in named.items()} for kind, named in state.items()}


def restore(
    state: State, checkpoint: Checkpoint | None, group: Group, runtime: Runtime
) -> Progress:
    """Only rank 0 has the checkpoint, so hosts need not share a disk. The others follow it."""
    for kind, variables in state.items():
        # A run may take up mixed precision on the way, and then has no loss scale yet.
        if checkpoint and kind in checkpoint.state:
            require_fit(variables, stored := checkpoint.state[kind])
            # What the model has loaded itself stays, and so does the source that it came from now.
            names = [n for n, x in variables.items() if not _is_loaded(x, checkpoint, kind, n)]
            base_weights.require_base(stored[name] for name in names)
            for name in names:
                variables[name].set(stored[name])
    if group.world > 1:
        _follow_rank_zero(state, group, runtime)
    return Progress(**group.broadcast(asdict(checkpoint.progress) if checkpoint else {}))


def _is_loaded(variable: Variable, checkpoint: Checkpoint, kind: str, name: str) -> bool:
    stored = base_weights.fingerprint(checkpoint.state[kind][name])
    stored = stored or checkpoint.fingerprints.get(f"{kind}/{name}")
    return stored is not None and stored == base_weights.fingerprint(variable)


def _follow_rank_zero(state: State, group: Group, runtime: Runtime) -> None:
    """Send a bucket at a time, and nothing that all ranks have loaded alike."""
    distinct = {id(variable): variable for named in state.values() for variable in named.values()}
    ranks = group.gather([base_weights.fingerprint(variable) for variable in distinct.values()])
    variables = {
        str(number): variable
        for number, (variable, *found) in enumerate(zip(distinct.values(), *ranks, strict=True))
        if None in found or len(set(found)) > 1
    }
    # The model's come before their averages, which would otherwise be taken to be out of date.
    for names in reversed(plan_buckets(variables)):
        bucket = {name: variables[name] for name in reversed(names)}
        arrays = group.broadcast_arrays({n: x.lazy() for n, x in bucket.items() if not group.rank})
        if group.rank:
            load_variables(bucket, arrays)
            for variable in bucket.values():
                variable.slot(runtime)


def _with_adam_counters(state: dict[str, Any]) -> dict[str, Any]:
    """In format 1 all parameters share Adam's step counter, which is the betas' powers."""
    names = [key.removeprefix("mean.") for key in state if key.startswith("mean.")]
    shared = {key: state[key] for key in ("beta1_power", "beta2_power") if names and key in state}
    own = {f"{key}.{name}": power.copy() for key, power in shared.items() for name in names}
    return {key: array for key, array in state.items() if key not in shared} | own


def is_checkpoint(path: Path) -> bool:
    """Tell one from other safetensors files, by its header."""
    return {"unitrain", CHECKSUM} <= read_metadata(path).keys()


def read_best_step(path: Path) -> int | None:
    """Return the step that a checkpoint holds to be the best, from its header alone."""
    # A damaged file is reported if it is ever loaded; until then it protects no other.
    with contextlib.suppress(KeyError, TypeError, ValueError):
        step: int | None = json.loads(read_metadata(path)["unitrain"])["progress"]["best_step"]
        return step
    return None


def base_sources(path: Path) -> set[str]:
    """Return where the checkpoints of a run, or one of them, take frozen weights from."""
    run, sources = Checkpoints(path), set[str]()
    for file in map(run.path, run.steps()) if path.is_dir() else [path]:
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
            base = json.loads(read_metadata(file)["unitrain"])["base"]
            sources |= {reference["source"] for reference in base.values()}
    return sources


class Checkpoints:
    """Which files the folder has, which to read, and which to drop."""

    def __init__(self, run: Path, base: str | None = None) -> None:
        """`base` is the setting `checkpoint.base`."""
        self.run, self._base = run, base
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
                return Checkpoint.load(self.path(step), self._base)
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
        return Checkpoint.load(self.path(step), self._base)

    def save(self, checkpoint: Checkpoint, keep: int, self_contained: bool = False) -> None:
        """Write it, and only then drop what is neither among the newest nor the best."""
        checkpoint.save(self.path(checkpoint.progress.step), self_contained)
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
