"""Named sizes, which stand in shapes while a graph is traced for storage or export.

`N` is the batch size. Any other name is a length. A model may use both in shapes, and may also
compute with a length or compare it. Any other use raises `FixedSizeError`.
"""

from __future__ import annotations

import math
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, cast

from unitrain.errors import ModelError, ShapeError
from unitrain.ops.interpreter import active, current, is_model_code, model_error
from unitrain.ops.spec import Shape

BATCH = "N"
# A product of names, and its coefficient.
_Term = tuple[tuple[str, ...], int]


class FixedSizeError(ModelError):
    """The model uses a free size in a way that holds for one value only."""


@dataclass
class Length:
    """A free size other than the batch's."""

    axes: list[tuple[str, int]]
    """The inputs that have it, each with the axis."""
    seen: list[int]
    """Its values in training. Comparisons are traced as they turn out for the first."""
    low: int = 1
    high: int | None = None
    """From `low` to `high`, all those comparisons turn out the same."""

    def __post_init__(self) -> None:
        self.axes = [(name, axis) for name, axis in self.axes]

    def allows(self, size: int) -> bool:
        return self.low <= size <= (self.high or size)

    def in_words(self) -> str:
        if self.high is None:
            return "any length" if self.low == 1 else f"a length of {self.low} or more"
        return f"a length from {self.low} to {self.high}"

    def places(self) -> str:
        return " and ".join(f"axis {axis} of {name}" for name, axis in self.axes)

    def is_positive(self, slope: int, offset: int) -> bool:
        """Tell whether `slope * length + offset > 0`, and narrow the range to where that holds."""
        answer = slope * self.seen[0] + offset > 0
        slope, offset = (slope, offset) if answer else (-slope, 1 - offset)
        if slope > 0:
            self.low = max(self.low, -offset // slope + 1)
        else:
            self.high = min(self.high or sys.maxsize, (offset - 1) // -slope)
        return answer


@dataclass(frozen=True, eq=False)
class FreeSize:
    """A polynomial of names, with integer coefficients. One without a name is a plain int."""

    terms: tuple[_Term, ...]
    # Makes NumPy leave arithmetic with its integers to this class.
    __array_ufunc__ = None

    @property
    def names(self) -> set[str]:
        return {name for names, _ in self.terms for name in names}

    def __repr__(self) -> str:
        text = "".join(f"{factor:+}{'*'.join(names)}" for names, factor in self.terms)
        return re.sub(r"(?<=[+-])1(?=[^\d+-])", "", text).removeprefix("+")

    def __hash__(self) -> int:
        return hash(self.terms)

    def __add__(self, other: Any) -> Any:
        if _is_tensor(other):
            return NotImplemented
        return self._sum([*self.terms, *self._terms_of(other)])

    def __mul__(self, other: Any) -> Any:
        if _is_tensor(other):
            return NotImplemented
        return self._sum((a + b, m * n) for a, m in self.terms for b, n in self._terms_of(other))

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return NotImplemented if _is_tensor(other) else self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        """Long division, which must leave no remainder."""
        divisor, rest, quotient = self._terms_of(other), self.terms, []
        while rest:
            (names, factor), (their_names, their_factor) = rest[0], divisor[0]
            if Counter(their_names) - Counter(names) or factor % their_factor:
                self.refuse()
            left = tuple((Counter(names) - Counter(their_names)).elements())
            quotient.append((left, share := factor // their_factor))
            rest = _collected([*rest, *((left + b, -share * n) for b, n in divisor)])
        return self._sum(quotient)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __gt__(self, other: Any) -> Any:
        return NotImplemented if _is_tensor(other) else _is_positive(self - other)

    def __ge__(self, other: Any) -> Any:
        return NotImplemented if _is_tensor(other) else _is_positive(self - other + 1)

    def __lt__(self, other: Any) -> Any:
        return NotImplemented if _is_tensor(other) else not self >= other

    def __le__(self, other: Any) -> Any:
        return NotImplemented if _is_tensor(other) else not self > other

    def __eq__(self, other: Any) -> Any:
        """Shape checks ask whether two sizes are always equal. A model asks about their values."""
        if not isinstance(other, FreeSize | int | float):
            return NotImplemented
        if isinstance(other, FreeSize) and self.terms == other.terms:
            return True
        is_asked_by_model = active() and is_model_code(sys._getframe(1).f_code.co_filename)
        return bool(is_asked_by_model) and BATCH not in self.names and other <= self <= other

    def __bool__(self) -> bool:
        return not active() or bool(self > 0 or self < 0)

    def refuse(self, *_: object, **__: object) -> NoReturn:
        what = "batch size" if BATCH in self.names else f"length {min(self.names)}"
        remedy = "For any size, use it only in shapes."
        raise model_error(f"the model computes with its {what}.", remedy, FixedSizeError)

    __radd__, __rmul__ = __add__, __mul__
    __index__ = __int__ = __float__ = __array__ = __pow__ = __rpow__ = refuse
    __truediv__ = __rtruediv__ = __rfloordiv__ = __rmod__ = refuse

    def _terms_of(self, size: Any) -> tuple[_Term, ...]:
        if isinstance(size, FreeSize):
            return size.terms
        return (((), int(size)),) if hasattr(size, "__index__") else self.refuse()

    def _sum(self, terms: Iterable[_Term]) -> Any:
        size = _size_of(terms)
        # Rows must stay whole samples, so the batch size can only be multiplied.
        has_batch = isinstance(size, FreeSize) and BATCH in size.names
        if has_batch and (size.terms[0][1] < 0 or any(BATCH not in n for n, _ in size.terms)):
            size.refuse()
        return size


def _is_tensor(operand: object) -> bool:
    return hasattr(operand, "spec")


def _collected(terms: Iterable[_Term]) -> tuple[_Term, ...]:
    """Add like terms up, and put the highest degree first."""
    total = Counter[tuple[str, ...]]()
    for names, factor in terms:
        total[tuple(sorted(names))] += factor
    kept = (term for term in total.items() if term[1])
    return tuple(sorted(kept, key=lambda term: (-len(term[0]), term[0])))


def _size_of(terms: Iterable[_Term]) -> Any:
    terms = _collected(terms)
    return FreeSize(terms) if terms and terms[0][0] else sum(factor for _, factor in terms)


def _is_positive(size: FreeSize | int) -> bool:
    if not isinstance(size, FreeSize):
        return size > 0
    if all(factor > 0 for _, factor in size.terms):
        return True
    (names, slope), *rest = size.terms
    interpreter = active()
    length = interpreter.lengths.get(names[0]) if interpreter else None
    if length is None or len(names) > 1 or any(others for others, _ in rest):
        size.refuse()
    answer = length.is_positive(slope, sum(offset for _, offset in rest))
    return answer if length.low != length.high else size.refuse()


def parse_size(text: str) -> int:
    """Read the `repr` of a size, such as `2L*N-4N`. Model code is meant to take it for an int."""
    terms = re.findall(r"([+-]?)(?=\w)(\d*)([\w*]*)", text)
    found = (
        (tuple(filter(None, names.split("*"))), int(sign + (n or "1"))) for sign, n, names in terms
    )
    return cast(int, _size_of(found))


ANY_BATCH = parse_size(BATCH)


def is_symbolic(size: object) -> bool:
    return isinstance(size, FreeSize)


def evaluate(size: Any, values: Mapping[str, Any]) -> Any:
    """Put `values` in place of the names in a size, or in a tuple. Return all else as it is."""
    if type(size) is tuple:
        return tuple(evaluate(item, values) for item in size)
    if not isinstance(size, FreeSize):
        return size
    if size.names - values.keys():
        size.refuse()
    first, *rest = (math.prod((values[n] for n in names), start=k) for names, k in size.terms)
    return sum(rest, first)


def smaller(a: int, b: int) -> int:
    """Like `min`, but the range of a length keeps the value at which the two are equal."""
    traced = {name: length.seen[0] for name, length in current().lengths.items()}
    low, high = (a, b) if evaluate(a - b, traced) <= 0 else (b, a)
    return low if low <= high else high


def bind(lengths: Mapping[str, Length], shapes: Mapping[str, Shape]) -> dict[str, int]:
    """Return the value of each length in inputs of these shapes, or refuse them."""
    values = {}
    for name, length in lengths.items():
        first, *rest = (shapes[key][axis] for key, axis in length.axes)
        if any(size != first for size in rest) or not (is_symbolic(first) or length.allows(first)):
            same, found = ", the same on each" * bool(rest), " and ".join(map(str, (first, *rest)))
            raise ShapeError(
                f"The model takes {length.in_words()} on {length.places()}{same}, not {found}.",
                "Pad or cut the input to such a length.",
            )
        values[name] = first
    return values


def batch_multiple(size: object) -> int | None:
    """Return k if the size is k times the batch size."""
    is_multiple = (
        isinstance(size, FreeSize) and size.names == {BATCH} and len(size.terms[0][0]) == 1
    )
    return cast(FreeSize, size).terms[0][1] if is_multiple else None
