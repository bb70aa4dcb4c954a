"""Finding the axes of a model's inputs whose sizes vary from batch to batch."""

import itertools
from collections.abc import Mapping

from unitrain.errors import require
from unitrain.ops.free_sizes import BATCH, Length
from unitrain.ops.spec import Array

_Axis = tuple[str, int]


class LengthFinder:
    """Axes that have had the same size in every batch share one length."""

    def __init__(
        self, first: Mapping[str, Array], declared: Mapping[str, Mapping[int, str]]
    ) -> None:
        """`declared` names the axes of each input that are free, whatever the batches show."""
        self._ranks = {name: array.ndim for name, array in first.items()}
        self._shapes = {tuple(array.shape for array in first.values()): None}
        self._names: dict[_Axis, str] = {}
        self._earlier: dict[_Axis, list[int]] = {}
        for key, axes in declared.items():
            require(key in first, "An input with free axes", key, f"one of {', '.join(first)}")
            for axis, name in axes.items():
                rank = self._ranks[key]
                require(0 < axis < rank, f"A free axis of {key}", axis, f"from 1 to {rank - 1}")
                is_name = name.isidentifier() and name != BATCH
                require(is_name, "The name of a free axis", name, f"a word other than {BATCH}")
                self._names[key, axis] = name

    def note(self, batch: Mapping[str, Array]) -> None:
        self._shapes[tuple(batch[name].shape for name in self._ranks)] = None

    def resume(self, lengths: Mapping[str, Length]) -> None:
        """Take over what an earlier process has found."""
        for name, length in lengths.items():
            self._names |= dict.fromkeys(length.axes, name)
            self._earlier |= dict.fromkeys(length.axes, length.seen)

    def lengths(self) -> dict[str, Length]:
        ranks = list(self._ranks.values())
        batches = [shapes for shapes in self._shapes if list(map(len, shapes)) == ranks]
        groups: dict[tuple[str, tuple[int, ...]], list[_Axis]] = {}
        for position, (key, rank) in enumerate(self._ranks.items()):
            for axis in range(1, rank):
                sizes = tuple(shapes[position][axis] for shapes in batches)
                if (name := self._names.get((key, axis), "")) or len(set(sizes)) > 1:
                    groups.setdefault((name, sizes), []).append((key, axis))
        numbered = (f"L{number}" for number in itertools.count(2))
        spare = (n for n in itertools.chain("L", numbered) if n not in self._names.values())
        found: dict[str, Length] = {}
        for (name, sizes), axes in groups.items():
            seen = list(dict.fromkeys([*sizes, *self._earlier.get(axes[0], ())]))
            found[name if name and name not in found else next(spare)] = Length(axes, seen)
        return found
