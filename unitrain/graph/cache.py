"""The programs that one function has been compiled to."""

import logging
import os
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from unitrain.backend import Program
from unitrain.errors import require
from unitrain.graph.tracer import Tracer
from unitrain.ops.spec import Spec
from unitrain.ops.tracking import Snapshot

log = logging.getLogger(__name__)

LIMIT_VARIABLE, _DEFAULT_LIMIT = "UNITRAIN_MAX_PROGRAMS", "64"
# A few length buckets are normal. From here on, each fourfold count is reported.
_FIRST_WARNING = 16


class Variant(NamedTuple):
    """What was compiled for one set of input shapes and training flags."""

    tracer: Tracer
    program: Program
    layout: Any
    """The function's result, with each tensor replaced by the name of its output."""
    flags: Snapshot
    settings: Snapshot
    """The other attributes of modules, optimizers and tasks that the function read."""


class ProgramCache:
    """Keeps the programs of the input shapes that were used most recently."""

    def __init__(self) -> None:
        limit = os.environ.get(LIMIT_VARIABLE, _DEFAULT_LIMIT)
        require(limit.isdecimal() and int(limit) > 0, LIMIT_VARIABLE, limit, "1 or more")
        self._limit = int(limit)
        self._variants: dict[Hashable, list[Variant]] = {}
        self._latest: Mapping[str, Spec] = {}
        self._compilations, self._next_warning = 0, _FIRST_WARNING

    def get(
        self, specs: Mapping[str, Spec], option: Hashable, build: Callable[[], Variant]
    ) -> Variant:
        """Return the program for these inputs and this `option`. `build` compiles a new one."""
        key = option, *specs.items()
        variants = self._variants[key] = self._variants.pop(key, [])
        variant = next((v for v in variants if v.flags.holds() and v.settings.holds()), None)
        if variant is None:
            self._count(specs, variants)
            # Flags switch back and forth, but a replaced layer or setting rarely returns.
            variants[:] = [v for v in variants if v.settings.holds()]
            if len(self._variants) > self._limit:
                del self._variants[next(iter(self._variants))]
            variants.append(variant := build())
        self._latest = specs
        return variant

    def _count(self, specs: Mapping[str, Spec], outdated: list[Variant]) -> None:
        self._compilations += 1
        if self._compilations < self._next_warning:
            return
        self._next_warning *= 4
        if outdated:
            changed = outdated[-1].settings.first_change() or "a module's training flag"
            cause = f"{changed} has changed"
            remedy = "Keep a value that changes often in an nn.Buffer, or pass it as an argument."
        else:
            before = self._latest
            name = next((name for name in specs if specs[name] != before.get(name)), "")
            cause = f"the input {name} is {specs.get(name)}, after {before.get(name)}"
            remedy = f"Pad to a few fixed shapes. The latest {self._limit} shapes are cached."
        log.warning(
            "One function has been compiled %d times, which costs time and memory. This time, %s. "
            "%s Or use mode=eager.",
            *(self._compilations, cause, remedy),
        )
