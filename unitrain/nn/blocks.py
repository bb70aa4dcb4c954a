"""Finding a model's repeated blocks, which `train.recompute` computes again."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

from unitrain.errors import ConfigError
from unitrain.nn.layers import Adaptable
from unitrain.nn.module import Module
from unitrain.ops.interpreter import current

# Blocks that have more than this share of a member's weights make that member a stage.
_STAGE_SHARE = 0.75
_REMEDY = (
    "Call ops.recompute(function, *inputs) in the model instead, or leave train.recompute out."
)


def repeated_blocks(model: Module) -> dict[str, Module]:
    """Return the outermost members of lists and Sequentials, but for single layers and stages."""
    modules = model.named_modules()
    children = defaultdict(list)
    for path in filter(None, modules):
        parent = path.rpartition(".")[0]
        while parent not in modules:
            parent = parent.rpartition(".")[0]
        children[parent].append(path)

    def size(paths: Iterable[str]) -> int:
        return sum(p.size for path in paths for p in modules[path].parameters().values())

    def below(parent: str) -> Iterator[str]:
        for path in children[parent]:
            # An imported model's containers are known by the names of their classes.
            is_member = path.rpartition(".")[2].isdigit() or _is_a(modules[parent], "Sequential")
            is_users = not type(modules[path]).__module__.startswith("unitrain.")
            is_layer = not children[path] and not (is_users and size([path]))
            is_layer |= isinstance(module := modules[path], Adaptable) and module.has_lora
            inner = list(below(path))
            is_stage = len(inner) > 1 and size(inner) > _STAGE_SHARE * size([path])
            is_block = is_member and not (
                is_layer or is_stage or _is_a(modules[path], "ModuleList")
            )
            yield from [path] if is_block else inner

    if not (blocks := {path: modules[path] for path in below("")}):
        raise ConfigError(
            f"train.recompute is set, but {type(model).__name__} has no blocks: no list, "
            "ModuleList or Sequential in it holds modules of several layers.",
            _REMEDY,
        )
    return blocks


def _is_a(module: Module, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(module).__mro__)


@contextlib.contextmanager
def recomputing_blocks(model: Module) -> Iterator[None]:
    """Inside a compiled function, put each call of a block through `ops.recompute`."""
    interpreter, blocks = current(), repeated_blocks(model)
    calls = interpreter.blocks = dict.fromkeys(map(id, blocks.values()), 0)
    try:
        yield
    finally:
        interpreter.blocks = {}
    if not any(calls.values()):
        raise ConfigError(
            f"train.recompute is set, but the model calls none of its blocks, such as "
            f"{next(iter(blocks))}. A call of a block's forward method does not count.",
            _REMEDY,
        )
