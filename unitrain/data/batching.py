"""From sample indices to one batch. The same code runs in the main process and in workers."""

from dataclasses import dataclass

from unitrain.data.dataset import (
    Augmentable,
    Batch,
    Collate,
    Dataset,
    Mixable,
    Sample,
    SkippableError,
)
from unitrain.errors import DataError
from unitrain.seeding import generator

_MAX_STAND_INS = 100


@dataclass(frozen=True)
class Request:
    indices: list[int]
    epoch: int | None
    """None asks for an evaluation batch."""


@dataclass(frozen=True)
class Loaded:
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

    def __init__(self, dataset: Dataset, batch_size: int, collate: Collate, seed: int) -> None:
        self._dataset = dataset
        self._batch_size = batch_size
        self._collate = collate
        self._seed = seed
        # Looked up once: checking a protocol takes longer than loading a small image.
        self._augmented = dataset.augmented if isinstance(dataset, Augmentable) else None
        self._mixed = dataset.mixed if isinstance(dataset, Mixable) else None

    def __call__(self, request: Request) -> Loaded:
        if request.epoch is None:
            return self._evaluation_batch(request.indices)
        return self._training_batch(request.indices, request.epoch)

    def _evaluation_batch(self, indices: list[int]) -> Loaded:
        samples, skipped = [], {}
        for index in indices:
            try:
                samples.append(self._dataset[index])
            except SkippableError as error:
                skipped[error.file] = error.reason
        if not samples:
            return Loaded({}, 0, skipped)
        padding = samples[-1:] * (self._batch_size - len(samples))
        return Loaded(self._collate(samples + padding), len(samples), skipped)

    def _training_batch(self, indices: list[int], epoch: int) -> Loaded:
        skipped: dict[str, str] = {}
        samples = []
        for index in indices:
            try:
                samples.append(self._training_sample(index, epoch))
            except SkippableError as error:
                stand_in, unreadable = self._stand_in(index, epoch)
                samples.append(stand_in)
                skipped |= {error.file: error.reason, **unreadable}
        if self._mixed:
            # The batch is shuffled, so the next row is a random partner. It also means that
            # a slice of the batch can be mixed by loading one row more than the slice.
            partners = samples[1:] + samples[:1]
            samples = [
                self._mixed(sample, partner, generator(self._seed, "mix", epoch, index))
                for index, sample, partner in zip(indices, samples, partners, strict=True)
            ]
        return Loaded(self._collate(samples), len(samples), skipped)

    def _training_sample(self, index: int, epoch: int) -> Sample:
        if self._augmented:
            return self._augmented(index, generator(self._seed, "augment", epoch, index))
        return self._dataset[index]

    def _stand_in(self, index: int, epoch: int) -> tuple[Sample, dict[str, str]]:
        """Draw another sample for a skipped one, because a training batch has to be full."""
        size = len(self._dataset)
        random = generator(self._seed, "stand-in", epoch, index)
        skipped: dict[str, str] = {}
        for other in random.choice(size, min(size, _MAX_STAND_INS), replace=False).tolist():
            try:
                return self._training_sample(other, epoch), skipped
            except SkippableError as error:
                skipped[error.file] = error.reason
        raise nothing_readable(skipped)
