"""Layers in a row."""

from collections.abc import Iterator
from typing import Any

from unitrain.nn.module import Module
from unitrain.ops.interpreter import model_error


class Sequential(Module):
    """Calls its layers in turn. They are named by their positions: `0`, `1` and so on."""

    def __init__(self, *layers: Module) -> None:
        for position, layer in enumerate(layers):
            if not isinstance(layer, Module):
                raise model_error(
                    f"layer {position} of a Sequential is {layer!r}, not a module.",
                    "Pass module objects, such as nn.ReLU(), one by one; unpack a list with *.",
                )
            setattr(self, str(position), layer)
        self._length = len(layers)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Module]:
        return (getattr(self, str(position)) for position in range(self._length))

    def __getitem__(self, position: int) -> Module:
        return list(self)[position]

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x
