"""The cells that join YOLOv5's parts."""

from typing import Any

import mindspore as ms
from mindspore import nn, ops

from benchmarks.step import yolo
from benchmarks.step.networks import Kit
from benchmarks.step.workload import Workload

Cell: Any = nn.Cell


class Branches(Cell):  # type: ignore[misc]
    def __init__(self, first: Any, second: Any) -> None:
        super().__init__()
        self.first, self.second = first, second

    def construct(self, x: Any) -> Any:
        return ops.concat([self.first(x), self.second(x)], 1)


class Pyramid(Cell):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.pool = nn.MaxPool2d(5, 1, "same")

    def construct(self, x: Any) -> Any:
        once = self.pool(x)
        twice = self.pool(once)
        return ops.concat([x, once, twice, self.pool(twice)], 1)


def double(x: Any) -> Any:
    return ops.ResizeNearestNeighbor((2 * x.shape[2], 2 * x.shape[3]))(x)


def take(x: Any, rows: Any) -> Any:
    return ops.gather(x, rows, 0)


class YOLOv5(Cell):  # type: ignore[misc]
    def __init__(self, kit: Kit, workload: Workload) -> None:
        super().__init__()
        self.parts = nn.CellList(yolo.parts(kit, workload.classes, Branches, Pyramid()))

    def construct(self, x: Any) -> Any:
        return yolo.forward(self.parts, x, ops.concat, double)


def criterion(workload: Workload) -> Any:
    functions = {"sigmoid": ops.sigmoid, "softplus": ops.Softplus(), "relu": ops.relu}
    return yolo.criterion(
        workload, ops, ms.Tensor, take=take, detach=ops.stop_gradient, **functions
    )
