"""Copies to a card beside its computation, from pinned memory and on a stream of their own."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import torch

from unitrain.backend.transfers import Transfers
from unitrain.ops.interpreter import Handle
from unitrain.ops.spec import Array
from unitrain_torch.state import upload


class CardTransfers(Transfers):
    def __init__(self, device: Any) -> None:
        self._device, self._cards = device, torch.get_device_module(device)
        self._stream = self._cards.Stream(device)
        self._sent: deque[tuple[list[Handle], Any]] = deque()

    def send(self, arrays: Sequence[Array]) -> None:
        with self._cards.stream(self._stream):
            tensors = [upload(array, self._device) for array in arrays]
        self._sent.append((tensors, self._stream.record_event()))

    def receive(self) -> Sequence[Handle]:
        tensors, copied = self._sent.popleft()
        computing = self._cards.current_stream(self._device)
        computing.wait_event(copied)
        for tensor in tensors:
            # Otherwise the allocator could give its memory to a later copy while a step reads it.
            tensor.record_stream(computing)
        return tensors

    def close(self) -> None:
        self._sent.clear()
