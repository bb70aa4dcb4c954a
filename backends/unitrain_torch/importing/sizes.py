"""PyTorch's symbolic sizes as the plain expressions that a program stores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sympy
import torch

from unitrain.interop.imported.sizes import Expression

_FUNCTIONS = {
    "+": ("Add",),
    "*": ("Mul",),
    "/": ("IntTrueDiv", "FloatTrueDiv"),
    "//": ("FloorDiv", "CleanDiv"),
    "%": ("Mod", "PythonMod"),
    "**": ("Pow", "FloatPow", "PowByNatural"),
    "==": ("Equality",),
    "!=": ("Unequality",),
    "<": ("StrictLessThan",),
    "<=": ("LessThan",),
    ">": ("StrictGreaterThan",),
    ">=": ("GreaterThan",),
    "and": ("And",),
    "or": ("Or",),
    "not": ("Not",),
    "min": ("Min",),
    "max": ("Max",),
    "abs": ("Abs",),
    "float": ("ToFloat",),
    "int": ("TruncToInt",),
    "floor": ("FloorToInt", "floor"),
    "ceil": ("CeilToInt", "ceiling"),
    "round": ("RoundToInt",),
    "sqrt": ("OpaqueUnaryFn_sqrt",),
}
_NAMES = {theirs: ours for ours, classes in _FUNCTIONS.items() for theirs in classes}
_TORCH_FOLDER = f"{Path(torch.__file__).parent}/"


class DependsOnValuesError(Exception):
    """A size or a number is known only once a tensor has been computed."""


class Sizes:
    """The free sizes of one export's inputs, and what the export has assumed of them."""

    def __init__(self, fakes: Sequence[torch.Tensor]) -> None:
        sizes = [size for x in fakes for size in x.shape if isinstance(size, torch.SymInt)]
        self._environment: Any = sizes[0].node.shape_env if sizes else None
        self._examples = {s.node.expr: s.node.hint for s in sizes if s.node.expr.free_symbols}
        self._names = {expr: f"s{number}" for number, expr in enumerate(self._examples)}
        self._fixed: set[Any] = set()

    def shape(self, fake: torch.Tensor) -> list[Expression]:
        return list(map(self.expression, fake.shape))

    def expression(self, size: Any) -> Expression:
        return self._translated(size.node.expr) if hasattr(size, "node") else size

    def conditions(self) -> list[Expression]:
        """Call it last, since an expression that cannot be stored fixes its sizes."""
        found = []
        for guard in self._environment.guards if self._environment else ():
            condition = self._environment.replace(guard.expr)
            if condition.free_symbols and not self._is_about_layout(guard):
                found.append(self._translated(condition))
        for size, name in self._names.items():
            if not size.is_Symbol:
                found.append(["==", name, self._spelt_out(size)])
        found += [["==", self._names[size], self._examples[size]] for size in self._fixed]
        return list({repr(condition): condition for condition in found}.values())

    def _is_about_layout(self, guard: Any) -> bool:
        """To choose strides, PyTorch asks whether sizes happen to be equal. No value changes."""
        place = guard.sloc.framework_loc
        file = getattr(place, "filename", str(place))
        return isinstance(guard.expr, sympy.Ne) and file.startswith(_TORCH_FOLDER)

    def _translated(self, expression: Any) -> Expression:
        return self._names.get(expression) or self._spelt_out(expression)

    def _spelt_out(self, expression: Any) -> Expression:
        if expression.free_symbols - self._names.keys():
            raise DependsOnValuesError
        if not expression.free_symbols:
            return _number(expression)
        if name := _NAMES.get(type(expression).__name__):
            return [name, *map(self._translated, expression.args)]
        self._fixed |= expression.free_symbols
        return _number(expression.subs({s: self._examples[s] for s in expression.free_symbols}))


def _number(constant: Any) -> bool | int | float:
    if constant in (sympy.true, sympy.false) and constant.is_Boolean:
        return bool(constant)
    return int(constant) if constant.is_Integer else float(constant)
