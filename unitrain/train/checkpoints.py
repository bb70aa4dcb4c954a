"""The `checkpoints/` folder of a run: which files it has, which to read, and which to drop."""

import logging
import re
from pathlib import Path
from typing import Literal

from unitrain.errors import CheckpointError
from unitrain.files import PARTIAL_SUFFIX
from unitrain.train.checkpoint import Checkpoint, DamagedCheckpointError, read_best_step

log = logging.getLogger(__name__)


class Checkpoints:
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
