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


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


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
    return reduced(-(target * special.log_softmax(logits, axis=1)).sum(1), reduction)


def reduced(losses, reduction="mean"):
    return {"mean": np.mean, "sum": np.sum, "none": np.asarray}[reduction](losses)


def weighted_cross_entropy(logits, labels, weight=None, ignore_index=None, label_smoothing=0.0):
    classes = logits.shape[1]
    weight = np.ones(classes) if weight is None else np.array(weight)
    rows = np.moveaxis(special.log_softmax(logits, axis=1), 1, -1)[labels != ignore_index]
    kept = labels[labels != ignore_index]
    target = (1 - label_smoothing) * np.eye(classes)[kept] + label_smoothing / classes
    return -(weight * target * rows).sum() / weight[kept].sum()


def conv1d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    settings = (stride, 1), (padding, 0), (dilation, 1), groups
    return conv2d(x[..., None], weight[..., None], bias, *settings)[..., 0]


def conv_transpose(
    x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1
):
    """Add each pixel, times the kernel, into its own window of the output."""
    stride, padding, extra, dilation = (
        np.broadcast_to(value, x.ndim - 2) for value in (stride, padding, output_padding, dilation)
    )
    last = (np.array(x.shape[2:]) - 1) * stride
    size = last + (np.array(weight.shape[2:]) - 1) * dilation + 1 + extra
    pixels = x.reshape(len(x), groups, -1, *x.shape[2:])
    total = np.zeros((len(x), groups, weight.shape[1], *size))
    for tap in np.ndindex(weight.shape[2:]):
        factors = weight[(..., *tap)].reshape(groups, -1, weight.shape[1])
        places = map(slice, tap * dilation, tap * dilation + last + 1, stride)
        total[(..., *places)] += np.einsum("ngc...,gco->ngo...", pixels, factors)
    total = total.reshape(len(x), -1, *size)[(..., *map(slice, padding, size - padding))]
    return total if bias is None else total + bias.reshape(-1, *[1] * (x.ndim - 2))


def _cubic(distance, a=-0.75):
    """Keys's kernel (1981)."""
    if distance <= 1:
        return (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    return a * distance**3 - 5 * a * distance**2 + 8 * a * distance - 4 * a


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=False):
    for axis, given in enumerate(np.broadcast_to(size or scale_factor, x.ndim - 2), start=2):
        old, lines = x.shape[axis], []
        new = given if size else math.floor(old * given)
        for place in range(new):
            if mode == "nearest":
                lines.append(x.take(place * old // new if size else int(place / given), axis))
                continue
            centre = (place + 0.5) * (old / new if size else 1 / given) - 0.5
            centre = place * (old - 1) / max(new - 1, 1) if align_corners else centre
            low = math.floor(centre)
            weights = {low: 1 - centre + low, low + 1: centre - low}
            if mode == "bicubic":
                weights = {at: _cubic(abs(at - centre)) for at in range(low - 1, low + 3)}
            lines.append(sum(w * x.take(at, axis, mode="clip") for at, w in weights.items()))
        x = np.stack(lines, axis)
    return x


def group_norm(x, weight=1.0, bias=0.0, num_groups=1, eps=1e-5):
    groups = x.reshape(len(x), num_groups, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + eps)
    return np.moveaxis(np.moveaxis(normal.reshape(x.shape), 1, -1) * weight + bias, -1, 1)


def rms_norm(x, weight, eps=2**-23):
    axes = tuple(range(-weight.ndim, 0))
    return x * weight / np.sqrt(np.mean(x**2, axes, keepdims=True) + eps)


def attention(
    query, key, value, attn_mask=0.0, is_causal=False, scale=None, enable_gqa=False, causal_offset=0
):
    if enable_gqa:
        key, value = (np.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = np.einsum("...qd,...kd->...qk", query, key) * (scale or query.shape[-1] ** -0.5)
    is_boolean = np.asarray(attn_mask).dtype == bool
    scores = scores + (np.where(attn_mask, 0, -np.inf) if is_boolean else attn_mask)
    if is_causal:
        scores = scores + np.triu(np.full(scores.shape[-2:], -np.inf), 1 + causal_offset)
    weights = np.exp(scores)
    return (weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)) @ value


def multihead_attention(inputs, weights, heads, added=0.0, is_causal=False):
    """`added` broadcasts to (batch, heads, queries, keys)."""
    in_weight, in_bias, *out = weights
    projected = map(linear, inputs, np.split(in_weight, 3), np.split(in_bias, 3))
    query, key, value = (np.stack(np.split(x, heads, -1), 1) for x in projected)
    mixed = attention(query, key, value, added, is_causal)
    return linear(np.concatenate(list(mixed.swapaxes(0, 1)), -1), *out)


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
