"""What every contender trains: the same weights on the same batch, with the same optimizer.

Peers run in environments of their own, so this imports nothing of unitrain.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LR, MOMENTUM, WEIGHT_DECAY = 0.01, 0.9, 1e-4

Batch = dict[str, NDArray[Any]]
Step = Callable[[Batch], float]
"""Takes host arrays, and waits for the loss."""


class Workload(NamedTuple):
    name: str
    batch_shape: tuple[int, ...]
    classes: int


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("mlp", (64, 32), 10),
        Workload("small_cnn", (64, 1, 28, 28), 10),
        Workload("resnet20", (64, 3, 32, 32), 10),
        Workload("resnet18", (16, 3, 224, 224), 1000),
        Workload("resnet50", (8, 3, 224, 224), 1000),
        Workload("mobilenet_v2", (8, 3, 224, 224), 1000),
        Workload("yolov5n", (16, 3, 192, 256), 3),
    )
}


def read_batch(folder: Path) -> Batch:
    return dict(np.load(folder / "batch.npz"))


def read_weights(folder: Path) -> list[NDArray[np.float32]]:
    """The parameters' first values, in the order in which the network creates them."""
    return list(np.load(folder / "weights.npz").values())
