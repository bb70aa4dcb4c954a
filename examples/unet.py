"""A small U-Net that finds the disc, and not the square, in noise: python unet.py [BACKEND]

It shows a model and a metric of your own. For images with masks, `data=masks` and the task
`Segmentation` bring a U-Net, crops, tiles and mIoU: see docs/segmentation.md.
"""

import sys

import numpy as np

from unitrain import Array, Supervised, Tensor, Trainer, nn, ops, optim

SIZE = 24


class Shapes:
    """Draws each picture from its own number, so that the same index gives the same sample."""

    def __init__(self, numbers: range) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> dict[str, Array]:
        rng = np.random.default_rng(self.numbers[index])
        grid = np.indices((SIZE, SIZE))
        to_disc, to_square = grid - rng.uniform(4, SIZE - 4, (2, 2, 1, 1))
        disc, square = np.hypot(*to_disc) < rng.uniform(4, 6), abs(to_square).max(0) < 2
        return {"image": rng.normal(disc | square, 0.5)[None], "mask": disc[None]}


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs), nn.ReLU()
    )


class Level(nn.Module):
    """Goes down to half the size, through any lower levels, and up again beside its own input."""

    def __init__(self, width: int, depth: int) -> None:
        self.down = nn.Sequential(nn.MaxPool2d(2), block(width, 2 * width))
        self.lower = Level(2 * width, depth - 1) if depth > 1 else block(2 * width, 2 * width)
        self.up = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.merge = block(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        merged: Tensor = self.merge(ops.concat([x, self.up(self.lower(self.down(x)))], axis=1))
        return merged


def iou(logits: Array, mask: Array) -> float:
    found = logits > 0
    return float((found & mask).sum() / (found | mask).sum())


if __name__ == "__main__":
    backend = sys.argv[1] if len(sys.argv) > 1 else None
    train_set, val_set = Shapes(range(64, 512)), Shapes(range(64))
    model = nn.Sequential(block(1, 8), Level(8, depth=2), nn.Conv2d(8, 1, 1))
    loss = ops.binary_cross_entropy_with_logits
    task = Supervised(loss, {"iou": iou}, inputs="image", targets="mask", maximize="iou")
    trainer = Trainer(model, optim.Adam(lr=0.01), task=task, backend=backend)
    summary = trainer.fit(train_set, val_set, epochs=2, batch_size=8)
    print("Wrote", trainer.export("unet.onnx"))
