"""Datasets that can only be read in order: generators, iterables and the frameworks' pipelines."""

from __future__ import annotations

import copy
import functools
import inspect
import itertools
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unitrain.data.dataset import Dataset, Sample
from unitrain.data.framework_datasets import seeded_globals
from unitrain.errors import DataError
from unitrain.interop.bridge import Bridge, backend_of, bridge_of, length_of
from unitrain.utils.seeding import generator

logger = logging.getLogger(__name__)

# Starts one pass over the samples, whose randomness follows from the seed.
Reader = Callable[[int], Iterator[Sample]]

# Validation data with no length is counted, or kept if it can be read only once. It may be endless.
MOST_COUNTED, MOST_KEPT_BYTES = 1_000_000, 2**31
_HEAD = 128
_END = object()


def is_dataset(thing: object) -> bool:
    has_index = hasattr(thing, "__len__") and hasattr(thing, "__getitem__")
    return has_index or isinstance(thing, Iterable) or _is_function(thing)


def _is_function(thing: object) -> bool:
    return inspect.isfunction(thing) or inspect.isgeneratorfunction(thing)


def indexable(dataset: Any, seed: int = 0) -> Dataset:
    """Return `dataset`, or for an iterable, a view of it that takes indices."""
    backend = backend_of(dataset)
    own: Reader | None = None
    if backend and (bridge := bridge_of(backend)).is_pipeline(dataset):
        length = bridge.pipeline_length(dataset)
        if type(bridge).pipeline_samples is not Bridge.pipeline_samples:
            own = functools.partial(bridge.pipeline_samples, dataset)
    elif hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__"):
        return dataset  # type: ignore[no-any-return]
    # A DataLoader yields batches, and a set's order differs from process to process.
    elif is_dataset(dataset) and not (
        hasattr(dataset, "batch_sampler") or isinstance(dataset, AbstractSet)
    ):
        length = length_of(dataset)
    else:
        raise DataError(
            f"The dataset is a {type(dataset).__name__}, which gives no samples in an order.",
            "Pass an object with __len__ and __getitem__, such as a list, or an iterable of "
            "samples. Of a DataLoader, pass its dataset.",
        )
    read = own or functools.partial(_seeded_samples, dataset)
    if length is None or (own is None and isinstance(dataset, Iterator)):
        return Unsized(read, seed, is_read_once=isinstance(dataset, Iterator))
    return Stream(read, length, has_workers=own is not None)


def for_validation(dataset: Any) -> Dataset:
    """As `indexable`, but the result always has the true length."""
    found = indexable(dataset)
    return found.counted if isinstance(found, Unsized) else found


def examples_of(dataset: Dataset) -> Dataset:
    """Return `dataset`, or the first samples of one that may be endless."""
    return dataset.head(_HEAD) if isinstance(dataset, Unsized) else dataset


def _seeded_samples(source: Any, seed: int) -> Iterator[Sample]:
    # Chained, so that `__iter__` is called at the first sample, under its seed.
    samples = itertools.chain(source if isinstance(source, Iterable) else source())
    seeds = generator(seed, "pipeline")
    while True:
        with seeded_globals(int(seeds.integers(2**32))):
            sample = next(samples, _END)
        if sample is _END:
            return
        yield _copied(sample)


def _copied(sample: Sample) -> Sample:
    """A source may fill the same dict or array again for its next sample.

    `copy.deepcopy` would copy the whole tensor of which a PyTorch sample is one row.
    """
    if isinstance(sample, dict):
        sample = copy.copy(sample)
        sample.update({key: _copied(value) for key, value in sample.items()})
        return sample
    if isinstance(sample, tuple | list):
        return getattr(sample, "_make", type(sample))(map(_copied, sample))
    return sample.clone() if hasattr(sample, "clone") else copy.copy(sample)


def _seed_of_pass(seed: int, number: int) -> int:
    return int(generator(seed, "shuffle", number).integers(2**31))


@dataclass
class _Pass:
    """One reading of a `Stream`."""

    seed: int
    end: int
    """How many samples are taken of it."""
    samples: Iterator[Sample] | None = None
    position: int = 0


class Stream:
    """An iterable with a length. It shuffles by itself, and going back means reading it again."""

    def __init__(self, read: Reader, length: int, has_workers: bool = False) -> None:
        self._reader, self._length, self.has_workers = read, length, has_workers
        self._evaluation, self._training = _Pass(0, length), _Pass(0, length)
        self._is_counted = has_workers

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Sample:
        return self._read(self._evaluation, index)

    def augmented(self, index: int, stream: np.random.Generator) -> Sample:
        return self._read(self._training, index)

    def begin(self, seed: int, epoch: int, skipped: int, end: int) -> NDArray[Any]:
        """Start an epoch, of which `skipped` batches are done. Return the order of its indices.

        It takes `end` samples, since its last short batch is dropped.
        """
        if skipped:
            logger.info(
                "A pipeline resumes only at an epoch's start, so its first %d batches are read "
                "again and left out.",
                skipped,
            )
        self._training = _Pass(_seed_of_pass(seed, epoch), end)
        return np.arange(self._length)

    def _read(self, reading: _Pass, index: int) -> Sample:
        if not 0 <= index < self._length:
            raise IndexError(index)
        if reading.samples is None or index < reading.position:
            reading.samples, reading.position = self._reader(reading.seed), 0
        for sample in reading.samples:
            reading.position += 1
            if reading.position > index:
                if reading.position == reading.end and not self._is_counted:
                    self._check_length(reading.samples, reading.end)
                    reading.samples = None
                return sample
        raise DataError(
            f"The iterable ended after {reading.position} samples, but counts {self._length}.",
            "Have it yield the same number of samples in each pass.",
        )

    def _check_length(self, rest: Iterator[Sample], taken: int) -> None:
        """This is no error, since an endless source may have a `__len__` to set its epoch."""
        self._is_counted = True
        if next(itertools.islice(rest, self._length - taken, None), _END) is not _END:
            logger.warning(
                "The iterable yields more than the %d samples of its __len__. Each pass leaves "
                "the others out.",
                self._length,
            )


class Unsized:
    """An iterable with no length, which starts again when it ends, if it can.

    By index it gives only its first samples, for whatever needs examples, such as an export.
    """

    def __init__(self, read: Reader, seed: int, is_read_once: bool) -> None:
        self._reader, self._seed, self._is_read_once = read, seed, is_read_once
        # It may be read only once, so what is looked at before training is kept for the training.
        self._head: list[Sample] = []
        self._rest: Iterator[Sample] | None = self._passes()

    def __len__(self) -> int:
        return len(self.head(_HEAD))

    def __getitem__(self, index: int) -> Sample:
        return self.head(_HEAD)[index]

    def head(self, count: int) -> list[Sample]:
        if self._rest is not None:
            self._head += itertools.islice(self._rest, max(max(count, _HEAD) - len(self._head), 0))
        return self._head[:count]

    def samples(self) -> Iterator[Sample]:
        """Yield them from the start."""
        yield from self._head
        rest, self._rest = self._rest, None
        if rest is None and self._is_read_once:
            raise DataError("The generator has been read already.", "Pass its function instead.")
        yield from rest or itertools.islice(self._passes(), len(self._head), None)

    def batches(self, size: int, steps: range) -> Iterator[list[Sample]]:
        """Steps count from 0. The samples of earlier ones are read and left out."""
        self.head(size)
        samples = self.samples()
        for step in range(steps.stop):
            if len(batch := list(itertools.islice(samples, size))) < size:
                raise DataError(
                    f"The iterable ran out after {step * size + len(batch)} samples, in step "
                    f"{step + 1}.",
                    "A generator is read once. Have it go on, or pass its function or an object "
                    "with __iter__, which can start again.",
                )
            if step in steps:
                yield batch

    @functools.cached_property
    def counted(self) -> Dataset:
        """One pass, for validation."""
        logger.info("The validation data has no length, so it is read through once first.")
        kept, length, size = [], 0, 0
        for sample in self.samples() if self._is_read_once else self._reader(0):
            length += 1
            if self._is_read_once:
                kept.append(sample)
                size += _bytes_of(sample)
            if length > MOST_COUNTED or size > MOST_KEPT_BYTES:
                raise DataError(
                    f"The validation data has not ended after {length - 1:,} samples.",
                    "It must be finite. If it is, pass an object with __iter__ and __len__.",
                )
        return kept if self._is_read_once else Stream(self._reader, length)

    def _passes(self) -> Iterator[Sample]:
        for number in range(1) if self._is_read_once else itertools.count():
            samples = self._reader(_seed_of_pass(self._seed, number))
            if (first := next(samples, _END)) is _END:
                return
            yield first
            yield from samples


def _bytes_of(sample: Sample) -> int:
    if isinstance(sample, Mapping | tuple | list):
        return sum(map(_bytes_of, sample.values() if isinstance(sample, Mapping) else sample))
    return int(getattr(sample, "nbytes", 0)) or sys.getsizeof(sample)
