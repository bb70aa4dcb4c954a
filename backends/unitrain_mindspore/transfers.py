"""Copies to a card beside its computation, on a stream of their own."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import mindspore as ms

from unitrain.backend.transfers import Transfers
from unitrain.ops.interpreter import Handle
from unitrain.ops.spec import Array
from unitrain_mindspore.state import upload


class CardTransfers(Transfers):
    def __init__(self, target: str) -> None:
        self._target = target
        self._stream = ms.runtime.Stream()
        self._sent: deque[tuple[list[Handle], Any]] = deque()
        self._delivered: list[Handle] = []
        self._in_use: deque[tuple[list[Handle], Any]] = deque()

    def send(self, arrays: Sequence[Array]) -> None:
        with ms.runtime.StreamCtx(self._stream):
            tensors = [upload(array).to(self._target, non_blocking=True) for array in arrays]
        self._sent.append((tensors, self._stream.record_event()))

    def receive(self) -> Sequence[Handle]:
        computing = ms.runtime.current_stream()
        # Memory that is freed goes back to the copying stream, so a batch is kept until the step
        # that reads it has ended. That also holds the host to two steps ahead of the card.
        self._in_use.append((self._delivered, computing.record_event()))
        if len(self._in_use) > 1:
            self._in_use[0][1].synchronize()
            self._in_use.popleft()
        self._delivered, copied = self._sent.popleft()
        computing.wait_event(copied)
        return self._delivered

    def close(self) -> None:
        ms.runtime.synchronize()
