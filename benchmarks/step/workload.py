"""What every contender trains: the same weights on the same batch, with the same optimizer."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unitrain import models, nn
from unitrain.models.config import ModelName
from unitrain.ops.spec import Array

LR, MOMENTUM, WEIGHT_DECAY = 0.01, 0.9, 1e-4

# Takes host arrays of images and labels, and waits for the loss.
Step = Callable[[Array, Array], float]


@dataclass(frozen=True)
class Workload:
    name: ModelName
    batch_shape: tuple[int, int, int, int]
    classes: int

    def model(self) -> nn.Module:
        return models.MODELS[self.name].build(self.classes, self.batch_shape[1:]).init(0)

    def batch(self) -> tuple[Array, Array]:
        rng = np.random.default_rng(0)
        labels = rng.integers(self.classes, size=self.batch_shape[0], dtype=np.int32)
        return rng.standard_normal(self.batch_shape, np.float32), labels


WORKLOADS: dict[str, Workload] = {
    workload.name: workload
    for workload in (
        Workload("small_cnn", (64, 1, 28, 28), 10),
        Workload("resnet20", (64, 3, 32, 32), 10),
        Workload("resnet18", (16, 3, 224, 224), 1000),
    )
}
