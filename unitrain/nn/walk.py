"""Finding the variables and modules below a module."""

from collections.abc import Iterable, Iterator
from typing import Any

from unitrain.ops.variables import Variable


class Holder:
    """An object that the walk looks into."""

    def __members__(self) -> dict[str, Any]:
        """Return where variables and submodules are looked for."""
        return vars(self)


def members(item: Any) -> Iterable[tuple[Any, object]]:
    if isinstance(item, Variable):
        return ()
    found = item.__members__() if isinstance(item, Holder) else item
    return found.items() if isinstance(found, dict) else enumerate(found)


def walk(
    item: object, path: str, seen: set[int], every_path: bool = False
) -> Iterator[tuple[str, object]]:
    """Yield `item` and all below it. What is shared comes once, or with `every_path` each time."""
    if id(item) in seen or not isinstance(item, Holder | Variable | dict | list | tuple):
        return
    seen.add(id(item))
    yield path, item
    for key, child in members(item):
        yield from walk(child, f"{path}.{key}" if path else str(key), seen, every_path)
    if every_path:
        seen.remove(id(item))
