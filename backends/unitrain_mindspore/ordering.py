"""Sorting, running totals and scattering, in MindSpore's ops."""

from mindspore import get_current_device, mint, ops

from unitrain.backend import Lowerings
from unitrain.ops.interpreter import Handle
from unitrain_mindspore.builder import DTYPES, Builder, cached

lowering = Lowerings("MindSpore")


def _stable_order(x: Handle) -> Handle:
    return mint.sort(x, dim=-1, stable=True)[1]


@lowering
def argsort(b: Builder, x: Handle) -> Handle:
    # Only Ascend has the kernel that is documented to be stable. The CPU's Sort is so all the same.
    if get_current_device().device_target == "Ascend":
        return b(_stable_order, x)
    return b(cached(ops.Cast), b(cached(ops.Sort), x, pick=1), DTYPES["int64"])


@lowering
def cumsum(b: Builder, x: Handle, *, axis: int) -> Handle:
    return b(cached(ops.CumSum), x, axis)


_ADD_AT, _TOTALS = ops.TensorScatterAdd(), ops.CumSum()


def _add_in_rows(x: Handle, positions: Handle, source: Handle) -> Handle:
    # Range is not documented for Ascend.
    rows = _TOTALS(ops.ones_like(positions), 0) - 1
    flat = rows * x.shape[1] + positions
    return _ADD_AT(x.reshape(-1), flat.reshape(-1, 1), source.reshape(-1)).reshape(x.shape)


@lowering
def scatter_add(b: Builder, *operands: Handle) -> Handle:
    # TensorScatterElements cannot add on Ascend, and is deprecated.
    return b(_add_in_rows, *operands)
