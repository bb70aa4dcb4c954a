"""Padding to a few lengths. Each length costs a compilation, and padding costs every step."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unitrain.data.dataset import Batch, Sample
from unitrain.errors import DataError

IGNORED = -100
"""The label of a token that the loss does not count, as in transformers."""

_MOST_BUCKETS = 4
# What one more bucket must save in a pass over the data: a share of the padded tokens, and about
# as many as a CPU trains on while it compiles.
_LEAST_SHARE, _LEAST_TOKENS = 0.08, 8192


class BucketedSample(dict[str, Any]):
    """A sample that knows the length which its dataset has chosen for it."""

    bucket: int
    classes: tuple[str, ...]
    """The names that its label counts in."""


def choose_buckets(lengths: NDArray[np.int64], max_length: int) -> NDArray[np.int64]:
    """Return the length that each sample is padded to."""
    top = min(max_length, -(-int(lengths.max(initial=1)) // 8) * 8)
    steps = np.array([*_steps_below(top), top], np.int64)
    rounded = steps[np.searchsorted(steps, lengths)]
    if not len(rounded):
        return rounded
    sizes, counts = np.unique(rounded, return_counts=True)

    def padded(buckets: Sequence[int], values: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.array(buckets, np.int64)[np.searchsorted(buckets, values)]

    def cost(buckets: Sequence[int]) -> int:
        return int(padded(buckets, sizes) @ counts)

    *shorter, longest = sizes.tolist()
    best = [longest]
    for count in range(1, min(_MOST_BUCKETS, len(sizes))):
        more = min(([*each, longest] for each in itertools.combinations(shorter, count)), key=cost)
        if cost(best) - cost(more) < max(_LEAST_TOKENS, _LEAST_SHARE * cost(best)):
            break
        best = more
    return padded(best, rounded)


def collate_tokens(samples: Sequence[Sample], pad_id: int, max_length: int) -> Batch:
    """Pad on the right to a length bucket, and add `attention_mask`.

    Samples of `load_text_data` bring their bucket. Others get a power of two, up to `max_length`.
    """
    lengths = np.array([len(sample["input_ids"]) for sample in samples])
    if lengths.max() > max_length:
        raise DataError(
            f"A sample has {lengths.max()} tokens, and the most is {max_length}.",
            "Truncate it, or raise data.max_length.",
        )
    length = max(
        sample.bucket
        if isinstance(sample, BucketedSample)
        else min(max_length, max(16, 1 << (own - 1).bit_length()))
        for sample, own in zip(samples, lengths.tolist(), strict=True)
    )
    is_real = np.arange(length) < lengths[:, None]
    # At position 0, each token of padding begins a sequence of its own, and joins no sample.
    fills = {"input_ids": pad_id, "labels": IGNORED, "token_type_ids": 0, "position_ids": 0}
    batch: Batch = {}
    for name in samples[0]:
        values = [sample[name] for sample in samples]
        if name in fills or name == "attention_mask":
            batch[name] = np.full(is_real.shape, fills.get(name, 0), np.int32)
            batch[name][is_real] = np.concatenate(values)
        else:
            batch[name] = np.stack(values)
    batch.setdefault("attention_mask", is_real.astype(np.int32))
    return batch


def _steps_below(limit: int) -> list[int]:
    """16, 24, 32, 48, 64, 96 and so on."""
    return [size for power in range(3, 24) for size in (2 << power, 3 << power) if size < limit]
