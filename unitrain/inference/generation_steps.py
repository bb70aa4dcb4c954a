"""Running a decoder one token at a time, on a few shapes, so that little is compiled."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from unitrain.backend import Backend
from unitrain.graph.function import Mode, compile
from unitrain.models.text.calling import causal_logits
from unitrain.nn import Module
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor

_SHORTEST = 64


class Steps(ABC):
    """Both methods return each row's (batch, vocabulary) logits for the token after its last."""

    @abstractmethod
    def start(self, prompts: Sequence[Sequence[int]], length: int) -> Array:
        """Begin a batch whose rows will have at most `length` tokens."""

    @abstractmethod
    def advance(self, tokens: Array, is_active: Array) -> Array:
        """Add a token to each active row. The logits of the others mean nothing."""


def padded_length(length: int) -> int:
    return max(_SHORTEST, 1 << (length - 1).bit_length())


class UncachedSteps(Steps):
    """Runs all tokens again for each new one, padded on the right to a power of two."""

    def __init__(
        self, model: Module, backend: Backend | str, mode: Mode, limit: int | None
    ) -> None:
        self._model, self._limit = model, limit
        self._call = compile(self._forward, backend, mode)
        self._ids = np.zeros((0, 0), np.int32)
        self._last = np.zeros(0, np.int32)

    def start(self, prompts: Sequence[Sequence[int]], length: int) -> Array:
        padded = padded_length(length)
        self._ids = np.zeros((len(prompts), min(padded, self._limit or padded)), np.int32)
        for row, prompt in enumerate(prompts):
            self._ids[row, : len(prompt)] = prompt
        self._last = np.array([len(prompt) - 1 for prompt in prompts], np.int32)
        return self._run()

    def advance(self, tokens: Array, is_active: Array) -> Array:
        self._last = self._last + is_active
        self._ids[is_active, self._last[is_active]] = tokens[is_active]
        return self._run()

    def _run(self) -> Array:
        ids = self._ids[:, : padded_length(int(self._last.max()) + 1)]
        logits: Tensor = self._call(np.ascontiguousarray(ids), self._last)
        return logits.numpy()

    def _forward(self, ids: Tensor, last: Tensor) -> Tensor:
        return causal_logits(self._model, ids)[np.arange(len(ids)), last]
