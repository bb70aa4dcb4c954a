"""A griffe extension that shows the API as users import it.

Griffe only reads the source, so it misses the ops that factories make, second names, and the values
of defaults.
"""

import dataclasses
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import griffe

_NAME_OF_AN_OP = re.compile(r"(?<!\[)`(ops\.\w+)`")
# A layer keeps the op that it calls as `function`.
_NO_METHOD = re.compile(r"_|function$")


class AsImported(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        self._package, classes = pkg, []
        for module in _modules(pkg):
            for name in map(str, module.exports or ()):
                value = getattr(importlib.import_module(module.path), name)
                if inspect.isfunction(value):
                    module.set_member(name, self._function(name, value))
                elif _is_our_class(value):
                    module.set_member(name, griffe.Alias(name, self._class(value)))
                    classes.append(value)
        for cls in dict.fromkeys(classes):
            self._add_members(cls, [base for base in cls.__mro__[1:] if base in classes])
            _link_ops(self._class(cls))
            if dataclasses.is_dataclass(cls) or issubclass(cls, tuple):
                self._add_constructor(cls)

    def _class(self, cls: type) -> Any:
        return self._package.modules_collection[f"{cls.__module__}.{cls.__name__}"]

    def _function(self, name: str, value: Any) -> griffe.Function:
        """Its signature is parsed from the source, which keeps the short names of the types."""
        original = inspect.unwrap(value)
        source = textwrap.dedent(inspect.getsource(original))
        home = self._package.modules_collection[original.__globals__["__name__"]]
        (parsed,) = griffe.visit(name, home.filepath, source, parent=home).functions.values()
        docstring = griffe.Docstring(value.__doc__ or "", parser="google")
        parameters = _parameters(original, parsed.parameters)
        function = griffe.Function(
            name, parameters=parameters, returns=parsed.returns, docstring=docstring
        )
        _link_ops(function)
        return function

    def _add_members(self, cls: type, public_bases: list[type]) -> None:
        """Add what a factory made, and what it inherits from a base with no entry of its own."""
        shown = self._class(cls)
        for owner in filter(_is_our_class, cls.__mro__):
            if any(issubclass(base, owner) for base in public_bases):
                continue
            source = self._class(owner)
            for name, value in vars(owner).items():
                if not inspect.isfunction(value):
                    continue
                if isinstance(method := source.members.get(name), griffe.Function):
                    method.parameters = _parameters(value, method.parameters)
                elif not _NO_METHOD.match(name):
                    source.set_member(name, self._function(name, value))
            for name, member in source.members.items():
                if name not in shown.members:
                    shown.set_member(name, griffe.Alias(name, member))

    def _add_constructor(self, cls: Any) -> None:
        shown = self._class(cls)
        made = cls.__new__ if issubclass(cls, tuple) else cls.__init__
        parameters = _parameters(made, shown.all_members)
        shown.set_member("__init__", griffe.Function("__init__", parameters=parameters))


def _parameters(function: Any, parsed: Any) -> griffe.Parameters:
    """Take the order and the defaults from Python, and the annotations from `parsed`, by name."""
    return griffe.Parameters(
        *(
            griffe.Parameter(
                "self" if name == "_cls" else name,  # A named tuple's name for it.
                annotation=parsed[name].annotation if name in parsed else None,
                kind=griffe.ParameterKind[each.kind.name.lower()],
                default=None if each.default is each.empty else _default(each.default),
            )
            for name, each in inspect.signature(function).parameters.items()
        )
    )


def _default(value: object) -> str:
    return "..." if (text := repr(value)).startswith("<") else text


def _modules(module: griffe.Module) -> Iterator[griffe.Module]:
    yield module
    for member in list(module.members.values()):
        if isinstance(member, griffe.Module):
            yield from _modules(member)


def _is_our_class(value: object) -> bool:
    return inspect.isclass(value) and value.__module__.startswith("unitrain.")


def _link_ops(entry: griffe.Object) -> None:
    if entry.docstring:
        entry.docstring.value = _NAME_OF_AN_OP.sub(r"[`\1`][unitrain.\1]", entry.docstring.value)
