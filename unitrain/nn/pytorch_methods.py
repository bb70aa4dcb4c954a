"""PyTorch's methods of a module.

A model may have its own attribute of any of these names, so unitrain itself calls none of them,
and none calls another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from unitrain.nn.loading import load_variables
from unitrain.nn.walk import Holder, members, walk
from unitrain.ops.pytorch import refusals
from unitrain.ops.spec import Array
from unitrain.ops.variables import Buffer, Parameter, Variable

if TYPE_CHECKING:
    from unitrain.nn.module import Module

T = TypeVar("T")
M = TypeVar("M", bound="PyTorchMethods")


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` did not find, and what it did not use."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class _TransientBuffer(Buffer):
    """Not part of `state_dict`. Checkpoints and exports hold it all the same."""


class PyTorchMethods(Holder):
    """A base of `Module`, and of nothing else."""

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Keep an array as the `nn.Buffer` of this name."""
        kind = Buffer if persistent else _TransientBuffer
        setattr(self, name, None if tensor is None else kind(_as_array(tensor)))

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Set the attribute of this name."""
        setattr(self, name, param)

    def add_module(self, name: str, module: Module) -> None:
        """Set the attribute of this name."""
        setattr(self, name, module)

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Yield the items of `parameters()`."""
        return _named(self, Parameter)

    def named_buffers(self) -> Iterator[tuple[str, Buffer]]:
        """Yield each buffer with its name."""
        return _named(self, Buffer)

    def buffers(self) -> Iterator[Buffer]:
        """Yield each buffer."""
        return (buffer for _, buffer in _named(self, Buffer))

    def modules(self) -> Iterator[Module]:
        """Yield this module and all below it."""
        return (cast("Module", module) for _, module in _named(self, Holder))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield the modules right below this one, also those in plain lists and dicts."""
        return _children(self, "", {id(self)})

    def children(self) -> Iterator[Module]:
        """Like `named_children`, without the names."""
        return (child for _, child in _children(self, "", {id(self)}))

    def get_submodule(self, target: str) -> Module:
        """Return the module at a dotted path."""
        return cast("Module", dict(_named(self, Holder, every_path=True))[target])

    def apply(self: M, fn: Callable[[Module], object]) -> M:
        """Call `fn` on each module once, on those below a module before that module."""
        _apply(self, fn, {id(self)})
        return self

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        """Set `trainable` on all parameters."""
        for _, parameter in _named(self, Parameter):
            parameter.trainable = requires_grad
        return self

    def state_dict(self) -> dict[str, Array]:
        """Like `state()`, but a shared weight is there under each of its names, as in PyTorch."""
        return {name: variable.numpy() for name, variable in _stored(self).items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Set variables from arrays or PyTorch's tensors. A shared weight needs one of its names.

        BatchNorm's `num_batches_tracked` is left out, since nothing here depends on it.
        """
        variables = _stored(self)
        given = {
            name: _as_array(value)
            for name, value in state_dict.items()
            if name in variables or name.rpartition(".")[2] != "num_batches_tracked"
        }
        found = {name: variable for name, variable in variables.items() if name in given}
        covered = set(map(id, found.values()))
        missing = {name: each for name, each in variables.items() if id(each) not in covered}
        if strict:
            load_variables(found | missing, given)
        else:
            load_variables(found, {name: given[name] for name in found})
        return IncompatibleKeys(list(missing), [name for name in given if name not in variables])


refusals.refuse_attributes(PyTorchMethods, "module", refusals.OF_MODULES)


def _as_array(value: Any) -> Array:
    # PyTorch's tensors may need a gradient, or be on a card.
    return np.asarray(value.detach().cpu() if hasattr(value, "cpu") else value)


def _named(root: Holder, kind: type[T], every_path: bool = False) -> Iterator[tuple[str, T]]:
    items = walk(root, "", set(), every_path)
    return iter([(path, item) for path, item in items if isinstance(item, kind)])


def _stored(root: Holder) -> dict[str, Variable]:
    variables = _named(root, Variable, every_path=True)
    return {name: each for name, each in variables if not isinstance(each, _TransientBuffer)}


def _children(item: object, prefix: str, seen: set[int]) -> Iterator[tuple[str, Module]]:
    for key, child in list(members(item)):
        if id(child) not in seen and isinstance(child, Holder | dict | list | tuple):
            seen.add(id(child))
            if isinstance(child, Holder):
                yield f"{prefix}{key}", cast("Module", child)
            else:
                yield from _children(child, f"{prefix}{key}.", seen)


def _apply(module: Holder, function: Callable[[Module], object], seen: set[int]) -> None:
    for _, child in _children(module, "", seen):
        _apply(child, function, seen)
    function(cast("Module", module))
