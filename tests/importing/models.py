"""Small PyTorch models, each with what an import has to keep."""

import numpy as np
import torch
from torch import nn
from torch.nn.utils import rnn
from torch.utils.checkpoint import checkpoint


class Classifier(nn.Module):
    """For the images of `tests.toys.blobs`."""

    def __init__(self, num_classes=3, dropout=0.25):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True))
        self.pool, self.dropout = nn.AdaptiveAvgPool2d((4, 1)), nn.Dropout(dropout)
        self.head = nn.Linear(16, num_classes)
        self.stem[0].bias.requires_grad_(False)

    def forward(self, x):
        x = self.pool(self.stem(x))
        return self.head(self.dropout(x.view(x.size(0), -1)))


class Words(nn.Module):
    """Its weights are tied, and it takes up to 12 tokens."""

    def __init__(self):
        super().__init__()
        self.embedding, self.positions = nn.Embedding(11, 8), nn.Embedding(12, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        length = ids.shape[1]
        x = self.embedding(ids) + self.positions.weight[:length]
        return self.head(self.layer(x, torch.ones(length, length, dtype=torch.bool).triu(1)))


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, bidirectional=True)

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        y, (hidden, _) = self.lstm(packed)
        return rnn.pad_packed_sequence(y, True, total_length=x.shape[1])[0], hidden


class Habits(nn.Module):
    """It checkpoints a block, rebinds a buffer, keeps an activation, and overrides `train`."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(3, 3)
        self.block = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3), nn.Linear(3, 3))
        self.register_buffer("mean", torch.zeros(3))
        self.temperature = 1.0

    def train(self, mode=True):
        self.temperature = 1.0 if mode else 3.0
        return super().train(mode)

    def forward(self, x, shift):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * x.mean(0).detach()
        self.kept = x = self.first(x - self.mean)
        for is_reentrant in (False, True):
            x = checkpoint(self.block, x, use_reentrant=is_reentrant)
        return (x - shift) / self.temperature


class Around(nn.Module):
    """Calls `function` in a module of its own, between two layers."""

    class Middle(nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function

        def forward(self, x):
            return self.function(x)

    def __init__(self, function):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(3, 3), self.Middle(function), nn.Linear(3, 2)

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def in_pytorch(model, *arrays):
    with torch.no_grad():
        return model(*map(torch.tensor, arrays))
