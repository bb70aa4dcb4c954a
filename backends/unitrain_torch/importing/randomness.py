"""The same random numbers for PyTorch and the imported program, so that dropout is checked too."""

import contextvars
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from unitrain.backend import EagerRuntime
from unitrain.graph.eager import Eager
from unitrain.graph.rng import RngKey
from unitrain.interop.imported.converters import convert, has_converter
from unitrain.ops.spec import Array, Shape, Spec
from unitrain.ops.tensors import Tensor
from unitrain_torch.importing.calling import dtype_of

_IN_PLACE = {"bernoulli_": "bernoulli", "uniform_": "uniform", "normal_": "normal_functional"}
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class _Pattern(RngKey):
    """The numbers vary along the last axis that has several, so other axes may be in any order."""

    def uniform(self, shape: Shape, key: tuple[str, int]) -> Array:
        count = next((size for size in reversed(shape) if size > 1), 1)
        # These are spread evenly, and the second is so low that even a small rate drops it.
        row = ((np.arange(count) - 1) * _GOLDEN_RATIO + 0.0037) % 1
        return np.resize(row.astype(np.float32), shape)


def interpreter_with_pattern(runtime: EagerRuntime) -> Eager:
    return Eager(runtime, _Pattern(host_only=True), fused=False)


class PatternInPyTorch(TorchDispatchMode):  # type: ignore[misc]
    """Computes each of PyTorch's random operators with its converter."""

    def __init__(self, runtime: EagerRuntime) -> None:
        super().__init__()
        self._runtime = runtime

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = op(*args, **(kwargs or {}))
        short = op.overloadpacket.__name__
        name = f"aten.{_IN_PLACE[short]}" if short in _IN_PLACE else str(op)
        is_random = torch.Tag.nondeterministic_seeded in op.tags and has_converter(name)
        if not is_random or not isinstance(result, torch.Tensor):
            return result
        defaults = [p.default_value for p in op._schema.arguments if not p.kwarg_only]
        eager = interpreter_with_pattern(self._runtime)
        operands = [
            Tensor(Spec(tuple(x.shape), dtype_of(x.dtype)), x, eager)
            if isinstance(x, torch.Tensor)
            else x
            for x in (*args, *defaults[len(args) :])
        ]

        def draw() -> Any:
            return convert(name, operands, {}, dtype_of(result.dtype)).handle(eager)

        return result.copy_(contextvars.Context().run(eager.run, draw))
