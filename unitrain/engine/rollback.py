"""The buffers that a forward pass moves: the same on all ranks, and put back by a skipped step."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unitrain import ops
from unitrain.ops import flat
from unitrain.ops.interpreter import current
from unitrain.ops.tensors import Tensor
from unitrain.ops.tracking import Tracked
from unitrain.ops.variables import Buffer, Variable


class Move(NamedTuple):
    """Some buffers of one element type, with their values joined."""

    buffers: list[Variable]
    before: Tensor
    after: Tensor
    are_statistics: bool

    def averaged(self, world: int) -> "Move":
        if world == 1 or self.after.dtype != "float32":
            return self
        return self._replace(after=ops.all_reduce(self.after) / world)

    def keep_if(self, condition: Tensor) -> None:
        flat.assign_each(self.buffers, ops.where(condition, self.after, self.before))

    def undo(self) -> None:
        flat.assign_each(self.buffers, self.before)


class Rollback(Tracked):
    """With gradient accumulation, the old values wait in buffers from the first micro-batch."""

    def __init__(self) -> None:
        # By id: the buffers that the model changes, and those among them that are BatchNorm's.
        self._moved: dict[int, Variable] = {}
        self._statistics: dict[int, Variable] = {}
        self._saved: dict[tuple[int, ...], Buffer] = {}
        self._is_first_micro_batch = Buffer(np.array(True))

    @contextlib.contextmanager
    def watching(self, expected: Sequence[Variable]) -> Iterator[dict[int, Tensor]]:
        """Yield the value that each buffer has before its first change, by id.

        The `expected` ones are copied together, and any other when it is about to change.
        """
        copies = flat.split_like(flat.join(expected), expected) if len(expected) > 1 else []
        old = dict(zip(map(id, expected), copies, strict=False))

        def remember(variable: Variable, op: str) -> None:
            if id(variable) not in old:
                old[id(variable)] = ops.copy(variable)
            self._moved[id(variable)] = variable
            if op == "batch_norm_train":
                self._statistics[id(variable)] = variable

        interpreter = current()
        interpreter.before_write = remember
        try:
            yield old
        finally:
            interpreter.before_write = None

    def moves(
        self, old: Mapping[int, Tensor], deferred: Sequence[tuple[Variable, Tensor]] = ()
    ) -> list[Move]:
        """`deferred` has the values that are still to be assigned."""
        new = {id(buffer): value for buffer, value in deferred}
        return [
            self._move(keys, self._joined(keys, old), self._joined(keys, new))
            for keys in self._groups()
        ]

    def save_once(self, old: Mapping[int, Tensor]) -> None:
        for keys in self._groups():
            value = self._joined(keys, old)
            if keys not in self._saved:
                self._saved[keys] = Buffer(np.zeros(value.shape, value.dtype))
            saved = self._saved[keys]
            saved.assign(ops.where(self._is_first_micro_batch, value, saved))
        if self._moved:
            self._is_first_micro_batch.assign(False)

    def moves_since_saved(self) -> list[Move]:
        if self._moved:
            self._is_first_micro_batch.assign(True)
        return [self._move(k, self._saved[k], self._joined(k, {})) for k in self._groups()]

    def _groups(self) -> list[tuple[int, ...]]:
        others = {key: x for key, x in self._moved.items() if key not in self._statistics}
        # An imported model has an int64 counter in each BatchNorm.
        floats, counters = (
            tuple(key for key, x in others.items() if x.dtype == dtype)
            for dtype in ("float32", "int64")
        )
        singles = [(key,) for key in others if key not in floats + counters]
        return [keys for keys in (tuple(self._statistics), floats, counters, *singles) if keys]

    def _joined(self, keys: tuple[int, ...], values: Mapping[int, Tensor]) -> Tensor:
        return flat.join(values.get(key, self._moved[key]) for key in keys)

    def _move(self, keys: tuple[int, ...], before: Tensor, after: Tensor) -> Move:
        return Move([self._moved[key] for key in keys], before, after, keys[0] in self._statistics)
