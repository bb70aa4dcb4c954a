"""The relatives of `conv2d`, written with it so that they use its kernels on every target."""

import numpy as np

from unitrain.ops.indexing import take
from unitrain.ops.interpreter import shape_error
from unitrain.ops.padding import pad
from unitrain.ops.spatial import Pair, Size, conv2d, padded_for, pair, per_axis
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate (batch, channels, length) with a weight of shape (out, in / groups, width)."""
    _require_fit("conv1d", 3, x, weight, weight.shape[1] * groups if weight.ndim > 1 else 0)
    x, padding = padded_for(x, weight, padding, stride, dilation)
    (step,), (width,), (gap,) = _settings(1, stride, padding, dilation)
    settings = (1, step), (0, width), (1, gap)
    return conv2d(x.unsqueeze(2), weight.unsqueeze(2), bias, *settings, groups).squeeze(2)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """Like `conv2d`, for (batch, channels, depth, height, width)."""
    _require_fit("conv3d", 5, x, weight, weight.shape[1] * groups if weight.ndim > 1 else 0)
    x, padding = padded_for(x, weight, padding, stride, dilation)
    settings = _settings(3, stride, padding, dilation)
    step, width, gap = (each[0] for each in settings)
    taps = np.arange(weight.shape[2]) * gap
    starts = np.arange(0, int(x.shape[2]) + 2 * width - taps[-1], step)
    if not len(starts):
        raise shape_error(
            f"conv3d got an input of shape {x.shape}, less deep than its window of {taps[-1] + 1}.",
            "Use deeper volumes, more padding, or fewer layers that shrink them.",
        )
    # Each slice of the result is one image, and the slices that its window covers are channels.
    slices = take(pad(x, [(width, width), (0, 0), (0, 0)]), starts[:, None] + taps, 2)
    images = slices.transpose(1, 2).reshape(-1, x.shape[1] * len(taps), *x.shape[3:])
    steps, widths, gaps = (each[1:] for each in settings)
    y = conv2d(images, weight.flatten(1, 2), bias, steps, widths, gaps, groups)
    return y.reshape(x.shape[0], len(starts), *y.shape[1:]).transpose(1, 2)


def _settings(axes: int, stride: Size, padding: Size, dilation: Size) -> list[tuple[int, ...]]:
    named = (stride, "stride", 1), (padding, "padding", 0), (dilation, "dilation", 1)
    return [per_axis(value, axes, name, least) for value, name, least in named]


def conv_transpose1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 0,
    output_padding: int = 0,
    groups: int = 1,
    dilation: int = 1,
) -> Tensor:
    """Like `conv_transpose2d`, for (batch, channels, length)."""
    _require_fit("conv_transpose1d", 3, x, weight, len(weight))
    settings = (1, stride), (0, padding), (0, output_padding), groups, (1, dilation)
    return conv_transpose2d(x.unsqueeze(2), weight.unsqueeze(2), bias, *settings).squeeze(2)


def conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    """Spread each pixel over a window, with a weight of shape (in, out / groups, height, width).

    A side becomes (size - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1.
    """
    _require_fit("conv_transpose2d", 4, x, weight, len(weight))
    stride, dilation = pair(stride, "stride"), pair(dilation, "dilation")
    cut, extra = pair(padding, "padding", least=0), pair(output_padding, "output_padding", least=0)
    spans = np.multiply(dilation, np.subtract(weight.shape[2:], 1)) + 1
    size = np.subtract(x.shape[2:], 1) * stride + spans + extra - np.multiply(2, cut)
    if size.min() < 1 or (extra >= np.maximum(stride, dilation)).any():
        raise shape_error(
            f"conv_transpose2d got padding {cut} and output_padding {extra} for shape {x.shape}.",
            "padding must leave some output, and output_padding be below the stride or dilation.",
        )
    channels = weight.shape[1] * groups
    if len(weight) % groups or (bias is not None and bias.shape != (channels,)):
        raise shape_error(
            f"conv_transpose2d got a weight of shape {weight.shape} in {groups} group(s).",
            f"in_channels must be a multiple of groups, and a bias have shape ({channels},).",
        )
    y = _spread(x, weight, stride, dilation, groups)
    y = pad(y, [(0, int(short)) for short in np.maximum(size + cut - y.shape[2:], 0)])
    if tuple(size) != y.shape[2:]:
        y = y[:, :, cut[0] : cut[0] + size[0], cut[1] : cut[1] + size[1]]
    return y if bias is None else y + bias.reshape(-1, 1, 1)


def _spread(x: Tensor, weight: Tensor, stride: Pair, dilation: Pair, groups: int) -> Tensor:
    """Convolve once for each place within a stride, and interleave the results.

    Putting zeros between the pixels instead would cost stride squared times the work.
    """
    inputs, outputs, height, width = weight.shape
    rows, columns = map(_taps, (height, width), stride, dilation)
    flat = rows[:, None, :, None] * (width + 1) + columns[None, :, None, :]
    # The added row and column are the zeros that `_taps` points to.
    kernels = pad(weight, [(0, 1), (0, 1)]).reshape(inputs * outputs, -1)
    kernels = take(kernels, flat.ravel(), 1)
    kernels = kernels.reshape(groups, inputs // groups, outputs * stride[0] * stride[1], -1)
    kernels = kernels.transpose(1, 2).reshape(-1, inputs // groups, *flat.shape[2:])
    y = conv2d(x, kernels, padding=[taps - 1 for taps in flat.shape[2:]], groups=groups)
    batch, _, down, across = y.shape
    y = y.reshape(-1, *stride, down, across).permute(0, 3, 1, 4, 2)
    return y.reshape(batch, outputs * groups, down * stride[0], across * stride[1])


def _taps(kernel: int, stride: int, dilation: int) -> Array:
    """Return the elements of the kernel that reach each place, last first. `kernel` means none."""
    span = dilation * (kernel - 1) + 1
    elements = np.full(-(-span // stride) * stride, kernel)
    elements[:span:dilation] = range(kernel)
    return elements.reshape(-1, stride).T[:, ::-1]


def _require_fit(op: str, ndim: int, x: Tensor, weight: Tensor, channels: int) -> None:
    if not x.ndim == weight.ndim == ndim or x.shape[1] != channels:
        layout = {3: "length", 4: "height, width", 5: "depth, height, width"}[ndim]
        raise shape_error(
            f"{op} got an input of shape {x.shape} and a weight of shape {weight.shape}.",
            f"It takes (batch, channels, {layout}), with as many channels as in_channels.",
        )
