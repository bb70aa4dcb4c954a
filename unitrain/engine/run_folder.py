"""The folder that a training run writes, and that only one live run may hold."""

import contextlib
import itertools
import json
import logging
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from unitrain.engine.checkpoint import Checkpoint, Checkpoints, NaNError, Progress
from unitrain.engine.config import CheckpointConfig
from unitrain.engine.length import Length, has_valid_length
from unitrain.engine.recipe import is_same_recipe, require_same_recipe
from unitrain.errors import CheckpointError, DivergenceError
from unitrain.utils.files import exclusive_lock, write_atomically, write_json, writing
from unitrain.utils.yaml_text import to_yaml

log = logging.getLogger(__name__)


class ResumePoint(NamedTuple):
    checkpoint: Checkpoint | None
    recipe: dict[str, Any]
    """The one that the run began with, at its present length."""
    extended_from: int | None


def fresh_folder() -> Path:
    """Create a folder under `runs/` that is named for the time."""
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in itertools.count(1):
        path = Path("runs", stamp if attempt == 1 else f"{stamp}_{attempt}")
        with writing(path), contextlib.suppress(FileExistsError):
            path.mkdir(parents=True)
            break
    return path


class RunFolder:
    def __init__(self, path: Path, base: str | None = None) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path, base)
        self._metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self._config = path / "config.yaml"
        self._recipe = self.checkpoints.folder / "recipe.json"

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        if not self._recipe.exists() and not self.checkpoints.steps():
            self._refuse_foreign_files()
        with exclusive_lock(self.path / ".lock", f"Another run is training in {self.path}."):
            with writing(self.path):
                self.checkpoints.folder.mkdir(exist_ok=True)
            yield

    def _refuse_foreign_files(self) -> None:
        for file in (self._config, self._metrics, self.summary):
            if file.exists():
                raise CheckpointError(
                    f"{self.path} is no run folder, and a run would overwrite its {file.name}.",
                    "Choose a new or an empty folder as out=.",
                )

    def resume_point(self, recipe: Mapping[str, Any], length: Length) -> ResumePoint:
        """Another recipe is refused before any change, unless only the length has grown."""
        checkpoint = self.checkpoints.newest()
        if checkpoint is None:
            if self._logged_lines():
                stored = self._stored_recipe()
                require_same_recipe(self.path, stored, {**recipe, **length.as_in(stored).recipe()})
            return ResumePoint(None, dict(recipe), None)
        earlier = length.as_in(checkpoint.recipe)
        at_that_length = {**recipe, **earlier.recipe()}
        # A Trainer that has stopped and goes on still has what its callbacks changed.
        if not is_same_recipe(checkpoint.recipe | checkpoint.current_recipe, at_that_length):
            require_same_recipe(self.path, checkpoint.recipe, at_that_length)
        is_extended = length.extends(earlier, checkpoint.progress, self.path)
        extended_from = earlier.total_steps if is_extended else None
        return ResumePoint(checkpoint, checkpoint.recipe | length.recipe(), extended_from)

    def _stored_recipe(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError, RecursionError):
            stored = json.loads(self._recipe.read_bytes())
            if isinstance(stored, dict) and has_valid_length(stored):
                return stored
        raise CheckpointError(
            f"{self._recipe} is damaged, so the settings of the run cannot be checked.",
            f"The run has no checkpoint: remove {self.path}, or choose another out=.",
        )

    def begin(self, progress: Progress, start: ResumePoint, config: Mapping[str, Any]) -> None:
        """Put the folder back to how it stood at `progress`, so that no line is logged twice."""
        write_json(self._recipe, start.recipe)
        write_atomically(self._config, to_yaml(config).encode())
        lines = [x for x in self._logged_lines()[: progress.log_lines] if _is_record(x, progress)]
        if lost := progress.log_lines - len(lines):
            log.warning(
                "%s is damaged, and the run goes on without %d of its lines.", self._metrics, lost
            )
        write_atomically(self._metrics, b"".join(lines))
        progress.log_lines = len(lines)
        self.checkpoints.tidy(progress.step)
        if start.extended_from:
            # It says that the run is finished.
            with writing(self.summary):
                self.summary.unlink(missing_ok=True)

    def log(self, record: Mapping[str, Any], progress: Progress) -> None:
        with writing(self._metrics), self._metrics.open("a") as file:
            file.write(json.dumps(record) + "\n")
        progress.log_lines += 1

    def save(self, checkpoint: Checkpoint, config: CheckpointConfig) -> None:
        # The lines that a checkpoint counts must outlast a power cut too.
        with writing(self._metrics), self._metrics.open("a") as file:
            os.fsync(file.fileno())
        try:
            self.checkpoints.save(checkpoint, config.keep, config.self_contained)
        except NaNError as tensor:
            raise self.diverged(f"{tensor} is NaN after step {checkpoint.progress.step}.") from None

    def diverged(self, cause: str) -> DivergenceError:
        steps = self.checkpoints.steps()
        kept = f"The last good checkpoint is of step {steps[-1]}." if steps else None
        return DivergenceError(
            f"{cause} {kept or 'Nothing was saved.'}",
            "Check the data for values that are not finite, and for labels or ids out of range. "
            "Then start a new run: lower optimizer.lr, or add schedule.warmup_epochs or "
            "train.clip_norm. With train.amp, try bfloat16 or O0.",
        )

    def _logged_lines(self) -> list[bytes]:
        with writing(self._metrics):
            content = self._metrics.read_bytes() if self._metrics.exists() else b""
        return [line for line in content.splitlines(keepends=True) if line.endswith(b"\n")]


def _is_record(line: bytes, progress: Progress) -> bool:
    """The step is checked too: once lines are lost, a checkpoint's count reaches later ones."""
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(line):
            case {"step": int(step), "epoch": int(), "val": dict()}:
                return step <= progress.validated_step
            case {"step": int(step), "epoch": int(), "loss": int() | float()}:
                return step <= progress.step
    return False
