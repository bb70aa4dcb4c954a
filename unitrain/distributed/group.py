"""What the processes of a training tell each other outside its steps.

All of it travels as float32 sums, the one collective that every library has on every device.
"""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unitrain.backend import Backend
from unitrain.distributed.buckets import BUCKET_SIZE
from unitrain.distributed.placement import Placement
from unitrain.errors import ConfigError
from unitrain.ops.spec import Array
from unitrain.utils.tensor_files import TensorLike, decode_tensors, encode_tensors


@dataclass(frozen=True)
class Group:
    """Every rank must call the same methods in the same order. By default, one process alone."""

    rank: int = 0
    world: int = 1
    sum: Callable[[Array], Array] = np.copy

    @staticmethod
    @functools.cache
    def join(backend: Backend) -> Group:
        """Meet the other processes that this one's launcher has started, if there are any."""
        placement = Placement.from_environment()
        if placement.world == 1 and not placement.scheduler:
            return Group()
        if placement.backend != backend.name:
            raise ConfigError(
                f"This process was started as one of {placement.world} for {placement.backend}, "
                f"but the backend is {backend.name}.",
                f"Set backend={placement.backend}, or leave the launch to devices=.",
            )
        total = backend.join()
        if placement.scheduler:
            sys.exit()
        return Group(placement.rank, placement.world, total)

    def broadcast(self, value: Any) -> Any:
        """Return rank 0's `value`, which is plain data, as JSON gives it back."""
        return json.loads(self._exchange(b"" if self.rank else json.dumps(value).encode())[0])

    def gather(self, value: Any) -> list[Any]:
        """Return each rank's `value`."""
        return [json.loads(message) for message in self._exchange(json.dumps(value).encode())]

    def broadcast_arrays(self, arrays: Mapping[str, TensorLike]) -> dict[str, Array]:
        return decode_tensors(self._exchange(b"" if self.rank else encode_tensors(arrays))[0])

    def gather_arrays(self, arrays: Mapping[str, Array]) -> list[dict[str, Array]]:
        return [decode_tensors(message) for message in self._exchange(encode_tensors(arrays))]

    def _exchange(self, message: bytes) -> list[bytes]:
        if self.world == 1:
            return [message]
        sizes = np.zeros(self.world, "<u8")
        sizes[self.rank] = len(message)
        ends = np.cumsum(self._merged(sizes)).tolist()
        starts = [0, *ends[:-1]]
        content = np.zeros(ends[-1] + ends[-1] % 2, np.uint8)
        content[starts[self.rank] : ends[self.rank]] = np.frombuffer(message, np.uint8)
        content = self._merged(content)
        return [content[start:end].tobytes() for start, end in zip(starts, ends, strict=True)]

    def _merged(self, array: Array) -> Array:
        """Fill in the bytes that are zero here. float32 adds numbers of 16 bits exactly."""
        words = array.view("<u2")
        for start in range(0, len(words), BUCKET_SIZE):
            part = words[start : start + BUCKET_SIZE]
            part[:] = self.sum(part.astype(np.float32))
        return array
