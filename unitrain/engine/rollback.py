"""Undoing what a forward pass did to buffers, for a step whose update is skipped."""

import contextlib
from collections.abc import Iterator

import numpy as np

from unitrain import ops
from unitrain.ops.interpreter import current
from unitrain.ops.tensors import Tensor
from unitrain.ops.tracking import Tracked
from unitrain.ops.variables import Buffer, Variable


class Rollback(Tracked):
    """With accumulation, the old values wait in buffers from the first micro-batch on."""

    def __init__(self) -> None:
        self.moved: dict[int, Variable] = {}
        """The buffers that the model changes, by id."""
        self.statistics: dict[int, Variable] = {}
        """Those among them that are BatchNorm's."""
        self._saved: dict[int, Buffer] = {}
        self._is_first_micro_batch = Buffer(np.array(True))

    @contextlib.contextmanager
    def watching(self) -> Iterator[dict[int, Tensor]]:
        """Yield the value that each buffer has before its first change, by id."""
        old: dict[int, Tensor] = {}

        def remember(variable: Variable, op: str) -> None:
            if id(variable) not in old:
                old[id(variable)] = ops.copy(variable)
                self.moved[id(variable)] = variable
            if op == "batch_norm_train":
                self.statistics[id(variable)] = variable

        interpreter = current()
        interpreter.before_write = remember
        try:
            yield old
        finally:
            interpreter.before_write = None

    def save_once(self, old: dict[int, Tensor]) -> None:
        def save() -> None:
            for key, value in old.items():
                if key not in self._saved:
                    self._saved[key] = Buffer(np.zeros(value.shape, value.dtype))
                self._saved[key].assign(value)
            self._is_first_micro_batch.assign(False)

        if old:
            ops.when(self._is_first_micro_batch, save)

    def take_saved(self) -> dict[int, Tensor]:
        if self._saved:
            self._is_first_micro_batch.assign(True)
        return dict(self._saved)

    def restore_unless(self, updated: Tensor, old: dict[int, Tensor]) -> None:
        def restore() -> None:
            for key, value in old.items():
                self.moved[key].assign(value)

        if old:
            ops.when(~updated, restore)
