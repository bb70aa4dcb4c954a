"""Translating parameter names by rules."""

import re
from collections.abc import Iterable, Mapping

from unitrain.ops.spec import Array

State = dict[str, Array]


def rename(state: Mapping[str, Array], rules: Iterable[tuple[str, str]]) -> State:
    """Apply each (pattern, replacement) in turn to every name.

    A name that no rule knows is kept, so that strict loading can report it.
    """
    names = list(state)
    for pattern, replacement in rules:
        names = [re.sub(pattern, replacement, name) for name in names]
    return dict(zip(names, state.values(), strict=True))
