"""A model that `_target_` names. Its batch norm moves statistics, but no gradient."""

from paddle import nn


class Net(nn.Layer):
    def __init__(self, num_classes):
        super().__init__()
        self.norm, self.head = nn.BatchNorm2D(1), nn.Linear(784, num_classes)

    def forward(self, x):
        return self.head(x.flatten(1)) + 0 * self.norm(x).mean()
