"""What reading the three kinds of text has in common: files, problems, and dividing samples."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from unitrain.data.config import DataConfig
from unitrain.data.selection import Integers, balanced_subset, hold_out_every, hold_out_fraction
from unitrain.data.tables.records import Complain
from unitrain.data.text.layout import find_splits, listed
from unitrain.errors import ConfigError, DataError, require

logger = logging.getLogger(__name__)

T = TypeVar("T")

_DEFAULT_LENGTHS = {"text": 128, "chat": 512, "corpus": 512}


@dataclass
class Reading:
    """One reading of a dataset."""

    config: DataConfig
    seed: int
    max_positions: int | None
    complain: Complain
    warn: Callable[[DataError], None]
    """Takes what is doubtful, and stops no run."""

    def __post_init__(self) -> None:
        config, most = self.config, self.max_positions
        require(config.is_text, "data.name", config.name, "text, chat or corpus for a text model")
        default = _DEFAULT_LENGTHS[config.name]
        self.max_length = config.max_length or min(default, most or default)
        if most and self.max_length > most:
            raise ConfigError(
                f"data.max_length is {self.max_length}, and the model takes {most} tokens at most.",
                f"Set it to {most} or less.",
            )
        self.train_files, self.val_files = find_splits(config)
        self.sources = {"train": listed(self.train_files), "val": listed(self.val_files)}
        self.validates_on_train = not (self.val_files or config.val_every or config.val_fraction)
        if self.val_files and config.val_every:
            logger.warning("data.val_every has no effect: the data has a validation split.")

    def records(self, read: Callable[[Path], list[T]]) -> tuple[list[T], list[T]]:
        """Return what `read` finds in the files of training and of validation."""

        def of(files: list[Path]) -> list[T]:
            found = [record for path in files for record in read(path)]
            if files and not found:
                raise DataError(f"{listed(files)} has no usable samples.", "Check data.root.")
            return found

        return of(self.train_files), of(self.val_files)

    def divide(
        self, train: list[T], val: list[T], label_of: Callable[[T], int] = lambda _: 0
    ) -> list[list[T]]:
        """Hold out a validation split if there is none, and apply data.limit to both."""

        def labels(items: list[T]) -> Integers:
            return np.array(list(map(label_of, items)), np.int64)

        splits = [train, val]
        if not val:
            splits = [[train[i] for i in np.flatnonzero(x)] for x in self.hold_out(labels(train))]
        if limit := self.config.limit:
            splits = [[each[i] for i in balanced_subset(labels(each), limit)] for each in splits]
        return splits

    def hold_out(self, labels: Integers) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Mark the samples for training and for validation, of data that has one split."""
        config, source = self.config, self.sources["train"]
        if self.validates_on_train:
            logger.warning("data.val_fraction is 0, so validation is on the training samples.")
            self.sources["val"] = "the training samples"
            return np.ones(len(labels), bool), np.ones(len(labels), bool)
        if config.val_every:
            held = hold_out_every(labels, config.val_every)
        else:
            held = hold_out_fraction(labels, config.val_fraction, self.seed)
            # A corpus gives its end: the neighbours of random rows would be trained on.
            held = np.sort(held) if config.name == "corpus" else held
        if not held.any():
            raise DataError(
                f"{source} is too small to hold anything out for validation.",
                "Add data, give it a validation file, or set data.val_fraction=0.",
            )
        self.sources["val"] = source if held.all() else f"a held-out part of {source}"
        return ~held, held
