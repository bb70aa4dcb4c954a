"""Layers and the step as MindSpore's tutorials write them, with unitrain's CPU settings."""

import os
import sys
from pathlib import Path
from typing import Any

os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
os.environ.setdefault("MS_DEV_JIT_PIPELINE", "0")

import mindspore as ms
from mindspore import communication, nn, ops

from benchmarks.step import networks, yolo, yolo_mindspore
from benchmarks.step.workload import LR, MOMENTUM, WEIGHT_DECAY, Step, Workload, read_weights

Cell: Any = nn.Cell
linear = nn.Dense


def conv(a: int, b: int, size: int, stride: int, groups: int, bias: bool) -> Any:
    return nn.Conv2d(a, b, size, stride, "pad", (size - 1) // 2, group=groups, has_bias=bias)


def norm(channels: int, eps: float) -> Any:
    return nn.BatchNorm2d(channels, eps)


def activation(name: str) -> Any:
    return getattr(nn, name)()


def max_pool(size: int, stride: int, padding: int) -> Any:
    return nn.MaxPool2d(size, stride, "pad", padding) if padding else nn.MaxPool2d(size, stride)


def flatten(average: bool) -> Any:
    return GlobalMean() if average else nn.Flatten()


def sequential(*layers: Any) -> Any:
    return nn.SequentialCell(list(layers))


class GlobalMean(Cell):  # type: ignore[misc]
    def construct(self, x: Any) -> Any:
        return ops.mean(x, (2, 3))


class Residual(Cell):  # type: ignore[misc]
    def __init__(self, body: Any, shortcut: Any) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def construct(self, x: Any) -> Any:
        return self.body(x) + (x if self.shortcut is None else self.shortcut(x))


residual = Residual


def make_step(workload: Workload, folder: Path, mode: str, world: int = 1) -> Step:
    ms.set_device("CPU")
    if world > 1:
        communication.init("mccl")
    if mode == "eager":
        ms.runtime.launch_blocking()
    names: tuple[str, ...]
    if workload.name == "yolov5n":
        model = yolo_mindspore.YOLOv5(sys.modules[__name__], workload)
        criterion, names = yolo_mindspore.criterion(workload), yolo.NAMES
    else:
        model = networks.classifier(sys.modules[__name__], workload)
        criterion, names = nn.CrossEntropyLoss(), ("image", "label")
    for parameter, first in zip(model.trainable_params(), read_weights(folder), strict=True):
        parameter.set_data(ms.Tensor(first))
    optimizer = nn.Momentum(model.set_train().trainable_params(), LR, MOMENTUM, WEIGHT_DECAY)

    def forward(x: Any, *targets: Any) -> Any:
        return criterion(model(x), *targets)

    differentiate = ms.value_and_grad(forward, None, optimizer.parameters)
    reduce = nn.DistributedGradReducer(optimizer.parameters, True, world) if world > 1 else None

    def step(*batch: Any) -> Any:
        loss, gradients = differentiate(*batch)
        optimizer(reduce(gradients) if world > 1 else gradients)  # type: ignore[misc]
        return loss

    run = ms.jit(step) if mode == "graph" else step
    return lambda batch: float(run(*(ms.Tensor(batch[name]) for name in names)).asnumpy())
