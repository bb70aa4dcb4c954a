"""The models and the step as MindSpore's tutorials write them, with unitrain's CPU settings."""

import os
from typing import Any

os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2", MS_DEV_JIT_PIPELINE="0")

import mindspore as ms
from mindspore import communication, nn, ops

from benchmarks.step.workload import LR, MOMENTUM, WEIGHT_DECAY, Step, Workload

Cell: Any = nn.Cell


def conv_bn(in_channels: int, out_channels: int, size: int, stride: int = 1) -> list[Any]:
    conv = nn.Conv2d(in_channels, out_channels, size, stride, "pad", size // 2)
    return [conv, nn.BatchNorm2d(out_channels)]


class Block(Cell):  # type: ignore[misc]
    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        layers = [*conv_bn(in_channels, width, 3, stride), nn.ReLU(), *conv_bn(width, width, 3)]
        self.body = nn.SequentialCell(layers)
        self.shortcut = None
        if stride > 1:
            self.shortcut = nn.SequentialCell(conv_bn(in_channels, width, 1, stride))

    def construct(self, x: Any) -> Any:
        return ops.relu(self.body(x) + (x if self.shortcut is None else self.shortcut(x)))


class GlobalMean(Cell):  # type: ignore[misc]
    def construct(self, x: Any) -> Any:
        return ops.mean(x, (2, 3))


def layers_of(workload: Workload) -> list[Any]:
    if workload.name == "small_cnn":
        return [
            *(*conv_bn(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2, 2)),
            *(*conv_bn(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2, 2)),
            *(nn.Flatten(), nn.Dense(1568, 128), nn.ReLU(), nn.Dense(128, workload.classes)),
        ]
    if workload.name == "resnet20":
        layers, widths = [*conv_bn(3, 16, 3), nn.ReLU()], [16] * 3 + [32] * 3 + [64] * 3
    else:
        layers = [*conv_bn(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, "pad", 1)]
        widths = [64, 64, 128, 128, 256, 256, 512, 512]
    for before, width in zip([widths[0], *widths], widths, strict=False):
        layers.append(Block(before, width, width // before))
    return [*layers, GlobalMean(), nn.Dense(widths[-1], workload.classes)]


def make_step(workload: Workload, mode: str, world: int = 1) -> Step:
    ms.set_device("CPU")
    if world > 1:
        communication.init("mccl")
    if mode == "eager":
        ms.runtime.launch_blocking()
    model = nn.SequentialCell(layers_of(workload)).set_train()
    first_weights = workload.model().parameters().values()
    for parameter, first in zip(model.trainable_params(), first_weights, strict=True):
        parameter.set_data(ms.Tensor(first.numpy()))
    optimizer = nn.Momentum(model.trainable_params(), LR, MOMENTUM, WEIGHT_DECAY)
    criterion = nn.CrossEntropyLoss()

    def forward(x: Any, y: Any) -> Any:
        return criterion(model(x), y)

    differentiate = ms.value_and_grad(forward, None, optimizer.parameters)

    reduce = nn.DistributedGradReducer(optimizer.parameters, True, world) if world > 1 else None

    def step(x: Any, y: Any) -> Any:
        loss, gradients = differentiate(x, y)
        optimizer(reduce(gradients) if world > 1 else gradients)  # type: ignore[misc]
        return loss

    run = ms.jit(step) if mode == "graph" else step
    return lambda x, y: float(run(ms.Tensor(x), ms.Tensor(y)).asnumpy())
