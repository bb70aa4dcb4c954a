"""A small model that holds each op into which a fault is planted."""

import inspect

import numpy as np

from unitrain import nn, ops
from unitrain.parity import CompareConfig

SHORT = CompareConfig(steps=3)


class Gate(nn.Module):
    def forward(self, x):
        return ops.hardsigmoid(x) - ops.softmax(x, 1)


class Mixer(nn.Module):
    def __init__(self):
        self.norm = nn.LayerNorm(8)
        self.fc = nn.Linear(8, 8)
        self.gate = Gate()

    def forward(self, x):
        x = ops.gelu(self.fc(self.norm(x)))
        return self.gate(ops.silu(x))


class Net(nn.Module):
    def __init__(self):
        self.conv = nn.Conv2d(1, 8, 3, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(8)
        self.largest = nn.MaxPool2d(3, 2, padding=1)
        self.mean = nn.AvgPool2d(3, 1, padding=1)
        self.mixer = Mixer()
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        x = self.mean(self.largest(ops.relu(self.bn(self.conv(x))) + -0.5))
        return self.head(self.mixer(x.mean((2, 3))))


def images(count=12):
    rng = np.random.default_rng(0)
    return [(rng.normal(size=(1, 8, 8)).astype(np.float32), n % 3) for n in range(count)]


def source_of(text):
    """Return the place of the line of this file that holds `text`, as a report writes it."""
    lines = inspect.getsource(inspect.getmodule(Net)).splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if text in line)
    return f"subjects.py, line {number}"
