"""The ops of `unitrain.ops` from their definitions, in float64 and for `autograd` to differentiate.

Nothing here uses unitrain.
"""

import itertools
import math
from contextvars import ContextVar

import autograd.numpy as np
import numpy
from autograd.scipy.special import erf
from autograd.tracer import getval

from tests.conformance import reference

abs, sin, cos, exp, log, sqrt, tanh = np.abs, np.sin, np.cos, np.exp, np.log, np.sqrt, np.tanh
reshape, permute, stack, concat = np.reshape, np.transpose, np.stack, np.concatenate
sum, mean, max, min, var = np.sum, np.mean, np.max, np.min, np.var
maximum, minimum, clip, detach = np.maximum, np.minimum, np.clip, getval

# The oracle sets this to the function that adds its noise.
rounding = ContextVar("rounding", default=lambda x: x)


def copy(x):
    return x * 1.0


def where(condition, a, b):
    return condition * a + ~condition * b


def broadcast_to(x, shape):
    return x * np.ones(shape)


def all_finite(*tensors):
    return all(np.isfinite(x).all() for x in tensors)


def relu(x):
    return where(x > 0, x, 0.0)


def relu6(x):
    return where(x < 6, relu(x), 6.0)


def leaky_relu(x, slope):
    return where(x > 0, x, slope * x)


def sigmoid(x):
    return (1 + tanh(x / 2)) / 2


def silu(x):
    return x * sigmoid(x)


def gelu(x):
    return x * (1 + erf(x / math.sqrt(2))) / 2


def hardsigmoid(x):
    return relu6(x + 3) / 6


def hardswish(x):
    return x * hardsigmoid(x)


def softplus(x):
    return np.logaddexp(x, 0.0)


def log_softmax(x, axis):
    shifted = x - getval(x).max(axis, keepdims=True)
    return shifted - log(sum(exp(shifted), axis, keepdims=True))


def softmax(x, axis):
    return exp(log_softmax(x, axis))


def cross_entropy(logits, labels, label_smoothing):
    classes = logits.shape[1]
    target = numpy.moveaxis(numpy.eye(classes)[labels], -1, 1)
    target = (1 - label_smoothing) * target + label_smoothing / classes
    return -mean(sum(target * log_softmax(logits, 1), 1))


def matmul(a, b):
    return np.matmul(a, b)


def linear(x, weight, bias=0.0):
    return np.tensordot(x, weight, ([x.ndim - 1], [1])) + bias


def scaled_dot_product_attention(query, key, value, is_causal):
    scores = matmul(query, np.swapaxes(key, -1, -2)) / math.sqrt(query.shape[-1])
    blocked = numpy.triu(numpy.full(scores.shape[-2:], -1e9), 1) * is_causal
    return matmul(softmax(scores + blocked, -1), value)


def take(x, positions, axis):
    return x[(slice(None),) * axis + (positions,)]


def take_along_axis(x, positions, axis):
    places = list(numpy.indices(positions.shape))
    places[axis] = positions
    return x[tuple(places)]


def cumsum(x, axis):
    totals = np.tensordot(x, numpy.tri(x.shape[axis]), ([axis], [1]))
    return np.moveaxis(totals, -1, axis)


def sort(x, axis, descending):
    order = numpy.argsort(getval(-x if descending else x), axis, kind="stable")
    return take_along_axis(x, order, axis), order


def scatter_add(x, axis, positions, source):
    places = range(x.shape[axis])
    return x + stack([sum(source * (positions % len(places) == n), axis) for n in places], axis)


def lstm(x, h, c, weight_ih, weight_hh, bias_ih=0.0, bias_hh=0.0):
    states = []
    for step in range(x.shape[1]):
        gates = linear(x[:, step], weight_ih, bias_ih) + linear(h, weight_hh, bias_hh)
        i, f, g, o = np.split(gates, 4, 1)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        states.append(h := rounding.get()(sigmoid(o) * tanh(c)))
    return stack(states, 1), h, c


def gru(x, h, weight_ih, weight_hh, bias_ih=0.0, bias_hh=0.0):
    states = []
    for step in range(x.shape[1]):
        given = np.split(linear(x[:, step], weight_ih, bias_ih), 3, 1)
        recalled = np.split(linear(h, weight_hh, bias_hh), 3, 1)
        reset, update = sigmoid(given[0] + recalled[0]), sigmoid(given[1] + recalled[1])
        new = tanh(given[2] + reset * recalled[2])
        states.append(h := rounding.get()((1 - update) * new + update * h))
    return stack(states, 1), h


def pad(x, widths, value=0.0):
    widths = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    border = numpy.pad(numpy.zeros(x.shape), widths, constant_values=value)
    return np.pad(x, widths, "constant") + border


def _taps(x, kernel, stride, padding, dilation=(1, 1), fill=0.0):
    """Yield each place in the window, and the pixels that it meets as the window moves."""
    padded = pad(x, [(width, width) for width in padding], fill)
    for place in itertools.product(*map(range, kernel)):
        rows, columns = (
            slice(at * gap, size - (taps - 1 - at) * gap, step)
            for at, gap, size, taps, step in zip(
                place, dilation, padded.shape[2:], kernel, stride, strict=True
            )
        )
        yield place, padded[:, :, rows, columns]


def _per_channel(vector, x):
    return reshape(vector, (-1, *[1] * (x.ndim - 2)))


def conv2d(x, weight, bias=None, *, stride, padding, dilation, groups):
    taps = [pixels for _, pixels in _taps(x, weight.shape[2:], stride, padding, dilation)]
    size = taps[0].shape[2:]
    columns = reshape(stack(taps, 2), (len(x), groups, -1, math.prod(size)))
    y = matmul(reshape(weight, (groups, len(weight) // groups, -1)), columns)
    y = reshape(y, (len(x), len(weight), *size))
    return y if bias is None else y + _per_channel(bias, y)


def conv_transpose2d(x, weight, *, stride):
    """Add each pixel, times the kernel, into its own window of the result."""
    kernel, total = weight.shape[2:], 0.0
    for place in itertools.product(*map(range, kernel)):
        rows, columns = (
            numpy.eye((size - 1) * step + taps)[at::step][:size]
            for at, size, step, taps in zip(place, x.shape[2:], stride, kernel, strict=True)
        )
        part = np.einsum("nchw,co->nohw", x, weight[(slice(None), slice(None), *place)])
        total = total + matmul(matmul(rows.T, part), columns)
    return total


def max_pool2d(x, kernel, stride, padding):
    return max(stack([pixels for _, pixels in _taps(x, kernel, stride, padding, fill=-1e30)]), 0)


def avg_pool2d(x, kernel, stride, padding):
    return mean(stack([pixels for _, pixels in _taps(x, kernel, stride, padding)]), 0)


def _resampled(resample, x, size):
    """Resampling is linear along each axis, so the identity matrix gives its weights."""
    rows, columns = (
        resample(numpy.eye(old)[:, None, :, None], (new, 1))[:, 0, :, 0]
        for old, new in zip(x.shape[2:], size, strict=True)
    )
    return matmul(matmul(rows.T, x), columns)


def adaptive_avg_pool2d(x, size):
    return _resampled(reference.adaptive_avg_pool2d, x, size)


def resize(x, size, mode):
    return _resampled(lambda eye, new: reference.resize(eye, new, mode), x, size)


def _standardized(x, axes):
    # Float32 rounds the mean, which shifts all the elements the same way.
    return (x - rounding.get()(mean(x, axes, keepdims=True))) / sqrt(
        var(x, axes, keepdims=True) + 1e-5
    )


def batch_norm(x, running_mean, running_var, weight, bias, training):
    axes = (0, *range(2, x.ndim))
    if training:
        running_mean += 0.1 * (getval(x).mean(axes) - running_mean)
        running_var += 0.1 * (getval(x).var(axes, ddof=1) - running_var)
        y = _standardized(x, axes)
    else:
        y = (x - _per_channel(running_mean, x)) / sqrt(_per_channel(running_var, x) + 1e-5)
    return y * _per_channel(weight, x) + _per_channel(bias, x)


def _last_axes(x, weight):
    return tuple(range(x.ndim - weight.ndim, x.ndim))


def layer_norm(x, weight, bias):
    return _standardized(x, _last_axes(x, weight)) * weight + bias


def rms_norm(x, weight, eps):
    return x / sqrt(mean(x * x, _last_axes(x, weight), keepdims=True) + eps) * weight


def group_norm(x, groups, weight, bias):
    y = reshape(_standardized(reshape(x, (len(x), groups, -1)), 2), x.shape)
    return y * _per_channel(weight, x) + _per_channel(bias, x)


def optimizer_step(kind, settings, weight, gradient, state):
    """Return the new weight. `state` is this parameter's own, and is changed."""
    lr, decay = settings["lr"], settings.get("weight_decay", 0.0)
    if kind == "AdamW":
        weight = weight * (1 - lr * decay)
    else:
        gradient = gradient + decay * weight
    if kind == "SGD":
        return weight - lr * gradient
    if kind in ("Momentum", "Nesterov"):
        velocity = state["velocity"] = 0.9 * state.get("velocity", 0.0) + gradient
        return weight - lr * (gradient + 0.9 * velocity if kind == "Nesterov" else velocity)
    steps = state["steps"] = state.get("steps", 0) + 1
    first = state["mean"] = 0.9 * state.get("mean", 0.0) + 0.1 * gradient
    second = state["square"] = 0.999 * state.get("square", 0.0) + 0.001 * gradient**2
    return weight - lr * first / (1 - 0.9**steps) / (
        sqrt(second / (1 - 0.999**steps)) + settings["eps"]
    )
