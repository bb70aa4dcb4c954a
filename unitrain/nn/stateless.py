"""Layers without weights: each holds the settings of one op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from unitrain import ops
from unitrain.nn.module import Module, refuse_arguments
from unitrain.ops.activations import GeluForm, checked_gelu_form
from unitrain.ops.interpreter import shape_error
from unitrain.ops.padding import PadMode
from unitrain.ops.resampling import Resampling
from unitrain.ops.spatial import Size
from unitrain.ops.tensors import Tensor


class Identity(Module):
    """Returns its input."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """It takes any arguments, so that it can replace another layer."""

    def forward(self, x: Tensor) -> Tensor:
        return x


class _Activation(Module):
    function: ClassVar[Callable[..., Tensor]]

    def __init__(self, inplace: bool = False, *args: Any, **kwargs: Any) -> None:
        """`inplace` is PyTorch's. It changes no result, and tensors are immutable here."""
        refuse_arguments(
            type(self), args if isinstance(inplace, bool) else (inplace, *args), kwargs
        )

    def forward(self, x: Tensor) -> Tensor:
        return type(self).function(x)


class ReLU(_Activation):
    """Computes max(x, 0)."""

    function = ops.relu


class ReLU6(_Activation):
    """Computes min(max(x, 0), 6)."""

    function = ops.relu6


class GELU(_Activation):
    """The exact GELU, or with `approximate="tanh"` the form that GPT-2 uses."""

    function = ops.gelu

    def __init__(self, approximate: GeluForm = "none", *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.approximate = checked_gelu_form(approximate)

    def forward(self, x: Tensor) -> Tensor:
        return ops.gelu(x, self.approximate)


class SiLU(_Activation):
    """Computes x * sigmoid(x), which is also called swish."""

    function = ops.silu


class Sigmoid(_Activation):
    """Computes 1 / (1 + exp(-x))."""

    function = ops.sigmoid


class Tanh(_Activation):
    """Computes the hyperbolic tangent."""

    function = ops.tanh


class Hardsigmoid(_Activation):
    """Computes relu6(x + 3) / 6."""

    function = ops.hardsigmoid


class Hardswish(_Activation):
    """Computes x * relu6(x + 3) / 6."""

    function = ops.hardswish


class Mish(_Activation):
    """Computes x * tanh(softplus(x))."""

    function = ops.mish


class Softplus(Module):
    """Computes log(1 + exp(x)). It has neither PyTorch's `beta` nor its `threshold`."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.softplus(x)


@dataclass(eq=False)
class LeakyReLU(Module):
    """Keeps `x` above 0, and takes `negative_slope * x` elsewhere."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, x: Tensor) -> Tensor:
        return ops.leaky_relu(x, self.negative_slope)


@dataclass(eq=False)
class ELU(Module):
    """Keeps `x` above 0, and takes alpha * (exp(x) - 1) elsewhere."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, x: Tensor) -> Tensor:
        return ops.elu(x, self.alpha)


class _AlongAxis(Module):
    axis: int = -1

    def __init__(self, axis: int = -1, *, dim: int | None = None) -> None:
        self.axis = axis if dim is None else dim


class Softmax(_AlongAxis):
    """Turns logits into probabilities along `axis`, or PyTorch's `dim`. The default is the last."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.softmax(x, self.axis)


class LogSoftmax(_AlongAxis):
    """Computes log(softmax(x)) along `axis`, or PyTorch's `dim`, without overflow."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.log_softmax(x, self.axis)


@dataclass(eq=False)
class Dropout(Module):
    """In training, zeroes each element with probability `p`, and scales the rest by 1 / (1 - p)."""

    p: float = 0.5
    inplace: bool = False

    def forward(self, x: Tensor) -> Tensor:
        return ops.dropout(x, self.p) if self.training else x


class Dropout2d(Dropout):
    """Drops whole channels of (batch, channels, ...)."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.dropout2d(x, self.p, self.training)


Dropout1d = Dropout3d = Dropout2d


class Flatten(Module):
    """Merges the axes from `start` to `end`, both included: by default, all but the batch."""

    start: int = 1
    end: int = -1

    def __init__(
        self,
        start: int = 1,
        end: int = -1,
        *,
        start_dim: int | None = None,
        end_dim: int | None = None,
    ) -> None:
        self.start = start if start_dim is None else start_dim
        self.end = end if end_dim is None else end_dim

    def forward(self, x: Tensor) -> Tensor:
        return ops.flatten(x, self.start, self.end)


@dataclass(eq=False)
class Unflatten(Module):
    """Turns the axis `dim` into several. One size may be -1."""

    dim: int
    unflattened_size: Sequence[int]

    def forward(self, x: Tensor) -> Tensor:
        return ops.unflatten(x, self.dim, self.unflattened_size)


@dataclass(eq=False)
class PixelShuffle(Module):
    """Moves channels into pixels, which enlarges each side. See `ops.pixel_shuffle`."""

    upscale_factor: int

    def forward(self, x: Tensor) -> Tensor:
        return ops.pixel_shuffle(x, self.upscale_factor)


@dataclass(eq=False)
class PixelUnshuffle(Module):
    """Undoes `PixelShuffle`: it moves each square of pixels into channels."""

    downscale_factor: int

    def forward(self, x: Tensor) -> Tensor:
        return ops.pixel_unshuffle(x, self.downscale_factor)


@dataclass(eq=False)
class Upsample(Module):
    """Resizes to `size` or by `scale_factor`. See `ops.interpolate`."""

    size: Size | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: Resampling = "nearest"
    align_corners: bool = False

    def forward(self, x: Tensor) -> Tensor:
        return ops.interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)


class _Pad2d(Module):
    """`padding` is one width for all sides, or (left, right, top, bottom)."""

    mode: ClassVar[PadMode]

    def __init__(self, padding: Size) -> None:
        sides = tuple(padding) if isinstance(padding, Sequence) else (padding,) * 4
        if len(sides) != 4:
            raise shape_error(f"padding is {padding}.", "Give one, or (left, right, top, bottom).")
        self.widths = (sides[2], sides[3]), (sides[0], sides[1])

    def forward(self, x: Tensor) -> Tensor:
        return ops.pad(x, self.widths, mode=self.mode)


class ZeroPad2d(_Pad2d):
    """Pads images with zeros. `padding` is one width, or (left, right, top, bottom)."""

    mode = "constant"


class ReflectionPad2d(_Pad2d):
    """Pads images with their mirror image, without the edge. See `ZeroPad2d` for `padding`."""

    mode = "reflect"


class ReplicationPad2d(_Pad2d):
    """Pads images with copies of their edge. See `ZeroPad2d` for `padding`."""

    mode = "replicate"
