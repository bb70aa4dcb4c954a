"""Summing many tensors over all processes in few messages."""

import itertools
from collections.abc import Iterator, Sequence

from unitrain import ops
from unitrain.ops.tensors import Tensor

# 25 MiB: large enough to fill the links, and small enough to start before the backward pass ends.
BUCKET_SIZE = 25 * 2**20 // 4


def all_reduce_many(tensors: Sequence[Tensor]) -> list[Tensor]:
    sums: list[Tensor] = []
    # The last layers' gradients are ready first.
    for bucket in _buckets(tensors[::-1]):
        flat = ops.all_reduce(ops.concat([x.reshape(-1) for x in bucket]))
        ends = itertools.accumulate(x.size for x in bucket)
        sums += (flat[e - x.size : e].reshape(x.shape) for x, e in zip(bucket, ends, strict=True))
    return sums[::-1]


def _buckets(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    bucket: list[Tensor] = []
    size = 0
    for x in tensors:
        if bucket and size + x.size > BUCKET_SIZE:
            yield bucket
            bucket, size = [], 0
        bucket.append(x)
        size += x.size
    if bucket:
        yield bucket
