"""Adding borders."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from unitrain.ops.indexing import take
from unitrain.ops.interpreter import shape_error
from unitrain.ops.shapes import concat, full
from unitrain.ops.tensors import Tensor

PadMode = Literal["constant", "reflect", "replicate", "circular"]
"""What a border holds: a constant, a mirror image, the edge, or the other end."""

_NUMPY_MODES: dict[str, Literal["reflect", "edge", "wrap"]] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def pad(
    x: Tensor, widths: Sequence[tuple[int, int]], value: float = 0, mode: PadMode = "constant"
) -> Tensor:
    """Add a border before and after each of the last `len(widths)` axes, first axis first.

    It holds `value`, or by `mode` a mirror image without the edge, the edge, or the other end.

    PyTorch's `pad(x, (left, right, top, bottom), mode, value)` works too. Its flat widths start at
    the last axis, and a negative one crops.
    """
    paired = all(np.shape(pair) == (2,) and min(pair) >= 0 for pair in widths)
    if not paired or len(widths) > x.ndim:
        raise shape_error(
            f"pad got the widths {widths} for shape {x.shape}.",
            "Give at most one (before, after) pair for each axis, none of them negative.",
        )
    if isinstance(value, str) or (mode != "constant" and (mode not in _NUMPY_MODES or value)):
        raise shape_error(
            f"pad got the mode {mode!r} and the value {value!r}.",
            "Give a number as value=, or reflect, replicate or circular as mode=.",
        )
    for axis, pair in enumerate(widths, start=x.ndim - len(widths)):
        if mode == "constant":
            before, after = (
                [full((*x.shape[:axis], n, *x.shape[axis + 1 :]), value, x.dtype)] if n else []
                for n in pair
            )
            x = concat([*before, x, *after], axis)
        elif any(pair):
            x = take(x, np.pad(np.arange(int(x.shape[axis])), pair, _NUMPY_MODES[mode]), axis)
    return x
