"""Modules that hold other modules."""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, TypeVar, overload

from unitrain.nn.module import Module
from unitrain.ops.interpreter import model_error

L = TypeVar("L", bound="_Layers")


class _Layers(Module):
    """Each layer is the attribute of its name, so that setting that attribute replaces it."""

    _layer_names: tuple[str, ...] = ()

    def _put(self, name: str, layer: Module) -> None:
        kind = type(self).__name__
        if not isinstance(layer, Module):
            raise model_error(
                f"layer {name} of a {kind} is {layer!r}, not a module.",
                "Pass module objects, such as nn.ReLU(), one by one; unpack a list with *.",
            )
        if name not in self._layer_names:
            if not isinstance(name, str) or "." in name or hasattr(type(self), name):
                raise model_error(
                    f"a {kind} cannot name a layer {name!r}.",
                    "Use a string without dots that is not one of its attributes.",
                )
            self._layer_names += (name,)
        setattr(self, name, layer)

    def __len__(self) -> int:
        return len(self._layer_names)

    def add_module(self, name: str, module: Module) -> None:
        """Add a layer under this name, or replace the one that has it."""
        self._put(name, module)


class _Row(_Layers):
    def __iter__(self) -> Iterator[Module]:
        return (getattr(self, name) for name in self._layer_names)

    def __setitem__(self, position: int, layer: Module) -> None:
        self._put(self._layer_names[position], layer)

    def append(self: L, module: Module) -> L:
        """Add a layer at the end."""
        self._put(str(len(self)), module)
        return self

    def extend(self: L, modules: Iterable[Module]) -> L:
        """Add layers at the end."""
        for module in modules:
            self._put(str(len(self)), module)
        return self


class Sequential(_Row):
    """Calls its layers in turn. They are named by their positions, or by the keys of one dict."""

    def __init__(self, *layers: Module | Mapping[str, Module]) -> None:
        first = layers[0] if len(layers) == 1 else None
        named: Any = first.items() if isinstance(first, Mapping) else enumerate(layers)
        self._layer_names = ()
        for name, layer in named:
            self._put(str(name), layer)

    @overload
    def __getitem__(self, position: int) -> Module: ...
    @overload
    def __getitem__(self, position: slice) -> "Sequential": ...
    def __getitem__(self, position: int | slice) -> Module:
        if isinstance(position, slice):
            return Sequential({name: getattr(self, name) for name in self._layer_names[position]})
        return list(self)[position]

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x


class ModuleList(_Row):
    """A list of modules. A plain list serves too, and gives its weights the same names."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())

    @overload
    def __getitem__(self, position: int) -> Module: ...
    @overload
    def __getitem__(self, position: slice) -> "ModuleList": ...
    def __getitem__(self, position: int | slice) -> Module:
        layers = list(self)
        return ModuleList(layers[position]) if isinstance(position, slice) else layers[position]


class ModuleDict(_Layers):
    """A dict of modules. A plain dict serves too, and gives its weights the same names."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] = ()) -> None:
        self.update(modules)

    def __getitem__(self, name: str) -> Module:
        return self._as_dict()[name]

    def __setitem__(self, name: str, module: Module) -> None:
        self._put(name, module)

    def __iter__(self) -> Iterator[str]:
        return iter(self._layer_names)

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Add or replace modules."""
        for name, module in dict(modules).items():
            self._put(name, module)

    def keys(self) -> KeysView[str]:
        """Return the names."""
        return self._as_dict().keys()

    def values(self) -> ValuesView[Module]:
        """Return the modules."""
        return self._as_dict().values()

    def items(self) -> ItemsView[str, Module]:
        """Return each name with its module."""
        return self._as_dict().items()

    def _as_dict(self) -> dict[str, Module]:
        return {name: getattr(self, name) for name in self._layer_names}
