"""Random numbers. They come from `ops.uniform`, so every backend draws the same."""

from collections.abc import Sequence

from unitrain import ops
from unitrain.interop.imported.converters.registry import aten
from unitrain.ops.tensors import Tensor

aten("rand")(ops.uniform)
aten("rand_like")(lambda x: ops.uniform(x.shape))
aten("randn")(lambda shape: ops.randn(shape))
aten("randn_like")(lambda x: ops.randn(x.shape))
aten("uniform")(lambda x, low, high: low + (high - low) * ops.uniform(x.shape))
aten("normal_functional")(lambda x, mean, std: mean + std * ops.randn(x.shape))
aten("randperm")(lambda count: ops.argsort(ops.uniform((count,)), 0, False))


@aten("native_dropout")
def native_dropout(x: Tensor, p: float, training: bool | None) -> Tensor:
    return x if training is False else ops.dropout(x, p)


@aten("bernoulli")
def bernoulli(x: Tensor, p: Tensor | float | None = None) -> Tensor:
    """It keeps the elements that `ops.dropout` would keep."""
    return ops.uniform(x.shape) >= 1 - (x if p is None else p)


@aten("randint.default", "randint.low")
def randint(*bounds_and_shape: int | Sequence[int]) -> Tensor:
    *bounds, shape = bounds_and_shape
    low, high = (0, *bounds)[-2:]
    return ops.floor(ops.uniform(shape) * (high - low)) + low  # type: ignore[arg-type,operator]
