"""From sample indices to one batch. The same code runs in the main process and in workers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from unitrain.data.dataset import (
    Augmentable,
    Batch,
    Bucketed,
    Collate,
    Dataset,
    Mixable,
    Sample,
    SkippableError,
)
from unitrain.data.framework_datasets import repeatable
from unitrain.data.preallocation import (
    Allocate,
    PreallocatedSamples,
    WritesInPlace,
    allocate_locally,
)
from unitrain.errors import DataError
from unitrain.ops.spec import Array
from unitrain.utils.seeding import generator

_MAX_SUBSTITUTES = 100


@dataclass(frozen=True)
class Shard:
    """One process's share of each batch."""

    rank: int = 0
    world: int = 1
    micro_batches: int = 1
    """Each is shared out, so that it has the rows that it would have in one process."""

    def rows(self, batch_size: int) -> list[int]:
        each = batch_size // (self.world * self.micro_batches)
        return [row for row in range(batch_size) if row // each % self.world == self.rank]


@dataclass(frozen=True)
class Request:
    indices: list[int]
    """The samples of the whole batch. In training, `index + k * len(dataset)` is a sample's
    repeat k within the epoch, which gets an augmentation of its own."""
    epoch: int | None
    """None asks for an evaluation batch."""


@dataclass(frozen=True)
class LoadedBatch:
    batch: Batch
    count: int
    """How many rows are real. The rest is padding."""
    skipped: dict[str, str]


def nothing_readable(skipped: dict[str, str]) -> DataError:
    """The one error for data in which every file that was tried had to be skipped."""
    file, reason = next(iter(skipped.items()))
    return DataError(
        f"None of the {len(skipped)} files tried can be read. The first is {file}: {reason}.",
        "Check data.root, and run `unitrain check-data` to list every problem.",
    )


class BatchMaker:
    """Answers requests. An answer depends on nothing but its request and the seed."""

    def __init__(self, dataset: Dataset, rows: list[int], collate: Collate, seed: int) -> None:
        self._bucketed = isinstance(dataset, Bucketed)
        self._dataset = dataset = repeatable(dataset)
        self._rows = rows
        self._collate = collate
        self._seed = seed
        # Looked up once: checking a protocol takes longer than loading a small image.
        self._augmented = dataset.augmented if isinstance(dataset, Augmentable) else None
        self._mixed = dataset.mixed if isinstance(dataset, Mixable) else None
        # Mixing makes new images, so it would not use the array.
        self._augmented_shape = (
            dataset.augmented_shape
            if isinstance(dataset, WritesInPlace) and not self._mixed
            else None
        )

    def __call__(self, request: Request, allocate: Allocate = allocate_locally) -> LoadedBatch:
        if request.epoch is None:
            return self._evaluation_batch(request.indices)
        return self._training_batch(request.indices, request.epoch, allocate)

    def _evaluation_batch(self, indices: list[int]) -> LoadedBatch:
        samples, skipped = [], {}
        for index in (indices[row] for row in self._rows if row < len(indices)):
            try:
                samples.append(self._dataset[index])
            except SkippableError as error:
                skipped[error.file] = error.reason
        if not samples:
            return LoadedBatch({}, 0, skipped)
        padding = samples[-1:] * (len(self._rows) - len(samples))
        return LoadedBatch(self._collate(samples + padding), len(samples), skipped)

    def _training_batch(self, indices: list[int], epoch: int, allocate: Allocate) -> LoadedBatch:
        # Every rank must pad to the length that one process would: dropout masks depend on it.
        rows = range(len(indices)) if self._bucketed else self._rows
        # The batch is shuffled, so the next row is a random partner. It also means that
        # a slice of the batch can be mixed by loading one row more than the slice.
        partners = [(row + 1) % len(indices) for row in rows] if self._mixed else []
        needed = list(dict.fromkeys([*rows, *partners]))
        samples, skipped = self._training_samples([indices[row] for row in needed], epoch, allocate)
        if self._mixed:
            in_row = dict(zip(needed, samples, strict=True))
            samples = [
                self._mixed(
                    in_row[row], in_row[partner], generator(self._seed, "mix", epoch, indices[row])
                )
                for row, partner in zip(rows, partners, strict=True)
            ]
        batch = self._collate(samples)
        if self._bucketed:
            batch = {name: array[self._rows] for name, array in batch.items()}
        return LoadedBatch(batch, len(self._rows), skipped)

    def _training_samples(
        self, indices: list[int], epoch: int, allocate: Allocate
    ) -> tuple[list[Sample], dict[str, str]]:
        samples: list[Sample] = []
        outs: list[Any] = [None] * len(indices)
        if self._augmented_shape:
            samples = PreallocatedSamples(allocate((len(indices), *self._augmented_shape)))
            outs = samples.rows
        # Seeding takes half of the time here, where no photo empties the CPU's cache in between.
        loaders = [self._sample_loader(*pair, epoch) for pair in zip(indices, outs, strict=True)]
        skipped: dict[str, str] = {}
        for load, index, out in zip(loaders, indices, outs, strict=True):
            try:
                samples.append(load())
            except SkippableError as error:
                substitute, unreadable = self._substitute(index, out, epoch)
                skipped.update({error.file: error.reason, **unreadable})
                samples.append(substitute)
        return samples, skipped

    def _sample_loader(self, index: int, out: Array | None, epoch: int) -> Callable[[], Sample]:
        sample = index % len(self._dataset)
        if not self._augmented:
            return partial(self._dataset.__getitem__, sample)
        load = partial(self._augmented, sample, generator(self._seed, "augment", epoch, index))
        return load if out is None else partial(load, out=out)

    def _substitute(
        self, index: int, out: Array | None, epoch: int
    ) -> tuple[Sample, dict[str, str]]:
        """Draw another sample for a skipped one, because a training batch has to be full."""
        size = len(self._dataset)
        random = generator(self._seed, "stand-in", epoch, index)
        skipped: dict[str, str] = {}
        for other in random.choice(size, min(size, _MAX_SUBSTITUTES), replace=False).tolist():
            try:
                return self._sample_loader(other, out, epoch)(), skipped
            except SkippableError as error:
                skipped[error.file] = error.reason
        raise nothing_readable(skipped)
