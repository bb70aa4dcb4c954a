"""The definitions of the ops, in float64 NumPy. Nothing here uses unitrain."""

import itertools
import math

import numpy as np
from scipy import special


def both(value):
    return (value, value) if isinstance(value, int) else tuple(value)


def relu(x):
    return np.maximum(x, 0.0)


def relu6(x):
    return np.clip(x, 0.0, 6.0)


def leaky_relu(x, slope=0.01):
    return np.where(x > 0, x, slope * x)


def silu(x):
    return x * special.expit(x)


def gelu(x):
    return x * special.ndtr(x)


def hardsigmoid(x):
    return relu6(x + 3) / 6


def hardswish(x):
    return x * hardsigmoid(x)


def linear(x, weight, bias=0.0):
    return np.einsum("...i,oi->...o", x, weight) + bias


def _taps(x, kernel, stride, padding, dilation=1, fill=0.0):
    """Yield each place in the window, and the pixels that it meets as the window moves."""
    kernel, stride, padding, dilation = map(both, (kernel, stride, padding, dilation))
    padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    rows, columns = (
        np.arange(0, padded.shape[2 + a] - dilation[a] * (kernel[a] - 1), stride[a]) for a in (0, 1)
    )
    for i, j in itertools.product(*map(range, kernel)):
        yield i, j, padded[:, :, rows[:, None] + i * dilation[0], columns + j * dilation[1]]


def conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    grouped = weight.reshape(groups, -1, *weight.shape[1:])
    total = 0.0
    for i, j, pixels in _taps(x, weight.shape[2:], stride, padding, dilation):
        pixels = pixels.reshape(len(x), groups, -1, *pixels.shape[2:])
        total = total + np.einsum("ngchw,goc->ngohw", pixels, grouped[..., i, j])
    total = total.reshape(len(x), len(weight), *total.shape[3:])
    return total if bias is None else total + bias[:, None, None]


def max_pool2d(x, kernel_size, stride=None, padding=0):
    taps = _taps(x, kernel_size, stride or kernel_size, padding, fill=-np.inf)
    return np.max([pixels for _, _, pixels in taps], axis=0)


def avg_pool2d(x, kernel_size, stride=None, padding=0):
    taps = _taps(x, kernel_size, stride or kernel_size, padding)
    return np.mean([pixels for _, _, pixels in taps], axis=0)


def adaptive_avg_pool2d(x, output_size):
    for axis, cells in enumerate(both(output_size), start=2):
        old = x.shape[axis]
        spans = [range(c * old // cells, math.ceil((c + 1) * old / cells)) for c in range(cells)]
        x = np.stack([x.take(span, axis).mean(axis) for span in spans], axis)
    return x


def resize(x, size, mode="nearest"):
    for axis, new in enumerate(both(size), start=2):
        old = x.shape[axis]
        if mode == "nearest":
            x = x.take([place * old // new for place in range(new)], axis)
            continue
        lines = []
        for place in range(new):
            low, share = divmod(max((place + 0.5) * old / new - 0.5, 0), 1)
            near, far = x.take(int(low), axis), x.take(min(int(low) + 1, old - 1), axis)
            lines.append((1 - share) * near + share * far)
        x = np.stack(lines, axis)
    return x


def batch_norm(x, weight, bias, mean, variance, eps=1e-5):
    normal = (np.moveaxis(x, 1, -1) - mean) / np.sqrt(variance + eps)
    return np.moveaxis(normal * weight + bias, -1, 1)


def batch_norm_train(x, weight, bias, *running, eps=1e-5):
    others = (0, *range(2, x.ndim))
    return batch_norm(x, weight, bias, x.mean(others), x.var(others), eps)


def layer_norm(x, weight, bias, eps=1e-5):
    axes = tuple(range(-weight.ndim, 0))
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return (x - mean) / np.sqrt(variance + eps) * weight + bias


def cross_entropy(logits, target, label_smoothing=0.0, reduction="mean"):
    classes = logits.shape[1]
    if target.dtype.kind == "i":
        target = np.moveaxis(np.eye(classes)[target], -1, 1)
    target = (1 - label_smoothing) * target + label_smoothing / classes
    losses = -(target * special.log_softmax(logits, axis=1)).sum(1)
    return {"mean": np.mean, "sum": np.sum, "none": np.asarray}[reduction](losses)


def finite_differences(function, arrays, position, step=1e-6):
    """Return the gradient of a scalar function for the argument at `position`."""
    arrays = [np.array(array) for array in arrays]
    x = arrays[position]
    gradient = np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        centre = x[index]
        x[index] = centre + step
        above = function(*arrays)
        x[index] = centre - step
        gradient[index] = (above - function(*arrays)) / (2 * step)
        x[index] = centre
    return gradient
