"""The same step in eager PyTorch, which marks what these cores can do."""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.step import networks
from benchmarks.step.workload import LR, MOMENTUM, WEIGHT_DECAY, Batch, Step, Workload, read_weights

Module: Any = nn.Module
linear, sequential, max_pool, norm = nn.Linear, nn.Sequential, nn.MaxPool2d, nn.BatchNorm2d


def conv(a: int, b: int, size: int, stride: int, groups: int, bias: bool) -> Any:
    return nn.Conv2d(a, b, size, stride, (size - 1) // 2, groups=groups, bias=bias)


def activation(name: str) -> Any:
    return getattr(nn, name)()


def flatten(average: bool) -> Any:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()) if average else nn.Flatten()


class Residual(Module):  # type: ignore[misc]
    def __init__(self, body: Any, shortcut: Any) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: Any) -> Any:
        return self.body(x) + (x if self.shortcut is None else self.shortcut(x))


residual = Residual


def model_of(workload: Workload, folder: Path) -> Any:
    model = networks.classifier(sys.modules[__name__], workload)
    for parameter, first in zip(model.parameters(), read_weights(folder), strict=True):
        parameter.data = torch.from_numpy(first)
    return model


def make_step(workload: Workload, folder: Path, mode: str) -> Step:
    model = model_of(workload, folder)
    optimizer = torch.optim.SGD(model.parameters(), LR, MOMENTUM, weight_decay=WEIGHT_DECAY)

    def step(batch: Batch) -> float:
        inputs, labels = map(torch.from_numpy, batch.values())
        loss = nn.functional.cross_entropy(model(inputs), labels.long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step
