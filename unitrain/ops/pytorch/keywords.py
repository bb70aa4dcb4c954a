"""Decorators that let a function take PyTorch's arguments besides its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from unitrain import ops
from unitrain.ops.interpreter import model_error

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_OUR_NAMES = {
    "dim": "axis",
    "dims": "axes",
    "keepdim": "keepdims",
    "start_dim": "start",
    "end_dim": "end",
    "dim0": "first",
    "dim1": "second",
    "min": "low",
    "max": "high",
}


class Aliased(Protocol[P, R]):
    """A function with its own signature, which also takes PyTorch's keywords."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, *args: Any, dim: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, *args: Any, axis: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, *args: Any, dims: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, *args: Any, keepdim: bool, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, *args: Any, start_dim: int, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, *args: Any, dim0: int, dim1: int) -> Any: ...
    @overload
    def __call__(self, *args: Any, inplace: bool, **kwargs: Any) -> Any: ...


class AliasedMethod(Protocol[P, R]):
    def __get__(self, tensor: object, owner: type | None = None) -> Aliased[P, R]: ...


def renamed(function: Callable[P, R], *without_effect: str) -> Aliased[P, R]:
    """Take `dim` for `axis` and so on, or the reverse, and drop keywords that change nothing."""
    own = inspect.signature(function).parameters
    names = {a: b for pair in _OUR_NAMES.items() for a, b in (pair, pair[::-1]) if b in own}

    def call(*args: Any, **kwargs: Any) -> Any:
        ours: dict[str, Any] = {}
        for key, value in kwargs.items():
            if names.get(key) in kwargs:
                raise model_error(f"both {key}= and {names[key]}= are given.", "Give one of them.")
            if key not in without_effect:
                ours[names.get(key, key)] = value
        return function(*args, **ours)

    return cast(Aliased[P, R], _in_place_of(function, call))


def either(
    own: Callable[P, R], pytorch: Callable[..., Any], when: Callable[..., bool] = lambda *_: False
) -> Aliased[P, R]:
    """Call `pytorch` for a keyword that only it has, or `when` the positional arguments are its."""
    ours, theirs = (inspect.signature(function).parameters.keys() for function in (own, pytorch))
    telling = theirs - ours

    def call(*args: Any, **kwargs: Any) -> Any:
        is_pytorch = when(*args) or not telling.isdisjoint(kwargs)
        return (pytorch if is_pytorch else own)(*args, **kwargs)

    return cast(Aliased[P, R], _in_place_of(own, call))


def like_its_op(method: Callable[Concatenate[Any, P], R]) -> AliasedMethod[P, R]:
    """Let a tensor's method take all the keywords that the op of its name takes."""

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (getattr(ops, method.__name__) if kwargs else method)(*args, **kwargs)

    return cast(AliasedMethod[P, R], call)


def _in_place_of(function: Callable[..., Any], call: Callable[..., Any]) -> Callable[..., Any]:
    functools.update_wrapper(call, function)
    # Pickle finds a function by its module and name.
    call.__module__ = ops.__name__
    return call
