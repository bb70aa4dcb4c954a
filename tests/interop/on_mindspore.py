"""A model that `_target_` names. Its batch norm moves statistics, but no gradient."""

from mindspore import nn


class Net(nn.Cell):
    def __init__(self, num_classes):
        super().__init__()
        self.norm, self.head = nn.BatchNorm2d(1), nn.Dense(784, num_classes)

    def construct(self, x):
        return self.head(x.flatten(start_dim=1)) + 0 * self.norm(x).mean()
