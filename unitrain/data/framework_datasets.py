"""Datasets and samples that were written for a framework's own loader."""

from __future__ import annotations

import contextlib
import logging
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unitrain.backend import providers
from unitrain.data.dataset import Augmentable, Dataset, Mixable, Sample
from unitrain.errors import DataError
from unitrain.interop.bridge import backend_of, bridge_of
from unitrain.utils.seeding import generator

logger = logging.getLogger(__name__)


def to_array(value: Any) -> NDArray[Any]:
    """Take a tensor as it is, and a PIL image as (channels, height, width) from 0 to 1."""
    if not isinstance(value, Image.Image):
        return np.asarray(value)
    if value.mode not in ("L", "RGB"):
        raise DataError(
            f"A sample is a PIL image of mode {value.mode}.",
            'Convert it with .convert("RGB") or .convert("L"), or return an array.',
        )
    pixels: NDArray[Any] = np.atleast_3d(np.asarray(value, np.float32) / 255)
    return pixels.transpose(2, 0, 1)


def indexable(dataset: Any) -> Dataset:
    """Return `dataset`, or for a framework's pipeline, a view of it that takes indices."""
    backend = backend_of(dataset)
    if backend and bridge_of(backend).is_pipeline(dataset):
        return Stream(dataset, backend)
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise DataError(
            f"The dataset is a {type(dataset).__name__}, which lacks a length or an index.",
            "Pass an object with __len__ and __getitem__, such as a list of samples. "
            "Of a DataLoader, pass its dataset.",
        )
    return dataset  # type: ignore[no-any-return]


def repeatable(dataset: Dataset) -> Dataset:
    """Make the random transforms inside a dataset's `__getitem__` follow the run's seed."""
    drawless = isinstance(dataset, Sequence | np.ndarray)
    return dataset if drawless or isinstance(dataset, Augmentable | Mixable) else _Seeded(dataset)


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators that the frameworks' transforms draw from, and restore them."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        for provider in providers().values():
            if provider.seeded and sys.modules.get(provider.framework):
                stack.enter_context(provider.seeded(seed))
        yield


@dataclass(frozen=True)
class _Seeded:
    dataset: Dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Sample:
        return self._sample(index, index)

    def augmented(self, index: int, stream: np.random.Generator) -> Sample:
        return self._sample(index, int(stream.integers(2**32)))

    def _sample(self, index: int, seed: int) -> Sample:
        with seeded_globals(seed):
            return self.dataset[index]


@dataclass
class _Pass:
    """One reading of a pipeline."""

    seed: int
    samples: Iterator[Sample] | None = None
    position: int = 0


class Stream:
    """A pipeline that shuffles and transforms by itself. Going back means reading it again."""

    def __init__(self, pipeline: object, backend: str) -> None:
        self._pipeline, self._bridge = pipeline, bridge_of(backend)
        self._length = self._bridge.pipeline_length(pipeline)
        self._evaluation, self._training = _Pass(0), _Pass(0)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Sample:
        return self._read(self._evaluation, index)

    def augmented(self, index: int, stream: np.random.Generator) -> Sample:
        return self._read(self._training, index)

    def begin(self, seed: int, epoch: int, skipped: int) -> NDArray[Any]:
        """Start an epoch, of which `skipped` batches are done. Return the order of its indices."""
        if skipped:
            logger.info(
                "A pipeline resumes only at an epoch's start, so its first %d batches are read "
                "again and left out.",
                skipped,
            )
        self._training = _Pass(int(generator(seed, "shuffle", epoch).integers(2**31)))
        return np.arange(self._length)

    def _read(self, reading: _Pass, index: int) -> Sample:
        if not 0 <= index < self._length:
            raise IndexError(index)
        if reading.samples is None or index < reading.position:
            reading.samples = self._bridge.pipeline_samples(self._pipeline, reading.seed)
            reading.position = 0
        for sample in reading.samples:
            reading.position += 1
            if reading.position > index:
                return sample
        raise DataError(
            f"The pipeline ended after {reading.position} samples, but counts {self._length}.",
            "Have it yield the same number of samples in each epoch.",
        )
