"""The models and the step as Paddle's tutorials write them, with unitrain's CPU settings.

Its graph mode is a static program with oneDNN, Paddle's fastest route on a CPU. That route never
updates BatchNorm's running statistics, so this baseline does less work than a correct step.
"""

from typing import Any

import paddle
from paddle import nn

from benchmarks.step.workload import LR, MOMENTUM, WEIGHT_DECAY, Step, Workload
from unitrain.backend.device import cpu_threads
from unitrain_paddle.startup import keep_freed_memory

Layer: Any = nn.Layer


def conv_bn(in_channels: int, out_channels: int, size: int, stride: int = 1) -> list[Any]:
    conv = nn.Conv2D(in_channels, out_channels, size, stride, size // 2, bias_attr=False)
    return [conv, nn.BatchNorm2D(out_channels)]


class Block(Layer):  # type: ignore[misc]
    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        layers = [*conv_bn(in_channels, width, 3, stride), nn.ReLU(), *conv_bn(width, width, 3)]
        self.body = nn.Sequential(*layers)
        self.shortcut = (
            nn.Sequential(*conv_bn(in_channels, width, 1, stride)) if stride > 1 else None
        )

    def forward(self, x: Any) -> Any:
        return nn.functional.relu(self.body(x) + (x if self.shortcut is None else self.shortcut(x)))


class MaxPool(Layer):  # type: ignore[misc]
    def __init__(self, *window: int) -> None:
        super().__init__()
        self.window = window

    def forward(self, x: Any) -> Any:
        if paddle.in_dynamic_mode():
            return nn.functional.max_pool2d(x, *self.window)
        # Without the mask, the backward pass raises under oneDNN.
        return nn.functional.max_pool2d(x, *self.window, return_mask=True)[0]


def layers_of(workload: Workload) -> list[Any]:
    if workload.name == "small_cnn":
        return [
            *(*conv_bn(1, 16, 3), nn.ReLU(), MaxPool(2)),
            *(*conv_bn(16, 32, 3), nn.ReLU(), MaxPool(2)),
            *(nn.Flatten(), nn.Linear(1568, 128), nn.ReLU(), nn.Linear(128, workload.classes)),
        ]
    if workload.name == "resnet20":
        layers, widths = [*conv_bn(3, 16, 3), nn.ReLU()], [16] * 3 + [32] * 3 + [64] * 3
    else:
        layers = [*conv_bn(3, 64, 7, 2), nn.ReLU(), MaxPool(3, 2, 1)]
        widths = [64, 64, 128, 128, 256, 256, 512, 512]
    for before, width in zip([widths[0], *widths], widths, strict=False):
        layers.append(Block(before, width, width // before))
    return [*layers, nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(widths[-1], workload.classes)]


def make_step(workload: Workload, mode: str, world: int = 1) -> Step:
    paddle.base.core.set_num_threads(cpu_threads())
    keep_freed_memory()
    if mode == "graph":
        paddle.set_flags({"FLAGS_use_onednn": True})
        paddle.enable_static()
    model = nn.Sequential(*layers_of(workload))
    trained = [parameter for parameter in model.parameters() if parameter.trainable]
    arrays = (parameter.numpy() for parameter in workload.model().parameters().values())
    first_weights = zip(trained, [x.T.copy() if x.ndim == 2 else x for x in arrays], strict=True)
    optimizer = paddle.optimizer.Momentum(LR, MOMENTUM, trained, weight_decay=WEIGHT_DECAY)

    if mode == "graph":
        images = paddle.static.data("x", workload.batch_shape, "float32")
        labels = paddle.static.data("y", workload.batch_shape[:1], "int32")
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.minimize(loss)
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(paddle.static.default_startup_program())
        for parameter, first in first_weights:
            memory = paddle.static.global_scope().var(parameter.name).get_tensor()
            memory.set(first, paddle.CPUPlace())
        return lambda x, y: float(executor.run(feed={"x": x, "y": y}, fetch_list=[loss])[0])

    for parameter, first in first_weights:
        parameter.set_value(first)
    if world > 1:
        paddle.distributed.init_parallel_env()
        model = paddle.DataParallel(model)

    def step(x: Any, y: Any) -> float:
        loss = nn.functional.cross_entropy(model(paddle.to_tensor(x)), paddle.to_tensor(y))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return float(loss)

    return step
