"""A NumPy runtime. It has no gradients; it checks exports and scores predictions on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from unitrain.backend import EagerRuntime, Lowerings, Slot
from unitrain.graph import recurrences
from unitrain.graph.function import Function
from unitrain.ops.interpreter import Call, Handle, model_error
from unitrain.ops.spatial import Interpolation, Pair, bilinear_matrix, nearest_sources
from unitrain.ops.spec import Array, Shape, dtype_name

lowering = Lowerings("NumPy", recurrences.lowering)


class _HostSlot(Slot):
    def __init__(self, array: Array) -> None:
        self.handle = array

    def read(self) -> Array:
        return np.array(self.handle)

    def write(self, array: Array) -> None:
        self.handle[...] = array


class _NumpyRuntime(EagerRuntime):
    def __init__(self, float32_as: str) -> None:
        self._dtypes = {"float32": float32_as}

    def allocate(self, array: Array) -> Slot:
        return _HostSlot(self.upload(array))

    def upload(self, array: Array) -> Handle:
        return array.astype(self._dtypes.get(dtype_name(array.dtype), array.dtype), order="C")

    def read(self, handle: Handle) -> Array:
        return np.array(handle)

    def apply(self, call: Call, inputs: Sequence[Handle]) -> Sequence[Handle]:
        dtypes = (self._dtypes.get(spec.dtype, spec.dtype) for spec in call.outputs)
        # Devices overflow without a word, and so does this.
        with np.errstate(all="ignore"):
            return list(map(np.asarray, lowering.lower(call, call, inputs), dtypes))

    def differentiate(
        self, loss_of: Callable[[Sequence[Handle]], Handle], inputs: Sequence[Handle]
    ) -> Sequence[Handle]:
        raise model_error("NumPy cannot differentiate.", "Compile the function for a backend.")


_RUNTIME = _NumpyRuntime("float32")
FLOAT64 = _NumpyRuntime("float64")
"""Computes float32 tensors in float64, as a reference."""


def on_host(function: Callable[..., Any]) -> Function:
    """Like `compile`, but the result runs on NumPy and needs no framework."""
    return Function(function, _RUNTIME)


_erf = np.vectorize(math.erf, otypes=[np.float64])
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("negative", "abs", "exp", "log", "sqrt", "sin", "cos", "tanh", "floor", "copy"),
            *("add", "subtract", "multiply", "divide", "floor_divide", "power", "matmul"),
            *("maximum", "minimum", "equal", "less", "less_equal", "where", "ones_like"),
            *("logical_and", "logical_or", "logical_not", "argmax", "take", "take_along_axis"),
        )
    },
    "erf": _erf,
    "detach": lambda x: x,
    "cast": lambda x, dtype: x.astype(dtype),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, slope * x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "all_finite": lambda *xs: all(np.isfinite(x).all() for x in xs),
    "reshape": lambda x, shape: x.reshape(shape),
    "permute": lambda x, axes: x.transpose(axes),
    "concat": lambda *xs, axis: np.concatenate(xs, axis),
    "slice": lambda x, axis, start, stop, step: x.take(range(start, stop, step), axis),
    "sum": lambda x, axes, keepdims: x.sum(axes, keepdims=keepdims),
    "mean": lambda x, axes, keepdims: x.mean(axes, keepdims=keepdims),
    "max": lambda x, axes, keepdims: x.max(axes, keepdims=keepdims),
    "cumsum": np.cumsum,
    "argsort": lambda x: np.argsort(x, kind="stable"),
    "linear": lambda x, weight, bias=0: x @ weight.T + bias,
    "assign": np.copyto,
}
for _name, _function in _FUNCTIONS.items():
    lowering.table[_name] = lambda call, *args, _f=_function, **attrs: _f(*args, **attrs)


@lowering
def broadcast_to(call: Call, x: Array, *, shape: Shape) -> Array:
    return np.broadcast_to(x, call.outputs[0].shape)


@lowering
def scatter_add(call: Call, x: Array, positions: Array, source: Array) -> Array:
    total = x.copy()
    np.add.at(total, (np.arange(len(x))[:, None], positions), source)
    return total


@lowering
def log_softmax(call: Call, x: Array, *, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@lowering
def softmax(call: Call, x: Array, *, axis: int) -> Any:
    return np.exp(log_softmax(call, x, axis=axis))


def _windows(x: Array, span: Sequence[int], stride: Pair, padding: Pair, fill: float = 0) -> Array:
    """Return a view of shape (batch, channels, rows, columns, *span)."""
    padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    return sliding_window_view(padded, tuple(span), (2, 3))[:, :, :: stride[0], :: stride[1]]  # type: ignore[call-overload,no-any-return]


@lowering
def conv2d(
    call: Call,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Any:
    span = [d * (k - 1) + 1 for d, k in zip(dilation, weight.shape[2:], strict=True)]
    windows = _windows(x, span, stride, padding)[..., :: dilation[0], :: dilation[1]]
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), groups, weight[0].size, -1)
    y = (weight.reshape(groups, -1, weight[0].size) @ columns).reshape(call.outputs[0].shape)
    return y if bias is None else y + bias[:, None, None]


@lowering
def max_pool2d(call: Call, x: Array, *, kernel: Pair, stride: Pair, padding: Pair) -> Any:
    return _windows(x, kernel, stride, padding, -np.inf).max((4, 5))


@lowering
def avg_pool2d(call: Call, x: Array, *, kernel: Pair, stride: Pair, padding: Pair) -> Any:
    return _windows(x, kernel, stride, padding).mean((4, 5))


@lowering
def resize(call: Call, x: Array, *, size: Pair, mode: Interpolation) -> Any:
    rows, columns = zip(x.shape[2:], size, strict=True)
    if mode == "nearest":
        return x.take(nearest_sources(*rows), 2).take(nearest_sources(*columns), 3)
    return bilinear_matrix(*rows) @ x @ bilinear_matrix(*columns).T


@lowering
def batch_norm(call: Call, x: Array, *per_channel: Array, eps: float) -> Any:
    weight, bias, mean, variance = (array[:, None, None] for array in per_channel)
    return (x - mean) / np.sqrt(variance + eps) * weight + bias


@lowering
def layer_norm(call: Call, x: Array, weight: Array, bias: Array, *, eps: float) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + eps) * weight + bias
