"""What the loader asks of a dataset. Only `Dataset` is required; a plain list satisfies it."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from unitrain.errors import DataError

Sample: TypeAlias = Any
"""Whatever the task's `collate` takes, such as `(image, label)` or a dict of arrays."""

Batch: TypeAlias = dict[str, NDArray[Any]]
Collate: TypeAlias = Callable[[list[Sample]], Batch]


class Dataset(Protocol):
    """Samples by index. The same index must always give the same sample."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Sample: ...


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
