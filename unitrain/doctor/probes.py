"""A small computation for each primitive op. A probe's name starts with that op's."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from unitrain import ops, optim
from unitrain.doctor import stateful
from unitrain.ops.effects import after
from unitrain.ops.selection import largest, nms
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer, Parameter
from unitrain.utils.lazy_tensor import BFLOAT16

Draw = Callable[[np.random.Generator], Any]


class Probe(NamedTuple):
    function: Callable[..., Any]
    """Returns a tensor, or a tuple of them whose first is the one to differentiate."""
    draws: tuple[Draw, ...]
    reference: Callable[..., Any] | None = None
    """The same in other ops, where NumPy's executor cannot stand for the function."""
    differentiable: bool = True


def inputs_of(name: str) -> list[Array]:
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return [np.array(draw(rng)) for draw in PROBES[name].draws]


def _probe(function: Callable[..., Any], *draws: Draw, **options: Any) -> Probe:
    return Probe(function, draws, **options)


def _floats(*shape: int, low: float = -2, high: float = 2) -> Draw:
    return lambda rng: rng.uniform(low, high, shape).astype(np.float32)


def _integers(*shape: int, low: int = 0, high: int = 3, dtype: str = "int64") -> Draw:
    return lambda rng: rng.integers(low, high, shape).astype(dtype)


def _looks_uniform() -> Tensor:
    """Each bound is more than six standard errors from the true mean or variance."""
    x = ops.uniform((64, 64))
    moments = (ops.abs(x.mean() - 1 / 2) < 0.03) & (ops.abs(ops.var(x) - 1 / 12) < 0.01)
    return moments & (ops.min(x) >= 0) & (x.max() < 1)


def _bfloat16(*shape: int) -> Tensor:
    return Parameter(np.random.default_rng(0).normal(size=shape).astype(BFLOAT16))


def _labels(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    """Labels and positions go through these ops, and cards have fewer kernels for integers."""
    arithmetic = a + b, a - b, a * b, -a, ops.abs(a), ops.maximum(a, b), ops.minimum(a, b)
    return *arithmetic, a == b, a < b, a <= b, ops.where(a < b, a, b), a.sum(0), a.max(0)


_X, _ROW, _WIDE = _floats(3, 4), _floats(4), _floats(4, 6, low=-8, high=8)
_POSITIVE, _CUBE = _floats(3, 4, low=0.5), _floats(2, 3, 4)
_FLAGS, _IMAGES = _integers(3, 4, high=2, dtype="bool"), _floats(2, 2, 5, 6)
_CHANNELS, _EACH, _POINT = _floats(2, 3, 2, 3), _floats(3), np.array([-1, 0.5, 2], "float32")
_QUERIES, _KEYS = _floats(1, 2, 3, 64, low=-1, high=1), _floats(1, 1, 3, 64, low=-1, high=1)
_SEEN = np.array([[True, False, True], [False, False, False], [True, True, True]])
_MIXING = (np.eye(3) + 0.25).astype(np.float32).reshape(3, 3, 1, 1)
_LEVELS, _STATE = _integers(3, 4, dtype="float32"), _floats(2, 2)

PROBES: dict[str, Probe] = {
    **{
        name: _probe(getattr(ops, name), _X)
        for name in (
            *("negative", "abs", "exp", "sin", "cos", "erf", "floor", "tanh", "sigmoid"),
            *("silu", "gelu", "copy", "ones_like"),
        )
    },
    **{
        name: _probe(getattr(ops, name), _WIDE)
        for name in ("relu", "relu6", "leaky_relu", "hardsigmoid", "hardswish")
    },
    **{
        name: _probe(getattr(ops, name), _X, _ROW)
        for name in ("add", "subtract", "multiply", "maximum", "minimum")
    },
    **{
        name: _probe(getattr(ops, name), _LEVELS, _LEVELS)
        for name in ("equal", "less", "less_equal")
    },
    **{
        f"add and others, {dtype}": _probe(_labels, *[_integers(3, 4, low=-3, dtype=dtype)] * 2)
        for dtype in ("int32", "int64")
    },
    "log": _probe(ops.log, _POSITIVE),
    "sqrt": _probe(ops.sqrt, _POSITIVE),
    "divide": _probe(ops.divide, _ROW, _POSITIVE),
    "power": _probe(ops.power, _POSITIVE, _ROW),
    "floor_divide": _probe(lambda x: x // 3, _integers(3, 4, low=-9, high=9)),
    "logical_and": _probe(ops.logical_and, _FLAGS, _FLAGS),
    "logical_or": _probe(ops.logical_or, _FLAGS, _FLAGS),
    "logical_not": _probe(ops.logical_not, _FLAGS),
    "where": _probe(ops.where, _FLAGS, _X, _ROW),
    "all_finite": _probe(
        lambda x, scales: tuple(ops.all_finite(x, x * scale) for scale in ops.split(scales, 1)),
        *(_X, lambda _: np.array([1, np.inf, np.nan], "float32")),
    ),
    "cast": _probe(
        lambda x, n: (x.astype("int32"), x.astype("int64"), n.astype("float32"), n.astype("bool")),
        _WIDE,
        _integers(3, 4),
    ),
    "detach": _probe(lambda x: x * x.detach(), lambda _: _POINT, reference=lambda x: x * _POINT),
    "softmax": _probe(lambda x: ops.softmax(x, 1), _CUBE),
    "log_softmax": _probe(ops.log_softmax, _WIDE),
    "reshape": _probe(lambda x: x.reshape(4, 6), _CUBE),
    "permute": _probe(lambda x: ops.permute(x, (2, 0, 1)), _CUBE),
    "broadcast_to": _probe(lambda x: ops.broadcast_to(x, (2, 3, 4)), _floats(3, 1)),
    "concat": _probe(lambda a, b: ops.concat([a, b], 1), _X, _floats(3, 2)),
    "slice": _probe(lambda x: x[:, 1:3], _CUBE),
    "slice with a step": _probe(lambda x: x[..., 1::2], _CUBE),
    "take": _probe(lambda x, n: ops.take(x, n, 1), _CUBE, _integers(5)),
    "take_along_axis": _probe(lambda x, n: ops.take_along_axis(x, n, 1), _X, _integers(3, 5)),
    "sum": _probe(lambda x: x.sum((0, 2)), _CUBE),
    "mean": _probe(lambda x: x.mean((0, 2), keepdims=True), _CUBE),
    "max": _probe(lambda x: x.max(1), _CUBE),
    "argmax": _probe(lambda x: ops.argmax(x, 1), _CUBE),
    "argsort": _probe(lambda x: ops.sort(x, 1), _CUBE),
    "argsort with ties": _probe(ops.argsort, _integers(2, 40, dtype="float32")),
    "largest": _probe(partial(largest, count=5), _integers(2, 40, dtype="float32")),
    "nms": _probe(
        lambda x, n: nms(ops.concat([x, x + 4], 2), n, classes=2, iou=0.3, count=3),
        _integers(2, 6, 2, dtype="float32"),
        _integers(2, 6, low=-1, high=2),
    ),
    "cumsum": _probe(lambda x, n: (ops.cumsum(x, 1), ops.cumsum(n, 0)), _CUBE, _integers(3, 4)),
    "scatter_add": _probe(lambda x, n, y: ops.scatter_add(x, 1, n, y), _X, _integers(3, 4), _X),
    "lstm": _probe(
        partial(ops.lstm, lengths=[3, 2]),
        _CUBE,
        _STATE,
        _STATE,
        _floats(8, 4),
        _floats(8, 2),
        _floats(8),
    ),
    "gru": _probe(ops.gru, _CUBE, _STATE, _floats(6, 4), _floats(6, 2), _floats(6), _floats(6)),
    "ctc": _probe(
        lambda x: ops.ctc_loss(ops.log_softmax(x), [[1, 1], [2, 0]], [4, 3], [2, 1]),
        _floats(4, 2, 3),
    ),
    "matmul": _probe(ops.matmul, _X, _floats(4, 2)),
    "matmul in batches": _probe(ops.matmul, _CUBE, _floats(2, 4, 2)),
    "linear": _probe(ops.linear, _X, _floats(2, 4), _floats(2)),
    "conv2d": _probe(partial(ops.conv2d, padding=1), _IMAGES, _floats(3, 2, 3, 3), _EACH),
    "conv2d with a stride": _probe(partial(ops.conv2d, stride=2), _IMAGES, _floats(3, 2, 3, 2)),
    "conv2d dilated": _probe(partial(ops.conv2d, dilation=2), _IMAGES, _floats(3, 2, 2, 2)),
    "conv2d depthwise": _probe(partial(ops.conv2d, groups=2), _IMAGES, _floats(2, 1, 3, 3)),
    "conv2d grouped": _probe(
        partial(ops.conv2d, groups=2), _floats(2, 4, 3, 3), _floats(6, 2, 2, 2)
    ),
    "max_pool2d": _probe(lambda x: ops.max_pool2d(x, 2), _IMAGES),
    "max_pool2d padded": _probe(lambda x: ops.max_pool2d(x, 3, 2, 1), _IMAGES),
    "avg_pool2d": _probe(lambda x: ops.avg_pool2d(x, 2), _IMAGES),
    "avg_pool2d padded": _probe(lambda x: ops.avg_pool2d(x, 3, 2, 1), _IMAGES),
    "resize nearest": _probe(lambda x: ops.resize(x, (4, 6)), _CHANNELS),
    "resize bilinear": _probe(lambda x: ops.resize(x, (5, 4), "bilinear"), _CHANNELS),
    "layer_norm": _probe(ops.layer_norm, _X, _ROW, _ROW),
    "rms_norm": _probe(ops.rms_norm, _X, _ROW),
    "cross_entropy": _probe(ops.cross_entropy, _X, _integers(3)),
    "attention": _probe(
        partial(ops.scaled_dot_product_attention, is_causal=True, enable_gqa=True, causal_offset=1),
        *(_floats(1, 2, 2, 3), _floats(1, 1, 3, 3), _floats(1, 1, 3, 3)),
    ),
    "attention with wide heads": _probe(
        partial(ops.scaled_dot_product_attention, is_causal=True, enable_gqa=True),
        *(_QUERIES, _KEYS, _KEYS),
    ),
    "attention both ways": _probe(
        partial(ops.scaled_dot_product_attention, scale=0.1), _KEYS, _KEYS, _KEYS
    ),
    "attention with a mask": _probe(
        partial(ops.scaled_dot_product_attention, attn_mask=_SEEN), _KEYS, _KEYS, _KEYS
    ),
    "cross_entropy far off": _probe(
        lambda x: ops.cross_entropy(x * 100, ops.tensor([0, 1])) / 100,
        lambda _: np.array([[-1, 1, 0.99], [0.5, 0.51, -1]], "float32"),
    ),
    "batch_norm_train after conv2d": _probe(
        *(stateful.deferred_norm, _CHANNELS, lambda _: _MIXING, _EACH, _EACH),
        reference=lambda x, mixing, *rest: stateful.train_norm_spelt_out(
            ops.conv2d(x, mixing), *rest
        ),
    ),
    "all_finite or the status flag": _probe(
        stateful.overflow_is_noticed,
        _POSITIVE,
        reference=lambda x: (ops.tensor(True), ops.tensor(False)),
    ),
    "batch_norm": _probe(
        lambda x, weight, bias: ops.batch_norm(x, Buffer(_POINT), Buffer(_POINT**2), weight, bias),
        *(_CHANNELS, _EACH, _EACH),
    ),
    "batch_norm_train": _probe(
        stateful.train_norm, _CHANNELS, _EACH, _EACH, reference=stateful.train_norm_spelt_out
    ),
    "bfloat16_matmul": _probe(lambda x: ops.linear(x, _bfloat16(5, 4)) @ _bfloat16(5, 2), _X),
    "bfloat16_take": _probe(lambda rows: _bfloat16(3, 4)[rows] * _bfloat16(4), _integers(5)),
    "add after another op": _probe(lambda x, y: after(x, y * y) + y, _X, _ROW),
    "all_reduce": _probe(ops.all_reduce, _X, reference=lambda x: x),
    "random_uniform": _probe(_looks_uniform, reference=lambda: ops.tensor(True)),
}
PROBES |= {
    name: probe._replace(differentiable=False)
    for name, probe in {
        "assign under a condition": _probe(stateful.assigned_if, _X),
        "adam_update": _probe(
            stateful.adam_step, _X, _X, _POSITIVE, _X, reference=stateful.adam_spelt_out
        ),
        "adam_update of many": _probe(
            partial(stateful.flat_steps, partial(optim.AdamW, eps=0.01, weight_decay=0.1)),
            *(_X, _ROW, _X, _ROW),
            reference=stateful.two_adam_steps,
        ),
        **{
            f"momentum_update of many{', Nesterov' * nesterov}": _probe(
                partial(
                    stateful.flat_steps,
                    partial(optim.Momentum, nesterov=nesterov, weight_decay=0.1),
                ),
                *(_X, _ROW, _X, _ROW),
                reference=partial(stateful.two_momentum_steps, nesterov),
            )
            for nesterov in (False, True)
        },
        **{
            name: _probe(
                partial(stateful.momentum_step, nesterov=nesterov),
                *(_X, _X, _X),
                reference=partial(stateful.momentum_spelt_out, nesterov=nesterov),
            )
            for name, nesterov in (("momentum_update", False), ("momentum_update Nesterov", True))
        },
    }.items()
}
