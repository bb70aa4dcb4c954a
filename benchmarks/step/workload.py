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
        Workload("vit_tiny", (8, 3, 224, 224), 1000),
        Workload("decoder", (2, 256), 4096),
    )
}
TRANSFORMERS = ("vit_tiny", "decoder")


class DecoderShape(NamedTuple):
    """SmolLM2-135M's, with fewer layers."""

    depth: int = 4
    width: int = 576
    hidden: int = 1536
    head_width: int = 64
    key_heads: int = 3
    eps: float = 1e-5


DECODER = DecoderShape()


def rotary_tables(length: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    frequencies = 10_000.0 ** -np.linspace(0, 1, DECODER.head_width // 2, endpoint=False)
    angles = np.tile(np.outer(np.arange(length), frequencies), 2)
    return np.cos(angles, dtype=np.float32), np.sin(angles, dtype=np.float32)


def read_batch(folder: Path) -> Batch:
    return dict(np.load(folder / "batch.npz"))


def read_weights(folder: Path) -> list[NDArray[np.float32]]:
    """The parameters' first values, in the order in which the network creates them."""
    return list(np.load(folder / "weights.npz").values())
