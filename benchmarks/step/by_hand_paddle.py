"""Layers and the step as Paddle's tutorials write them, with unitrain's CPU settings.

Its graph mode is a static program with oneDNN, Paddle's fastest route on a CPU. That route never
updates BatchNorm's running statistics, so this baseline does less work than a correct step.
"""

import sys
from pathlib import Path
from typing import Any

from unitrain_paddle.startup import import_framework

# On an AMD processor, this selects MKL's AVX2 kernels.
import_framework()

import paddle
from paddle import nn

from benchmarks.step import networks, yolo, yolo_paddle
from benchmarks.step.workload import (
    LR,
    MOMENTUM,
    WEIGHT_DECAY,
    Batch,
    Step,
    Workload,
    read_batch,
    read_weights,
)
from unitrain.backend.device import cpu_threads
from unitrain.utils.allocator import keep_freed_memory

Layer: Any = nn.Layer
linear, sequential = nn.Linear, nn.Sequential


def conv(a: int, b: int, size: int, stride: int, groups: int, bias: bool) -> Any:
    return nn.Conv2D(a, b, size, stride, (size - 1) // 2, 1, groups, bias_attr=bias and None)


def norm(channels: int, eps: float) -> Any:
    return nn.BatchNorm2D(channels, epsilon=eps)


def activation(name: str) -> Any:
    return getattr(nn, name.replace("SiLU", "Silu"))()


def flatten(average: bool) -> Any:
    return nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Flatten()) if average else nn.Flatten()


class Residual(Layer):  # type: ignore[misc]
    def __init__(self, body: Any, shortcut: Any) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: Any) -> Any:
        return self.body(x) + (x if self.shortcut is None else self.shortcut(x))


class MaxPool(Layer):  # type: ignore[misc]
    def __init__(self, *window: int) -> None:
        super().__init__()
        self.window = window

    def forward(self, x: Any) -> Any:
        if paddle.in_dynamic_mode():
            return nn.functional.max_pool2d(x, *self.window)
        # Without the mask, the backward pass raises under oneDNN.
        return nn.functional.max_pool2d(x, *self.window, return_mask=True)[0]


residual, max_pool = Residual, MaxPool


def make_step(workload: Workload, folder: Path, mode: str, world: int = 1) -> Step:
    paddle.base.core.set_num_threads(cpu_threads())
    keep_freed_memory()
    if mode == "graph":
        # Under oneDNN the gradient of a first linear layer crashes.
        paddle.set_flags({"FLAGS_use_onednn": workload.name != "mlp"})
        paddle.enable_static()
    names: tuple[str, ...]
    if workload.name == "yolov5n":
        model = yolo_paddle.YOLOv5(sys.modules[__name__], workload)
        criterion, names = yolo_paddle.criterion(workload), yolo.NAMES
    else:
        model = networks.classifier(sys.modules[__name__], workload)
        criterion, names = nn.CrossEntropyLoss(), ("image", "label")
    trained = [parameter for parameter in model.parameters() if parameter.trainable]
    arrays = [x.T.copy() if x.ndim == 2 else x for x in read_weights(folder)]
    optimizer = paddle.optimizer.Momentum(LR, MOMENTUM, trained, weight_decay=WEIGHT_DECAY)

    if mode == "graph":
        example = read_batch(folder)
        x, *targets = (paddle.static.data(n, example[n].shape, example[n].dtype) for n in names)
        loss = criterion(model(x), *targets)
        optimizer.minimize(loss)
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(paddle.static.default_startup_program())
        for parameter, first in zip(trained, arrays, strict=True):
            memory = paddle.static.global_scope().var(parameter.name).get_tensor()
            memory.set(first, paddle.CPUPlace())
        return lambda batch: float(executor.run(None, {n: batch[n] for n in names}, [loss])[0])

    for parameter, first in zip(trained, arrays, strict=True):
        parameter.set_value(first)
    if world > 1:
        paddle.distributed.init_parallel_env()
        model = paddle.DataParallel(model)

    def step(batch: Batch) -> float:
        x, *targets = (paddle.to_tensor(batch[name]) for name in names)
        loss = criterion(model(x), *targets)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return float(loss)

    return step
