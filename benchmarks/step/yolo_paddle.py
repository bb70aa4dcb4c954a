"""The layers that join YOLOv5's parts."""

from typing import Any

import paddle
from paddle import nn
from paddle.nn import functional

from benchmarks.step import yolo
from benchmarks.step.networks import Kit
from benchmarks.step.workload import Workload

Layer: Any = nn.Layer


class Branches(Layer):  # type: ignore[misc]
    def __init__(self, first: Any, second: Any) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: Any) -> Any:
        return paddle.concat([self.first(x), self.second(x)], 1)


class Pyramid(Layer):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        levels = [x]
        for _ in range(3):
            levels.append(functional.max_pool2d(levels[-1], 5, 1, 2))
        return paddle.concat(levels, 1)


class YOLOv5(Layer):  # type: ignore[misc]
    def __init__(self, kit: Kit, workload: Workload) -> None:
        super().__init__()
        self.parts = nn.LayerList(yolo.parts(kit, workload.classes, Branches, Pyramid()))
        self.upsample = nn.Upsample(scale_factor=2)

    def forward(self, x: Any) -> Any:
        return yolo.forward(self.parts, x, paddle.concat, self.upsample)


def criterion(workload: Workload) -> Any:
    functions = {name: getattr(functional, name) for name in ("sigmoid", "softplus", "relu")}
    return yolo.criterion(
        workload,
        paddle,
        paddle.to_tensor,
        take=paddle.gather,
        detach=paddle.Tensor.detach,
        **functions,
    )
