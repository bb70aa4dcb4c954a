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
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """It takes any arguments, so that it can stand in for another layer."""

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
    function = ops.relu


class ReLU6(_Activation):
    function = ops.relu6


class GELU(_Activation):
    function = ops.gelu

    def __init__(self, approximate: GeluForm = "none", *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.approximate = checked_gelu_form(approximate)

    def forward(self, x: Tensor) -> Tensor:
        return ops.gelu(x, self.approximate)


class SiLU(_Activation):
    function = ops.silu


class Sigmoid(_Activation):
    function = ops.sigmoid


class Tanh(_Activation):
    function = ops.tanh


class Hardsigmoid(_Activation):
    function = ops.hardsigmoid


class Hardswish(_Activation):
    function = ops.hardswish


class Mish(_Activation):
    """See `ops.mish`."""

    function = ops.mish


class Softplus(Module):
    """See `ops.softplus`."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.softplus(x)


@dataclass(eq=False)
class LeakyReLU(Module):
    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, x: Tensor) -> Tensor:
        return ops.leaky_relu(x, self.negative_slope)


@dataclass(eq=False)
class ELU(Module):
    """See `ops.elu`."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, x: Tensor) -> Tensor:
        return ops.elu(x, self.alpha)


class _AlongAxis(Module):
    axis: int = -1

    def __init__(self, axis: int = -1, *, dim: int | None = None) -> None:
        self.axis = axis if dim is None else dim


class Softmax(_AlongAxis):
    def forward(self, x: Tensor) -> Tensor:
        return ops.softmax(x, self.axis)


class LogSoftmax(_AlongAxis):
    """See `ops.log_softmax`."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.log_softmax(x, self.axis)


@dataclass(eq=False)
class Dropout(Module):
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
    """See `ops.unflatten`."""

    dim: int
    unflattened_size: Sequence[int]

    def forward(self, x: Tensor) -> Tensor:
        return ops.unflatten(x, self.dim, self.unflattened_size)


@dataclass(eq=False)
class PixelShuffle(Module):
    """See `ops.pixel_shuffle`."""

    upscale_factor: int

    def forward(self, x: Tensor) -> Tensor:
        return ops.pixel_shuffle(x, self.upscale_factor)


@dataclass(eq=False)
class PixelUnshuffle(Module):
    """See `ops.pixel_unshuffle`."""

    downscale_factor: int

    def forward(self, x: Tensor) -> Tensor:
        return ops.pixel_unshuffle(x, self.downscale_factor)


@dataclass(eq=False)
class Upsample(Module):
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
    mode = "constant"


class ReflectionPad2d(_Pad2d):
    mode = "reflect"


class ReplicationPad2d(_Pad2d):
    mode = "replicate"
