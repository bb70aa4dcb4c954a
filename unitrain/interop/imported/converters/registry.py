"""The table of converters, which users can add to."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from unitrain.errors import ConfigError, ModelError
from unitrain.interop.imported.program import Step
from unitrain.ops.interpreter import model_error
from unitrain.ops.spec import DType

Converter = TypeVar("Converter", bound=Callable[..., Any])

_CONVERTERS: dict[str, Callable[..., Any]] = {}
_SHOWN_PLACES = 3


def torch_op(name: str) -> Callable[[Converter], Converter]:
    """Register a function of `unitrain.ops` as the converter of a PyTorch operator.

    `name` is as in `aten.erfinv`, for all overloads, or `aten.add.Tensor`, for one. The function
    gets the operator's arguments, with their defaults filled in. If it has a keyword-only parameter
    `dtype`, it also gets the type of the result, to which that is converted in any case.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w+(\.|::)\w+(\.\w+)?", name):
        raise ConfigError(
            f"{name!r} is not the name of a PyTorch operator.",
            'Give it with its namespace, as in @interop.torch_op("aten.erfinv").',
        )

    def register(converter: Converter) -> Converter:
        _CONVERTERS[name.replace("::", ".")] = converter
        return converter

    return register


def aten(*names: str) -> Callable[[Converter], Converter]:
    """Register one converter for several of PyTorch's own operators."""

    def register(converter: Converter) -> Converter:
        _CONVERTERS.update({f"aten.{name}": converter for name in names})
        return converter

    return register


def _without_overload(op: str) -> str:
    return ".".join(op.split(".")[:2])


def has_converter(op: str) -> bool:
    return op in _CONVERTERS or _without_overload(op) in _CONVERTERS


def convert(op: str, args: Sequence[Any], kwargs: Mapping[str, Any], dtype: DType) -> Any:
    converter = _CONVERTERS.get(op) or _CONVERTERS[_without_overload(op)]
    return converter(*args, **kwargs, **({"dtype": dtype} if _takes_dtype(converter) else {}))


@functools.cache
def _takes_dtype(converter: Callable[..., Any]) -> bool:
    return "dtype" in inspect.getfullargspec(converter).kwonlyargs


def unsupported(what: str) -> NoReturn:
    """Refuse a form of an operator that its converter does not cover."""
    raise model_error(
        f"{what} cannot be imported.",
        "Write it another way in the PyTorch model, or register a converter with interop.torch_op.",
    )


def require_converters(steps: Iterable[Step]) -> None:
    """List every operator that has no converter, with the places that use it."""
    places: dict[str, dict[str, None]] = {}
    for step in steps:
        if not has_converter(step.op):
            place = ", ".join(filter(None, (step.source, step.module and f"in {step.module}")))
            places.setdefault(_without_overload(step.op), {})[place] = None
    if not places:
        return
    lines = [
        f"The model uses {len(places)} PyTorch operator(s) that unitrain has no converter for:"
    ]
    for op, used in places.items():
        lines += [f"  {op}", *(f"    {place}" for place in list(used)[:_SHOWN_PLACES] if place)]
        lines += [f"    and {len(used) - _SHOWN_PLACES} more"] * (len(used) > _SHOWN_PLACES)
    raise ModelError(
        "\n".join(lines),
        "Write each one with unitrain.ops, before the model is imported or loaded:\n"
        f'  @interop.torch_op("{next(iter(places))}")\n'
        "  def convert(x, *other_arguments): ...",
    )
