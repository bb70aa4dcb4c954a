"""What PyTorch did in one call of a model, as plain data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from unitrain.interop.imported.sizes import Expression, value_of
from unitrain.interop.imported.structure import Outline, call_in_words
from unitrain.ops.spec import Array, DType, Shape

Argument = Any
"""A number, a string, None, a list of arguments, `{"value": name}` or `{"size": expression}`."""


@dataclass(frozen=True)
class Step:
    """One call of a PyTorch operator."""

    op: str
    """Its full name, such as `aten.add.Tensor`."""
    args: list[Argument]
    kwargs: dict[str, Argument]
    results: list[tuple[str, DType] | None]
    """The name and the element type of each result that is used."""
    module: str
    source: str

    def reads(self) -> Iterator[str]:
        return values_in([*self.args, *self.kwargs.values()])


def values_in(argument: Argument) -> Iterator[str]:
    if isinstance(argument, list):
        for item in argument:
            yield from values_in(item)
    elif isinstance(argument, dict) and "value" in argument:
        yield argument["value"]


@dataclass(frozen=True)
class Input:
    name: str
    dtype: DType
    shape: list[Expression]
    """Free sizes have names. Axes with the same name have the same size."""


@dataclass
class Program:
    """It holds for one outline of the arguments, one set of modes, and the sizes that it takes."""

    call: Outline
    evaluating: list[str]
    """The paths of the modules that were in evaluation mode, in the model's order."""
    inputs: list[Input]
    state: dict[str, str]
    """For each value that is a parameter or a buffer, the variable's name."""
    constants: dict[str, Array]
    steps: list[Step]
    updates: dict[str, Argument]
    """The new values of the buffers that the call changes."""
    outputs: list[Argument]
    result: Outline
    conditions: list[Expression]
    """What the model's Python code, or PyTorch, has assumed of the free sizes."""
    may_be_one: list[str] = field(default_factory=list)
    """PyTorch assumes that no free size is 1. For these, a run has shown that it can be."""

    def sizes_in(self, shapes: Sequence[Shape]) -> dict[str, Any]:
        return {
            name: size
            for expected, shape in zip(self.inputs, shapes, strict=True)
            for name, size in zip(expected.shape, shape, strict=False)
            if isinstance(name, str)
        }

    def takes(self, shapes: Sequence[Shape]) -> bool:
        sizes = self.sizes_in(shapes)
        expected = [tuple(sizes.get(size, size) for size in x.shape) for x in self.inputs]
        if expected != list(shapes):
            return False
        sizes |= {name: 2 for name in self.may_be_one if sizes[name] == 1}
        return 1 not in sizes.values() and all(value_of(c, sizes) for c in self.conditions)

    def in_words(self) -> str:
        shapes = (f"{x.dtype} ({', '.join(map(str, x.shape))})" for x in self.inputs)
        return call_in_words(self.call, list(shapes))
