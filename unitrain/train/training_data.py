"""The data of one `fit`: how it is drawn, how a resume knows it, and what it cannot do."""

import logging
from typing import Any

from unitrain.data import Batch, Dataset, Loader
from unitrain.data.iterables import Stream, Unsized, for_validation, indexable
from unitrain.data.sampling import sample_weights
from unitrain.engine.config import CheckpointConfig, TrainConfig
from unitrain.engine.recipe import FIRST_BATCH, STREAM_START, batch_digest
from unitrain.errors import ConfigError
from unitrain.optim import Schedule, Step
from unitrain.tasks import Task

log = logging.getLogger(__name__)


class TrainingData:
    def __init__(
        self,
        train: object,
        val: object,
        batch_size: int,
        config: TrainConfig,
        task: Task,
        seed: int,
    ) -> None:
        self.train: Dataset = indexable(train, seed)
        self.val: Dataset | None = None if val is None else for_validation(val)
        self._config = config
        if config.sampler and isinstance(self.train, Stream | Unsized):
            raise ConfigError(
                f"train.sampler={config.sampler} draws by index, and the data is an iterable.",
                "Leave it out, and have the iterable choose its samples.",
            )
        self.weights = sample_weights(self.train, config.sampler) if config.sampler else None
        probe = Loader(
            self.train, batch_size, collate=task.collate, seed=seed, weights=self.weights
        )
        has_epochs = not (isinstance(self.train, Unsized) and config.steps)
        self.steps_per_epoch = probe.steps_per_epoch if has_epochs else None
        self.first_batch: Batch = next(probe.train_batches(0, 1))
        self._repeats_itself = True
        if isinstance(self.train, Stream) and not self.train.has_workers:
            again = next(probe.train_batches(0, 1))
            self._repeats_itself = batch_digest(again) == batch_digest(self.first_batch)

    def origin(self) -> dict[str, Any]:
        """Return what a resume knows the data by, if nothing else names it."""
        sizes = [len(split) for split in (self.train, self.val) if split is not None]
        if isinstance(self.train, Unsized):
            return {"sizes": [None, *sizes[1:]], STREAM_START: batch_digest(self.first_batch)}
        return {"sizes": sizes, FIRST_BATCH: batch_digest(self.first_batch)}

    def recipe(self) -> dict[str, Any]:
        if self.weights is None:
            return {}
        return {"data.sample weights": batch_digest({"weights": self.weights})}

    def require_no_epochs(self, schedule: Schedule, checkpointing: CheckpointConfig) -> None:
        """Refuse settings in epochs for data that has none."""
        in_epochs = {
            "schedule.warmup_epochs": (
                getattr(schedule, "warmup_epochs", 0),
                "schedule.warmup_ratio",
            ),
            "schedule.decay_epochs": (getattr(schedule, "decay_epochs", 0), "train.steps"),
            "schedule.milestones": (isinstance(schedule, Step), "another schedule"),
            "train.validate_every": (self._config.validate_every > 1, "train.validate_every_steps"),
            "checkpoint.every_epochs": (checkpointing.every_epochs > 1, "checkpoint.every"),
        }
        for key, (is_set, instead) in in_epochs.items():
            if is_set and self.steps_per_epoch is None:
                raise ConfigError(
                    f"{key} counts epochs, and an iterable with no length has none.",
                    f"Use {instead} in its place, or give the iterable a __len__.",
                )

    def state_limits(self, workers: int, checkpointing: CheckpointConfig) -> None:
        config = self._config
        if config.sampler == config.class_weights == "balanced":
            log.warning("train.sampler and train.class_weights both favour the rare classes.")
        plain = [
            split
            for split in (self.train, self.val)
            if isinstance(split, Unsized) or (isinstance(split, Stream) and not split.has_workers)
        ]
        if plain and workers:
            log.warning("An iterable is read in the training process, without data.workers.")
        if plain and plain[0] is self.train:
            log.warning("The training data is an iterable, so it is not shuffled here.")
        if not self._repeats_itself:
            log.warning(
                "The iterable keeps state from pass to pass, so a resume will not be exact. "
                "Shuffle a copy of its samples, with the global generator of random or NumPy."
            )
        if self.steps_per_epoch is None:
            if self.val is not None and not config.validate_every_steps:
                log.warning(
                    "With no epochs, set train.validate_every_steps to validate on the way."
                )
            if not checkpointing.every:
                log.warning("With no epochs, set checkpoint.every to bound what a crash can cost.")
