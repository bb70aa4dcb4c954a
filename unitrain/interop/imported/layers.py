"""The tree of an imported model's modules, which holds its variables under PyTorch's names."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from unitrain.nn.layers import Adaptable
from unitrain.nn.module import Module
from unitrain.ops.interpreter import model_error
from unitrain.ops.variables import Variable


class ImportedLayer(Adaptable):
    """It has a mode, variables and children. Only the whole model can be called."""

    def __init__(self) -> None:
        # Not attributes, since PyTorch allows names such as `state` and `init`.
        self._members: dict[str, Module | Variable] = {}

    def __members__(self) -> dict[str, Any]:
        return self._members

    @property
    def is_linear(self) -> bool:
        is_named = self.is_transposed or type(self).__name__ == "Linear"
        return is_named and getattr(self._members.get("weight"), "ndim", 0) == 2

    @property
    def is_transposed(self) -> bool:
        # transformers' name for a linear layer. PyTorch's convolution is Conv1d.
        return type(self).__name__ == "Conv1D"

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise model_error(
            "a part of an imported model is called on its own.",
            "Import that part with interop.from_torch, or call the whole model.",
        )

    def __getitem__(self, key: int | str) -> Any:
        return list(self._members.values())[key] if isinstance(key, int) else self._members[key]

    def __getattr__(self, name: str) -> Any:
        members = vars(self).get("_members", {})
        if name not in members:
            raise AttributeError(
                f"The imported {type(self).__name__} has no submodule or variable {name!r}. "
                "Its other attributes and methods stay with the PyTorch model."
            )
        return members[name]

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            if isinstance(value, Module | Variable) or name in vars(self).get("_members", ()):
                raise model_error(
                    f"setting `{name}` would not change what an imported model computes.",
                    "Change the PyTorch model, and import it again.",
                )
            super().__setattr__(name, value)


class _Named(ImportedLayer):
    """The base of the classes that are made to carry the name of a PyTorch class."""

    def __reduce__(self) -> tuple[Any, ...]:
        return layer_named, (type(self).__name__,), vars(self)


@functools.cache
def _class_named(name: str) -> type[ImportedLayer]:
    return type(name, (_Named,), {})


def layer_named(name: str) -> ImportedLayer:
    """Errors, reports and `compare` name a module's class."""
    return _class_named(name)()
