"""Choosing a detector's final boxes. As composites, they reach the formats' own operators."""

import numpy as np

from unitrain.ops.activations import relu
from unitrain.ops.creation import cast
from unitrain.ops.elementwise import minimum, where
from unitrain.ops.indexing import one_hot
from unitrain.ops.ordering import argsort
from unitrain.ops.primitive import composite
from unitrain.ops.shapes import concat, split, transpose, unsqueeze
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Tensor

SELECTION_OPS = ("largest", "nms")


def _largest(x: Spec, *, count: int) -> Spec:
    return Spec((x.shape[0], count), "int64")


@composite("largest", _largest)
def largest(x: Tensor, *, count: int) -> Tensor:
    """The positions of each row's largest elements, in order. Of equal ones, the earlier wins."""
    return argsort(x, 1, descending=True)[:, :count]


def nms(boxes: Tensor, labels: Tensor, *, classes: int, iou: float, count: int) -> Tensor:
    """Non-maximum suppression within each class, of (batch, n, 4) boxes that come best first.

    A box with a negative label takes no part. The result has the positions of the first `count`
    boxes that are kept, padded with n. `count` is at most n.
    """
    # Ranks stand in for the scores, so that no two are equal, and each names its box.
    size = boxes.shape[1]
    ranks = one_hot(labels, classes) * np.arange(size, 0, -1, np.float32)[:, None]
    return cast(size - _nms(boxes, ranks, iou=iou, count=count), "int64")


def _kept_ranks(boxes: Spec, ranks: Spec, *, iou: float, count: int) -> Spec:
    return Spec((boxes.shape[0], count), "float32")


@composite("nms", _kept_ranks)
def _nms(boxes: Tensor, by_class: Tensor, *, iou: float, count: int) -> Tensor:
    """`by_class` is (batch, n, classes), and 0 but for a box's rank in its class. The result has
    the ranks that are kept, highest first, and is padded with 0."""
    low, high = split(transpose(boxes, 1, 2), [2, 2], 1)
    width, height = split(high - low, [1, 1], 1)
    # An IoU is above `iou` if the intersection is above the sum of the two boxes' shares.
    shares = width * height * (iou / (1 + iou))
    kinds = unsqueeze(cast(by_class.argmax(2), "float32"), 1)
    corners = concat([-low, high], 1)
    rows = concat([corners, shares, kinds], 1)
    ranks, kept = unsqueeze(by_class.max(2), 1), []
    for _ in range(count):
        kept.append(rank := ranks.max(2, keepdims=True))
        is_best = ranks == rank
        best = (rows * cast(is_best, "float32")).sum(2, keepdims=True)
        corner, share, kind = split(best, [4, 1, 1], 1)
        back, ahead = split(minimum(corners, corner), [2, 2], 1)
        width, height = split(relu(back + ahead), [1, 1], 1)
        ranks = where(is_best | ((kinds == kind) & (width * height > shares + share)), 0.0, ranks)
    return concat(kept, 2)[:, 0]
