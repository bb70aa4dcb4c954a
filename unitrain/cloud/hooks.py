"""Callbacks that call a plain function, with its own arguments, before or after a training."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from unitrain.engine.callbacks import Callback, RunState
from unitrain.errors import ConfigError


class _Hook(Callback):
    _offered: tuple[str, ...]

    def __init__(self, function: Callable[..., object] | str, **arguments: Any) -> None:
        """`function` may be given as MODULE.NAME. A wrong argument is refused now, not later."""
        try:
            found = pkgutil.resolve_name(function) if isinstance(function, str) else function
            signature = inspect.signature(found)
            self._asked = [name for name in self._offered if name in signature.parameters]
            signature.bind_partial(**arguments)
            signature.bind(**arguments, **dict.fromkeys(self._asked))
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise ConfigError(
                f"The hook {getattr(function, '__name__', function)} cannot be called: {error}.",
                "Name it as MODULE.NAME, and give each of its arguments beside it.",
            ) from None
        self._function = functools.partial(found, **arguments)

    def _call(self, **offered: object) -> None:
        self._function(**{name: offered[name] for name in self._asked})


class Before(_Hook):
    """Calls it before the first step, also on a resume. It gets `run` if it has that parameter."""

    _offered = ("run",)

    def on_start(self, run: RunState) -> None:
        self._call(run=run)


class After(_Hook):
    """Calls it once summary.json is written. It gets `run` and `summary` if it names them."""

    _offered = ("run", "summary")

    def on_finish(self, run: RunState, summary: Mapping[str, Any]) -> None:
        self._call(run=run, summary=summary)
