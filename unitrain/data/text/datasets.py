"""Tokenised samples as datasets."""

import bisect
import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unitrain.data.dataset import Sample
from unitrain.data.text.buckets import BucketedSample, choose_buckets


class TokenDataset(Sequence[Sample]):
    """Samples of token ids, each with a length bucket and a place in a file."""

    full_lengths: NDArray[np.int64]
    """Each sample's number of tokens, before truncation and packing."""
    classes: tuple[str, ...] = ()
    _buckets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self._buckets)

    def __getitem__(self, index: Any) -> Sample:
        index = range(len(self))[index]
        sample = BucketedSample(self._sample(index))
        sample.bucket, sample.classes = int(self._buckets[index]), self.classes
        return sample

    def padded_lengths(self) -> NDArray[np.int64]:
        """Return each sample's length bucket: the length that it is padded to."""
        return self._buckets

    @abstractmethod
    def name_of(self, index: int) -> str:
        """Return the sample's file and line."""

    @abstractmethod
    def digest(self) -> bytes:
        """A hash of the samples, which stays the same when their files are moved."""

    @abstractmethod
    def _sample(self, index: int) -> Sample: ...


class SampleDataset(TokenDataset):
    """Texts or conversations in memory, in one array for each key, which workers share."""

    def __init__(
        self, encoded: Sequence[tuple[Sample, int]], names: Sequence[str], max_length: int
    ) -> None:
        samples = [sample for sample, _ in encoded]
        self.full_lengths = np.array([length for _, length in encoded], np.int64)
        self.lengths = np.array([len(sample["input_ids"]) for sample in samples], np.int64)
        self._starts = np.concatenate([[0], self.lengths.cumsum()])
        self._buckets = choose_buckets(self.lengths, max_length)
        self._names = list(names)
        self._tokens = {
            key: np.concatenate([sample[key] for sample in samples])
            for key in (samples[0] if samples else ())
            if key != "label"
        }
        self.labels = np.array([each["label"] for each in samples if "label" in each], np.int32)
        """Each sample's class. Empty for conversations."""

    def name_of(self, index: int) -> str:
        return self._names[index]

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for array in (self.lengths, self.labels, *self._tokens.values()):
            digest.update(np.asarray(array).data)
        return digest.digest()

    def _sample(self, index: int) -> Sample:
        span = slice(*self._starts[index : index + 2])
        sample: dict[str, Any] = {key: tokens[span].copy() for key, tokens in self._tokens.items()}
        return {**sample, "label": self.labels[index]} if len(self.labels) else sample


class PackedDataset(TokenDataset):
    """Rows of several whole samples. `position_ids` restart at 0 where a sample begins."""

    def __init__(self, samples: SampleDataset, max_length: int) -> None:
        self.samples, self.full_lengths = samples, samples.full_lengths
        self._rows = _best_fit(samples.lengths, max_length)
        self._buckets = np.full(len(self._rows), max_length, np.int64)

    def name_of(self, index: int) -> str:
        first, *others = self._rows[index]
        return self.samples.name_of(first) + (f", and {len(others)} more" if others else "")

    def digest(self) -> bytes:
        return self.samples.digest() + b"packed"

    def _sample(self, index: int) -> Sample:
        members = [self.samples[member] for member in self._rows[index]]
        for member in members:
            member["position_ids"] = np.arange(len(member["input_ids"]), dtype=np.int32)
        return {key: np.concatenate([member[key] for member in members]) for key in members[0]}


def _best_fit(lengths: NDArray[np.int64], capacity: int) -> list[list[int]]:
    """From the longest down, put each sample in the fullest row that has room for it."""
    rows: list[list[int]] = []
    rooms: list[tuple[int, int]] = []  # Sorted pairs of free tokens and row.
    shortest = int(lengths.min(initial=capacity))
    for index in np.argsort(-lengths, kind="stable").tolist():
        length = int(lengths[index])
        place = bisect.bisect_left(rooms, (length, 0))
        room, row = rooms.pop(place) if place < len(rooms) else (capacity, len(rows))
        if row == len(rows):
            rows.append([])
        rows[row].append(index)
        if room - length >= shortest:
            bisect.insort(rooms, (room - length, row))
    return sorted(map(sorted, rows))
