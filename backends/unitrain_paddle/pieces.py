"""Running a large static program as several small ones.

The executor copies its table of all values for each op, so its set-up is quadratic in time and
memory. The cuts are made in the static program, since a gradient's ops exist only there.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import pir
from paddle.base.libpaddle.pir import get_used_external_value

from unitrain.graph import splitting
from unitrain.ops.interpreter import Handle
from unitrain.utils.allocator import release_freed_memory
from unitrain_paddle import onednn_cache
from unitrain_paddle.builder import placeholder
from unitrain_paddle.lowering import kernels
from unitrain_paddle.running import DirectRunner, static_mode

# Each piece gets a copy of those that it reads, so their results need not be passed on.
_REPEATED = ("pd_op.data", "pd_op.full", "pd_op.full_int_array", "builtin.combine")
_numbers = itertools.count()


class _Stage(NamedTuple):
    runner: DirectRunner
    placeholders: set[str]
    conditions: list[str]
    last_uses: list[str]


class PieceRunner:
    """`ends` has the id of the op that closes each run of ops, and the conditions of that run.

    A piece also starts at each op of `evictions`, and oneDNN's cache is then evicted before each.
    The values that pass from piece to piece wait in the scope until their last use.
    """

    def __init__(
        self,
        program: Any,
        fetches: Sequence[Handle],
        ends: Mapping[int, Sequence[Handle]],
        evictions: Collection[int],
        place: Any,
        scope: Any,
    ) -> None:
        self._scope, self._evicts = scope, bool(evictions)
        self._is_first_run = True
        self._names: dict[int, str] = {}
        self._stages: list[_Stage] = []
        # Backwards, so that it is known which results the later pieces need.
        pieces = list(_cut(program.global_block().ops, fetches, ends, evictions))
        for ops, conditions in reversed(pieces):
            piece, known = paddle.static.Program(), len(self._names)
            with static_mode(place), paddle.static.program_guard(piece, paddle.static.Program()):
                copies = self._copy(ops)
            results = [] if self._stages else [copies.look_up(value) for value in fetches]
            data = (op for op in piece.global_block().ops if op.name() == "pd_op.data")
            placeholders = {op.attrs()["name"] for op in data}
            guards = list(map(self._name, conditions))
            last_uses = list(self._names.values())[known:]
            runner = DirectRunner(piece, results, place, scope)
            self._stages.insert(0, _Stage(runner, placeholders, guards, last_uses))

    def __call__(self, feed: dict[str, Any]) -> Sequence[Handle]:
        for runner, placeholders, conditions, last_uses in self._stages:
            if all(np.array(self._tensor(name)) for name in conditions):
                if self._evicts:
                    onednn_cache.evict()
                results = runner({name: x for name, x in feed.items() if name in placeholders})
            for name in last_uses:
                self._tensor(name)._clear()
        if self._is_first_run:
            # Each piece has built its tables between the tensors. That leaves holes in the heap,
            # many of which no later run can use.
            release_freed_memory()
            self._is_first_run = False
        return results

    def __del__(self) -> None:
        self._scope.erase(list(self._names.values()))

    def _tensor(self, name: str) -> Any:
        return self._scope.var(name).get_tensor()

    def _name(self, value: Handle) -> str:
        return self._names.setdefault(value.hash(), f"unitrain_passed_{next(_numbers)}")

    def _copy(self, ops: Sequence[Any]) -> Any:
        """Copy the ops to the current program, and return the mapping of their values."""
        copies, present = pir.IrMapping(), set()

        def copy(op: Any) -> None:
            for value in _operands(op):
                if value.hash() in present:
                    continue
                if value.get_defining_op().name() in _REPEATED:
                    copy(value.get_defining_op())
                    continue
                passed = placeholder(self._name(value), value.shape, value.dtype)
                passed.persistable = True
                copies.add(value, passed)
                present.add(value.hash())
            op.clone(copies, pir.CloneOptions(True, True, True))
            present.update(result.hash() for result in op.results())

        for op in ops:
            copy(op)
        for op in ops:
            # The executor renames the variable, which such a result shares with another value.
            is_alias = op.name().endswith("_") or op.name().startswith("builtin.")
            for result in (result for result in op.results() if result.hash() in self._names):
                value = copies.look_up(result)
                value = kernels.share_data(value) if is_alias else value
                value.persistable = True
                kernels.set_persistable_value(value, self._names[result.hash()])
        return copies


def _operands(op: Any) -> list[Handle]:
    values = get_used_external_value(op) if op.num_regions() else op.operands_source()
    return [value for value in values if value.get_defining_op() is not None]


def _cut(
    ops: Sequence[Any],
    fetches: Sequence[Handle],
    ends: Mapping[int, Sequence[Handle]],
    evictions: Collection[int],
) -> Iterator[tuple[list[Any], Sequence[Handle]]]:
    """Yield the ops of each piece, and its conditions."""
    places = {op.id(): place for place, op in enumerate(ops)}
    pieces: list[list[Any]] = [[]]
    fetched, joined_until = {value.hash() for value in fetches}, 0
    for place, op in enumerate(ops):
        if op.id() in ends:
            yield from ((piece, ends[op.id()]) for piece in pieces if piece)
            pieces = [[]]
        elif op.name() not in _REPEATED:
            # A node takes two ops or more.
            is_due = len(pieces[-1]) >= 2 * splitting.PIECE_SIZE or op.id() in evictions
            if is_due and place > joined_until:
                pieces.append([])
            pieces[-1].append(op)
            for result in op.results():
                # The scope passes on plain tensors only: no lists, and none in oneDNN's layouts.
                if result.hash() in fetched:
                    joined_until = len(ops)
                elif op.name().startswith("onednn_op.") or not result.is_dense_tensor_type():
                    users = (places.get(user.id(), 0) for user in result.all_used_ops())
                    joined_until = max(joined_until, max(users, default=0))
    yield from ((piece, ()) for piece in pieces if piece)
