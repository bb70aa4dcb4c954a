"""A network small enough to train in seconds on a CPU."""

from unitrain import nn, ops
from unitrain.ops.tensors import Tensor


class SmallCNN(nn.Module):
    """Two convolutions and two linear layers, for images of 4 pixels a side or more."""

    def __init__(self, num_classes: int = 10, in_channels: int = 1) -> None:
        self.features = nn.Sequential(*_stage(in_channels, 16), *_stage(16, 32))
        self.hidden = nn.Linear(32 * 7 * 7, 128)
        self.fc = nn.Linear(128, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        """Return logits of (batch, classes) for images of (batch, channels, height, width)."""
        x = ops.adaptive_avg_pool2d(self.features(x), 7)
        return self.fc(ops.relu(self.hidden(x.flatten(1))))


def _stage(in_channels: int, out_channels: int) -> list[nn.Module]:
    return [
        nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]
