"""What the loader asks of a dataset. Only `Dataset` is required; a plain list satisfies it."""

from collections.abc import Callable, Iterable, Sized
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from unitrain.errors import DataError

Sample: TypeAlias = Any
"""Whatever the task's `collate` takes, such as `(image, label)` or a dict of arrays."""

Batch: TypeAlias = dict[str, NDArray[Any]]
"""NumPy arrays by name, each with one row for a sample."""
Collate: TypeAlias = Callable[[list[Sample]], Batch]
"""A function that joins samples into a batch."""


class Dataset(Protocol):
    """Samples by index. The same index must always give the same sample."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Sample: ...


Samples: TypeAlias = Dataset | Iterable[Sample] | Callable[[], Iterable[Sample]]
"""A dataset, an iterable of samples, or a generator function with no arguments."""


@runtime_checkable
class Augmentable(Protocol):
    """A dataset whose samples vary in training. Evaluation still uses `__getitem__`."""

    def augmented(self, index: int, random: np.random.Generator, /) -> Sample:
        """Return a training sample, drawing from `random` alone so that runs can be repeated."""


@runtime_checkable
class Mixable(Protocol):
    """A dataset that blends each training sample with another one of the same batch."""

    def mixed(self, sample: Sample, partner: Sample, random: np.random.Generator, /) -> Sample:
        """Return a new sample. Both arguments are used again, so they must stay unchanged."""


@runtime_checkable
class Bucketed(Protocol):
    """A dataset of sequences, whose samples are batched with others of the same length bucket."""

    def padded_lengths(self) -> NDArray[np.int64]:
        """Return the length that each sample is padded to. There should be few different ones."""


class SkippableError(DataError):
    """Raised by a dataset to have the loader leave a sample out and put it on record."""

    def __init__(self, file: str, reason: str) -> None:
        super().__init__(f"{file}: {reason}.", "Read the dataset through a Loader to skip it.")
        self.args = (file, reason)  # pickle calls the constructor with these
        self.file = file
        self.reason = reason


def labels_of(dataset: object) -> NDArray[Any] | None:
    """Return a dataset's attribute `labels`, which spares loading its samples.

    It has a class's index for each sample, or for several labels a row of 0 and 1.
    """
    given = getattr(dataset, "labels", None)
    if given is None or not (labels := np.asarray(given)).size:
        return None
    is_valid = labels.dtype.kind in ("iub" if labels.ndim == 1 else "iubf") and labels.ndim in (
        1,
        2,
    )
    if not (is_valid and isinstance(dataset, Sized) and len(labels) == len(dataset)):
        raise DataError(
            f"The dataset's `labels` are {labels.dtype} of shape {labels.shape}"
            + (f", for {len(dataset)} samples." if isinstance(dataset, Sized) else "."),
            "Give a class's index for each sample, or for several labels a row of 0 and 1.",
        )
    if labels.min() < 0:
        raise DataError(f"The dataset's `labels` include {labels.min()}.", "Count them from 0.")
    return labels


def class_counts(dataset: object, classes: int = 0) -> NDArray[Any] | None:
    """Count the samples of each class, if the dataset gives its labels."""
    if (labels := labels_of(dataset)) is None:
        return None
    return labels.sum(0) if labels.ndim == 2 else np.bincount(labels, minlength=classes)
