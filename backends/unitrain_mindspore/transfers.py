"""Copies to an Ascend card beside its computation, on a stream of their own."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import mindspore as ms

from unitrain.backend.transfers import Transfers
from unitrain.ops.interpreter import Handle
from unitrain.ops.spec import Array
from unitrain_mindspore.state import upload

# Each with its source, which must last as long as the copying does.
_Copies = list[tuple[Handle, Handle]]


class CardTransfers(Transfers):
    def __init__(self) -> None:
        self._stream = ms.runtime.Stream()
        self._sent: deque[tuple[_Copies, Any]] = deque()
        self._delivered: _Copies = []
        self._in_use: deque[tuple[_Copies, Any]] = deque()

    def send(self, arrays: Sequence[Array]) -> None:
        pinned = [upload(array).pin_memory() for array in arrays]
        with ms.runtime.StreamCtx(self._stream):
            copies = [(x, x.to("Ascend", non_blocking=True)) for x in pinned]
        self._sent.append((copies, self._stream.record_event()))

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
        return [copy for _, copy in self._delivered]

    def close(self) -> None:
        ms.runtime.synchronize()
