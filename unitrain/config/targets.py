"""`_target_`: settings that name the user's own code. Only `build` imports it."""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from unitrain.backend import providers
from unitrain.errors import ConfigError
from unitrain.nn import Module

TARGET, PARTIAL, POSITIONAL = "_target_", "_partial_", "_args_"


class Target(dict[str, Any]):
    """A class or a function by its dotted name, and its arguments, as Hydra spells them."""

    @classmethod
    def checked(cls, value: object, key: str) -> "Target":
        name = value.get(TARGET) if isinstance(value, Mapping) else None
        if not isinstance(value, Mapping) or name is None:
            raise ConfigError(
                f"{key} is {value!r}, which names no code.",
                f"Set {key}.{TARGET}=MODULE.NAME, and each argument as {key}.ARGUMENT=VALUE.",
            )
        parts = str(name).replace(":", ".", 1).split(".")
        if len(parts) < 2 or not all(map(str.isidentifier, parts)):
            raise ConfigError(
                f"{key}.{TARGET} is {name!r}.",
                "Write it as MODULE.NAME: for the class Net in mine.py, mine.Net.",
            )
        return cls(value)

    def build(self, key: str, folder: Path | None = None, /, **offered: Any) -> Any:
        """Import and call it. Each of `offered` is passed only if it has such a parameter.

        Modules are also looked for in the working folder, and then in `folder`.
        """
        function = _imported(self[TARGET], key, folder)
        named = {
            name: _built(value, f"{key}.{name}", folder)
            for name, value in self.items()
            if name not in (TARGET, PARTIAL)
        }
        positional = named.pop(POSITIONAL, [])
        partial = self.get(PARTIAL, False)
        signature = signature_of(function)
        free = list(signature.parameters)[len(positional) :]
        named = {n: v for n, v in offered.items() if n in free and v is not None} | named
        try:
            # The first finds a misspelt argument, which the second would report as missing.
            signature.bind_partial(*positional, **named)
            if not partial:
                signature.bind(*positional, **named)
        except TypeError as error:
            raise ConfigError(
                f"{key}: {self[TARGET]} cannot be called: {error}.",
                f"Its parameters are ({', '.join(signature.parameters)}); set each as "
                f"{key}.NAME=. To pass the function itself, set {key}.{PARTIAL}=true.",
            ) from None
        if not partial:
            return function(*positional, **named)
        return functools.partial(function, *positional, **named)


def is_target(value: object) -> bool:
    return isinstance(value, Mapping) and TARGET in value


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A built-in that declares none is taken to accept anything."""
    if isinstance(function, type) and issubclass(function, Module):
        # `Module.__new__` takes anything, and would hide an inherited or a missing constructor.
        has_own = function.__init__ is not object.__init__
        function = functools.partial(function.__init__, None) if has_own else lambda: None
    try:
        return inspect.signature(function)
    except ValueError:
        return inspect.signature(lambda *args, **kwargs: None)


def _built(value: Any, key: str, folder: Path | None) -> Any:
    if is_target(value):
        return Target.checked(value, key).build(key, folder)
    if isinstance(value, Mapping):
        return {name: _built(item, f"{key}.{name}", folder) for name, item in value.items()}
    if isinstance(value, list):
        return [_built(item, f"{key}.{place}", folder) for place, item in enumerate(value)]
    return value


def _imported(name: str, key: str, folder: Path | None) -> Callable[..., Any]:
    # They stay on the path, since loader workers import the same modules.
    places = [str(place.absolute()) for place in (Path(), folder) if place]
    sys.path += [place for place in places if place not in sys.path]
    try:
        found: object = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f"{key}.{TARGET} is {name}, which cannot be imported: {_reason(error)}.",
            "Check the spelling. The module must be installed, or lie in the working folder "
            "or in --config-dir.",
        ) from None
    package, _, last = name.rpartition(".")
    if inspect.ismodule(found) and ":" not in name:
        # In torchvision.models, the function alexnet hides the submodule of that name.
        found = getattr(sys.modules.get(package), last, found)
    if not callable(found):
        raise ConfigError(
            f"{key}.{TARGET} is {name}, a {type(found).__name__}.", "Name a class or a function."
        )
    return found


def _reason(error: Exception) -> Exception:
    """`resolve_name` reports a submodule whose own imports fail as a missing attribute."""
    if isinstance(error, AttributeError) and hasattr(error.obj, "__path__"):
        try:
            pkgutil.resolve_name(f"{error.obj.__name__}.{error.name}:")  # type: ignore[attr-defined]
        except ImportError as hidden:
            return hidden
    return error


def implied_backend(target: Target | None) -> str | None:
    """Name the backend for a target inside a framework, such as `paddle.vision.models.vgg11`."""
    package = target and target[TARGET].replace(":", ".").partition(".")[0]
    # An imported model runs on any backend.
    own = (name for name, p in providers().items() if p.framework == package and not p.importer)
    return next(own, None)
