"""The order of samples, and batches in that order."""

import logging
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from unitrain.data.batching import BatchMaker, LoadedBatch, Request, Shard, nothing_readable
from unitrain.data.dataset import Batch, Bucketed, Collate, Dataset
from unitrain.data.iterables import Stream, Unsized, indexable
from unitrain.data.sampling import Weights, weighted_draws
from unitrain.data.workers import WorkerPool
from unitrain.errors import ConfigError, DataError
from unitrain.utils.seeding import generator

logger = logging.getLogger(__name__)

# More than any consumer reads ahead.
_KEPT_CHECKSUMS = 1024


class Loader:
    """Batches that depend on the seed and the step number, and not on the number of workers.

    With a `shard`, they hold only that share of the `batch_size` rows.
    With `weights`, an epoch draws each sample in proportion to its weight.
    Workers start with the first batch and stay until `close()`.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        collate: Collate,
        seed: int = 0,
        workers: int = 0,
        shard: Shard | None = None,
        weights: Weights | None = None,
    ) -> None:
        if batch_size < 1:
            raise ConfigError(f"The batch size is {batch_size}.", "Set it to 1 or more.")
        if workers < 0:
            raise ConfigError(f"The number of workers is {workers}.", "Set it to 0 or more.")
        self.dataset = dataset = indexable(dataset, seed)
        self.batch_size = batch_size
        self.skipped: dict[str, str] = {}
        """The reason for each file that has been left out so far."""
        self.checksums: dict[int, int] = {}
        """Of the latest batches of data with no length, by their step from 1."""
        self._seed, self._weights, self._collate = seed, weights, collate
        is_iterable = isinstance(dataset, Stream | Unsized)
        if is_iterable and weights is not None:
            raise ConfigError("An iterable cannot be drawn from by weights.", "Give it an index.")
        self._workers = 0 if is_iterable else workers
        self._shard = shard or Shard()
        rows = self._shard.rows(batch_size)
        self._make_batch = BatchMaker(dataset, rows, collate, seed)
        self._pool: WorkerPool[Request, LoadedBatch] | None = None

    @property
    def steps_per_epoch(self) -> int:
        """The number of full batches. Data too small to fill one is refused."""
        if isinstance(self.dataset, Unsized):
            raise DataError(
                "The training data is an iterable with no length, so it has no epochs.",
                "Set train.steps, or give it a __len__ that counts the samples of an epoch.",
            )
        if len(self.dataset) < self.batch_size:
            raise DataError(
                f"An epoch would have no steps: there are {len(self.dataset)} training samples, "
                f"and the batch size is {self.batch_size}.",
                "Lower data.batch_size, or use more training data.",
            )
        return len(self.dataset) // self.batch_size

    def train_batches(
        self, first_step: int, last_step: int, checksum: int | None = None
    ) -> Iterator[Batch]:
        """Yield the batches of `range(first_step, last_step)`, counting steps across epochs.

        Data with no length is read from its start, and must give the batch before `first_step`
        the `checksum` that it had.
        """
        if isinstance(self.dataset, Unsized):
            yield from self._unsized_batches(self.dataset, first_step, last_step, checksum)
            return
        for loaded in self._load(self._training_requests(range(first_step, last_step))):
            yield loaded.batch

    def eval_batches(self) -> Iterator[tuple[Batch, int]]:
        """Yield every sample once, in order, as padded batches with their count of real rows.

        A `Bucketed` dataset is read bucket by bucket.
        """
        if isinstance(self.dataset, Unsized):
            counted, size = self.dataset.counted, self.batch_size
            yield from Loader(
                counted, size, collate=self._collate, shard=self._shard
            ).eval_batches()
            return
        indices = self._by_bucket(np.arange(len(self.dataset)))
        requests = (
            Request(indices[start : start + self.batch_size].tolist(), epoch=None)
            for start in range(0, len(indices), self.batch_size)
        )
        total = 0
        for loaded in self._load(requests):
            total += loaded.count
            if loaded.count:
                yield loaded.batch, loaded.count
        # Another shard may have the only samples.
        if len(indices) and not total and self._shard.world == 1:
            raise nothing_readable(self.skipped)

    def close(self) -> None:
        """End the workers."""
        if self._pool:
            self._pool.close()
            self._pool = None

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _unsized_batches(
        self, dataset: Unsized, done: int, last: int, expected: int | None
    ) -> Iterator[Batch]:
        if done:
            logger.info(
                f"An iterable with no length resumes from its start, so {done * self.batch_size:,} "
                "samples are read again and left out."
            )
        rows, steps = self._shard.rows(self.batch_size), range(max(done - 1, 0), last)
        for step, samples in enumerate(dataset.batches(self.batch_size, steps), steps.start + 1):
            # Collated whole, so that the checksum is the same on any number of processes.
            batch, checksum = self._collate(samples), 0
            for array in batch.values():
                checksum = zlib.crc32(array.tobytes(), checksum)
            if step > done:
                self.checksums[step] = checksum
                self.checksums.pop(step - _KEPT_CHECKSUMS, None)
                yield {name: array[rows] for name, array in batch.items()}
            elif expected not in (None, checksum):
                raise DataError(
                    f"The iterable gives step {done} other samples than it did before.",
                    "A resume needs the same samples in the same order, so seed its randomness. "
                    "To go on with other data, start a new run from this one's weights.",
                )

    def _training_requests(self, steps: range) -> Iterator[Request]:
        steps_per_epoch = self.steps_per_epoch
        for step in steps:
            epoch, position = divmod(step, steps_per_epoch)
            if position == 0 or step == steps.start:
                order = self._training_order(epoch)
                if isinstance(self.dataset, Stream):
                    order = self.dataset.begin(
                        self._seed, epoch, position, steps_per_epoch * self.batch_size
                    )
            start = position * self.batch_size
            yield Request(order[start : start + self.batch_size].tolist(), epoch)

    def _training_order(self, epoch: int) -> NDArray[np.int64]:
        random, weights = generator(self._seed, "shuffle", epoch), self._weights
        size = len(self.dataset)
        order = random.permutation(size) if weights is None else weighted_draws(weights, random)
        if not isinstance(self.dataset, Bucketed):
            return order
        # The short batch is dropped before the sort, so that it is a random one in each epoch.
        kept = order[: self.steps_per_epoch * self.batch_size]
        batches = self._by_bucket(kept).reshape(-1, self.batch_size)
        return generator(self._seed, "shuffle batches", epoch).permutation(batches).ravel()

    def _by_bucket(self, order: NDArray[np.int64]) -> NDArray[np.int64]:
        if not isinstance(self.dataset, Bucketed):
            return order
        lengths = self.dataset.padded_lengths()[order % len(self.dataset)]
        return order[np.argsort(lengths, kind="stable")]

    def _load(self, requests: Iterable[Request]) -> Iterator[LoadedBatch]:
        if self._workers and not self._pool:
            self._pool = WorkerPool(self._make_batch, self._workers)
        for loaded in self._pool.map(requests) if self._pool else map(self._make_batch, requests):
            for file, reason in loaded.skipped.items():
                if file not in self.skipped:
                    logger.warning("Skipped %s: %s.", file, reason)
                    self.skipped[file] = reason
            yield loaded
