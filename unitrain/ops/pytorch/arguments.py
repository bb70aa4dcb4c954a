"""The ops as `unitrain.ops` exports them: with PyTorch's arguments besides their own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unitrain.ops import (
    activations,
    composed_norms,
    elementwise,
    functions,
    indexing,
    norms,
    ordering,
    padding,
    rearranging,
    reductions,
    sampling,
    scattering,
    shapes,
    statistics,
)
from unitrain.ops.interpreter import shape_error
from unitrain.ops.ordering import ValuesAndIndices
from unitrain.ops.primitive import normalize_axis
from unitrain.ops.pytorch.keywords import either, renamed
from unitrain.ops.tensors import Axes, Tensor

# Only the keywords' names differ.

all = renamed(reductions.all)
any = renamed(reductions.any)
argmax = renamed(reductions.argmax)
argmin = renamed(statistics.argmin)
argsort = renamed(ordering.argsort, "stable")
chunk = renamed(rearranging.chunk)
clip = renamed(elementwise.clip)
concat = renamed(shapes.concat)
cosine_similarity = renamed(statistics.cosine_similarity)
cumsum = renamed(ordering.cumsum)
flatten = renamed(shapes.flatten)
flip = renamed(ordering.flip)
log_softmax = renamed(activations.log_softmax)
logsumexp = renamed(statistics.logsumexp)
mean = renamed(reductions.mean)
norm = renamed(statistics.norm)
permute = renamed(shapes.permute)
repeat_interleave = renamed(rearranging.repeat_interleave)
roll = renamed(ordering.roll)
softmax = renamed(activations.softmax)
sort = renamed(ordering.sort, "stable")
split = renamed(shapes.split)
stack = renamed(shapes.stack)
sum = renamed(reductions.sum)
topk = renamed(ordering.topk, "sorted")
transpose = renamed(shapes.transpose)
unbind = renamed(rearranging.unbind)
unflatten = renamed(rearranging.unflatten)
unsqueeze = renamed(shapes.unsqueeze)

dropout = renamed(activations.dropout, "inplace")
elu = renamed(functions.elu, "inplace")
hardsigmoid = renamed(activations.hardsigmoid, "inplace")
hardswish = renamed(activations.hardswish, "inplace")
leaky_relu = renamed(activations.leaky_relu, "inplace")
mish = renamed(functions.mish, "inplace")
relu = renamed(activations.relu, "inplace")
relu6 = renamed(activations.relu6, "inplace")
silu = renamed(activations.silu, "inplace")


# PyTorch's spelling takes other arguments, or means something else.


def _extreme(
    reduce: Callable[..., Tensor], find: Callable[..., Tensor], of_two: Callable[..., Tensor]
) -> Callable[..., Tensor | ValuesAndIndices]:
    def extreme(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor | ValuesAndIndices:
        if isinstance(dim, Tensor):
            return of_two(x, dim)
        if dim is None:
            return reduce(x, None, keepdim)
        indices = find(x, dim, keepdims=True)
        found = indexing.take_along_inside(x, indices, dim), indices
        return ValuesAndIndices(*(each if keepdim else each.squeeze(dim) for each in found))

    return extreme


def _second_is_tensor(x: Any = None, second: Any = None, *_: Any) -> bool:
    return isinstance(second, Tensor)


def _second_is_float(x: Any = None, second: Any = None, *_: Any) -> bool:
    return isinstance(second, float)


def _second_is_shape(x: Any = None, second: Any = None, *_: Any) -> bool:
    return isinstance(second, int | Sequence)


def _second_is_flat(x: Any = None, second: Any = None, *_: Any) -> bool:
    return isinstance(second, Sequence) and len(second) > 0 and not hasattr(second[0], "__len__")


def _first_is_size(first: Any = (), *_: Any) -> bool:
    return not isinstance(first, Sequence | np.ndarray)


def _of_sizes(create: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`create` takes a shape, and the result also its sizes one by one."""
    return either(create, lambda *sizes, **options: create(sizes, **options), _first_is_size)


@renamed
def pytorch_var(
    x: Tensor,
    dim: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    if dim is True or dim is False:
        return pytorch_var(x, None, bool(dim))
    return statistics.corrected_var(x, dim, keepdim, unbiased if correction is None else correction)


def _squeeze(x: Tensor, dim: int | Sequence[int] = ()) -> Tensor:
    """An axis of another size than 1 stays."""
    named = {normalize_axis(axis, x.ndim) for axis in ([dim] if isinstance(dim, int) else dim)}
    return x.reshape([n for axis, n in enumerate(x.shape) if axis not in named or n != 1])


def _normalize(x: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    return x / elementwise.maximum(statistics.norm(x, p, dim, keepdims=True), eps)


def _one_hot(labels: Tensor, num_classes: int) -> Tensor:
    if num_classes < 1:
        raise shape_error(
            f"one_hot got num_classes={num_classes}.",
            "Give their number: a shape cannot depend on the labels.",
        )
    return indexing.one_hot(labels, num_classes).astype("int64")


def _pad(
    x: Tensor, pad: Sequence[int], mode: padding.PadMode = "constant", value: float | None = None
) -> Tensor:
    """The widths start at the last axis, and a negative one cuts."""
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise shape_error(
            f"pad got the widths {pad} for shape {x.shape}.",
            "Give (left, right, top, bottom, ...), with two for each of the last axes.",
        )
    pairs = np.reshape(pad, (-1, 2))[::-1]
    x = x[(..., *(slice(-a or None, b or None) for a, b in np.minimum(pairs, 0).tolist()))]
    return padding.pad(x, np.maximum(pairs, 0).tolist(), value or 0, mode)


def _layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    weight = ones(normalized_shape) if weight is None else weight
    return norms.layer_norm(x, weight, zeros(normalized_shape) if bias is None else bias, eps)


def _rms_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    weight = ones(normalized_shape) if weight is None else weight
    return composed_norms.rms_norm(x, weight, composed_norms.FLOAT32_EPS if eps is None else eps)


def _scatter(x: Tensor, dim: int, index: Any, src: Any = None, value: Any = None) -> Tensor:
    return scattering.scatter(x, dim, index, value if src is None else src)


def _scatter_add(x: Tensor, dim: int, index: Any, src: Tensor) -> Tensor:
    return scattering.scatter_add(x, dim, index, src)


max = either(
    reductions.max,
    _extreme(reductions.max, reductions.argmax, elementwise.maximum),
    _second_is_tensor,
)
min = either(
    reductions.min,
    _extreme(reductions.min, statistics.argmin, elementwise.minimum),
    _second_is_tensor,
)
var = either(reductions.var, pytorch_var)
squeeze = either(shapes.squeeze, _squeeze)
normalize = either(composed_norms.normalize, _normalize, _second_is_float)
one_hot = either(indexing.one_hot, _one_hot)
scatter = either(scattering.scatter, _scatter)
scatter_add = either(scattering.scatter_add, _scatter_add)
pad: Callable[..., Tensor] = either(padding.pad, _pad, _second_is_flat)
layer_norm: Callable[..., Tensor] = either(norms.layer_norm, _layer_norm, _second_is_shape)
rms_norm: Callable[..., Tensor] = either(composed_norms.rms_norm, _rms_norm, _second_is_shape)
zeros = _of_sizes(shapes.zeros)
ones = _of_sizes(shapes.ones)
rand = _of_sizes(sampling.rand)
randn = _of_sizes(sampling.randn)
