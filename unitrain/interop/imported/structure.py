"""Nested arguments and results, split into their tensors and a JSON outline of the rest."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from unitrain.errors import ModelError

Outline = Any
"""A number, a string or None as it is. Else one of "tensor", "list", "tuple" or "dict", as the
only key of a dict."""


def split_tensors(tree: Any, is_tensor: Callable[[Any], bool]) -> tuple[Outline, list[Any]]:
    """Return the outline and the tensors. A dataclass becomes a dict, and a named tuple a tuple."""
    tensors: list[Any] = []

    def outline(item: Any) -> Outline:
        if is_tensor(item):
            tensors.append(item)
            return {"tensor": len(tensors) - 1}
        if isinstance(item, Mapping):
            return {"dict": [[outline(key), outline(value)] for key, value in item.items()]}
        if dataclasses.is_dataclass(item):
            return outline({f.name: getattr(item, f.name) for f in dataclasses.fields(item)})
        if isinstance(item, list | tuple):
            return {"list" if isinstance(item, list) else "tuple": list(map(outline, item))}
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, bool | int | float | str | None):
            return item
        raise ModelError(
            f"An imported model cannot take or return a {type(item).__name__}.",
            "Use tensors, numbers and strings, alone or in lists, tuples, dicts and dataclasses.",
        )

    return outline(tree), tensors


def with_tensors(outline: Outline, tensors: Sequence[Any]) -> Any:
    """Undo `split_tensors`."""
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "dict":
        return {with_tensors(key, ()): with_tensors(value, tensors) for key, value in content}
    items = [with_tensors(item, tensors) for item in content]
    return items if kind == "list" else tuple(items)


def normalized_call(
    parameters: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Spell equal calls alike: by position as far as possible, and then by sorted name."""
    positional, named = list(args), dict(sorted(kwargs.items()))
    for name in parameters[len(args) :]:
        if name not in named:
            break
        positional.append(named.pop(name))
    return tuple(positional), named


def call_in_words(outline: Outline, tensors: Sequence[str]) -> str:
    """Write the outline of `(args, kwargs)` as a call, with a description for each tensor."""

    class Unquoted(str):
        __repr__ = str.__str__

    args, kwargs = with_tensors(outline, list(map(Unquoted, tensors)))
    return ", ".join([*map(repr, args), *(f"{name}={x!r}" for name, x in kwargs.items())])
