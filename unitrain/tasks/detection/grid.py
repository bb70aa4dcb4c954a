"""Slots: one for each anchor in each cell of each map. They count by map, anchor, row, column."""

from collections.abc import Sequence

import numpy as np

from unitrain import ops
from unitrain.errors import ShapeError
from unitrain.models.vision.yolov5 import ANCHORS_PER_CELL, STRIDES, Anchors
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor
from unitrain.tasks.detection.anchors import MAX_MISFIT, misfit


class Grid:
    def __init__(self, height: int, width: int, anchors: Anchors) -> None:
        if height % STRIDES[-1] or width % STRIDES[-1]:
            raise ShapeError(
                f"The images are {height}x{width}, which the detector's cells do not cover.",
                f"Set data.size and data.width to multiples of {STRIDES[-1]}.",
            )
        self._anchors = np.array(anchors, np.float64)
        self._strides = np.repeat(STRIDES, ANCHORS_PER_CELL)
        self._extents = np.array([width, height]) // self._strides[:, None]
        self._starts = np.concatenate([[0], self._extents.prod(1).cumsum()])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def decode(self, maps: Sequence[Tensor], classes: int) -> dict[str, Tensor]:
        """Turn the model's maps into a box, in the input's pixels, and logits for each slot."""
        self._require_maps(maps, classes)
        rows = [x.reshape(x.shape[0], ANCHORS_PER_CELL, 5 + classes, -1) for x in maps]
        slots = ops.concat([x.transpose(2, 3).flatten(1, 2) for x in rows], 1)
        position, size, objectness, kinds = ops.split(slots, [2, 2, 1, classes], 2)
        counts = np.diff(self._starts)
        strides = np.repeat(self._strides, counts)[:, None]
        cells = np.concatenate([np.indices(e[::-1])[::-1].reshape(2, -1).T for e in self._extents])
        # A centre reaches half a cell beyond its own, and a side up to four times its anchor's.
        centres = ops.sigmoid(position) * (2.0 * strides) + (cells - 0.5) * strides
        halves = ops.sigmoid(size) ** 2 * np.repeat(MAX_MISFIT / 2 * self._anchors, counts, 0)
        return {
            "boxes": ops.concat([centres - halves, centres + halves], 2),
            "object_logits": objectness.squeeze(2),
            "class_logits": kinds,
        }

    def assign(self, boxes: Array, room: int) -> tuple[Array, Array]:
        """Return at most `room` slots, and which of the boxes each is to predict.

        A box asks every anchor that can reach its size, in the cell of its centre and in the two
        neighbours nearest to that. A slot serves one box, and each box's first choices go first.
        """
        centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        misfits = misfit(sizes.clip(1e-3), self._anchors)
        # A box that no anchor reaches still takes the nearest one, or it would be background.
        suits = (misfits < MAX_MISFIT) | (misfits == misfits.min(1, keepdims=True))
        places = centres[:, None] / self._strides[:, None]
        own = places.astype(np.int64).clip(0, self._extents - 1)
        towards = np.where(places - own < 0.5, -1, 1)
        cells = np.stack([own, own + towards * [1, 0], own + towards * [0, 1]])
        inside = ((cells >= 0) & (cells < self._extents)).all(3)
        neighbour, owners, anchor = np.nonzero(inside & suits)
        columns, rows = cells[neighbour, owners, anchor].T
        slots = self._starts[anchor] + rows * self._extents[anchor, 0] + columns
        costs = misfits[owners, anchor] + MAX_MISFIT * (neighbour > 0)
        by_box = np.lexsort((costs, owners))
        choices = np.arange(len(by_box)) - np.searchsorted(owners[by_box], owners[by_box])
        order = by_box[np.lexsort((costs[by_box], choices))]
        winners = order[np.sort(np.unique(slots[order], return_index=True)[1])[:room]]
        return slots[winners], owners[winners]

    def _require_maps(self, maps: Sequence[Tensor], classes: int) -> None:
        channels = ANCHORS_PER_CELL * (5 + classes)
        expected = [(channels, h, w) for w, h in self._extents[::ANCHORS_PER_CELL].tolist()]
        found = [x.shape[1:] for x in maps] if isinstance(maps, Sequence) else type(maps).__name__
        if found != expected:
            raise ShapeError(
                f"For each image the model returns {found}, not maps of {expected}.",
                f"Return a list of maps with strides {STRIDES}, each with {ANCHORS_PER_CELL} x "
                f"(5 + {classes} classes) channels, as model=yolov5n does.",
            )
