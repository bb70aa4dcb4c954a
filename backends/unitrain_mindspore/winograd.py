"""3 x 3 convolutions by Winograd's algorithm, in matmuls alone.

The result is cut into tiles of 4 x 4. In the transformed space, a tile takes 36 multiplications
for each pair of channels, where the direct method takes 144. See Lavin and Gray, "Fast Algorithms
for Convolutional Neural Networks" (2016).
"""

import math

import numpy as np
from mindspore import ops

from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spatial import Pair
from unitrain.ops.spec import Array
from unitrain_mindspore.builder import Builder, cached

_TAPS, _TILE = 3, 4
_SPAN = _TILE + _TAPS - 1
# Where the polynomials are evaluated, besides infinity. The error stays near 2e-6 of the result.
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)


def applies(call: Call) -> bool:
    is_dense = (
        call.attrs["stride"] == call.attrs["dilation"] == (1, 1) and call.attrs["groups"] == 1
    )
    weight = call.inputs[1]
    return is_dense and weight.dtype == "float32" and weight.shape[2:] == (_TAPS, _TAPS)


def is_faster(call: Call) -> bool:
    """These limits are measured."""
    (batch, filters, *sides), channels = call.outputs[0].shape, call.inputs[0].shape[1]
    tiles = batch * math.prod(math.ceil(side / _TILE) for side in sides)
    # The weights are transformed once for all tiles, and six kernels are launched in place of one.
    has_enough_work = tiles >= 32 and tiles * channels * filters >= 1 << 18
    # The cost of transforming a pixel grows with the image's side, and the gain with the channels.
    fewer = min(channels, filters)
    return has_enough_work and fewer >= 8 and max(sides) <= min(max(32, 0.9 * fewer), 80)


def conv2d(b: Builder, x: Handle, weight: Handle, padding: Pair) -> Handle:
    """Each transform also moves its axis to the other end, which spares the slow Transpose.

    In the comments, `p` and `q` count the points of a tile along the width and the height.
    """
    (_, channels, height, width), (filters, *_) = (spec.shape for spec in b.call.inputs[:2])
    rows_in, rows_out = _transforms(height, padding[0])
    columns_in, columns_out = _transforms(width, padding[1])
    taps = np.einsum("pw,qh->pqhw", *[_evaluation(_TAPS)] * 2).reshape(_SPAN**2, -1)

    def view(x: Handle, *shape: int) -> Handle:
        return b(cached(ops.Reshape), x, shape)

    def constant(matrix: Array, *copies: int) -> Handle:
        return b.constant(np.tile(matrix.astype(np.float32), (*copies, 1, 1)))

    to_front, to_back = {"transpose_b": True}, {"transpose_a": True}
    # (p, q, filters, channels)
    weight = b(cached(ops.MatMul, **to_front), constant(taps), view(weight, -1, _TAPS**2))
    weight = view(weight, -1, filters, channels)
    # (p, tile columns, batch, channels, height)
    x = b(cached(ops.MatMul, **to_front), constant(columns_in), view(x, -1, width))
    # (p, q, tile rows, tile columns, batch, channels)
    x = b(cached(ops.BatchMatMul, **to_front), constant(rows_in, _SPAN), view(x, _SPAN, -1, height))
    # (p, q, tile rows, tile columns, batch, filters)
    y = b(cached(ops.BatchMatMul, transpose_b=True), view(x, _SPAN**2, -1, channels), weight)
    # (p, tile columns, batch, filters, height)
    y = view(y, _SPAN, len(rows_out), -1)
    y = b(cached(ops.BatchMatMul, **to_back), y, constant(rows_out, _SPAN))
    # (batch, filters, height, width)
    y = b(cached(ops.MatMul, **to_back), view(y, len(columns_out), -1), constant(columns_out))
    return view(y, *b.call.outputs[0].shape)


def _evaluation(terms: int) -> Array:
    """The matrix that takes a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _transforms(size: int, padding: int) -> tuple[Array, Array]:
    """The matrices that take a whole axis to the transformed space, and its results back.

    Both have a row for each point and tile, in that order. They also pad, and cut the tiles.
    """
    results = size + 2 * padding - _TAPS + 1
    starts = range(0, results, _TILE)
    windows = np.stack([np.eye(_SPAN, size, start - padding) for start in starts], 1)
    tiles = np.stack([np.eye(_TILE, results, start) for start in starts], 1)
    forth = np.tensordot(np.linalg.inv(_evaluation(_SPAN)).T, windows, 1)
    back = np.tensordot(_evaluation(_TILE), tiles, 1)
    return forth.reshape(-1, size), back.reshape(-1, results)
