"""The kernels that loop over a sequence. tests/core/test_recurrent.py has whole layers."""

import numpy as np

from tests.conformance.case import N, normal
from tests.conformance.pytorch import LikePyTorch

OPERANDS = {
    # Longer than a block of MindSpore's GRU loop.
    "x": normal(N, 19, 3),
    "h": normal(N, 4),
    "c": normal(N, 4),
    "labels": np.array([[1, 1, 2], [2, 0, 0]]),
    "frames": np.array([9, 4]),
    "counts": np.array([3, 1]),
}

CASES = [
    LikePyTorch(
        "ops.cat([(both := layer(x, (h[None], c[None])))[0], both[1][1].transpose(0, 1)], 1)",
        OPERANDS,
        "nn.LSTM(3, 4, batch_first=True)",
        name="lstm",
    ),
    LikePyTorch("layer(x, h[None])[0]", OPERANDS, "nn.GRU(3, 4, batch_first=True)", name="gru"),
    LikePyTorch(
        "ops.ctc_loss(x.log_softmax(2).transpose(0, 1), labels, frames, counts, 0, 'none')",
        OPERANDS,
        name="ctc_loss",
    ),
    LikePyTorch(
        "ops.ctc_loss(x.log_softmax(2).transpose(0, 1), labels, frames, counts * 0, 0, 'none')",
        OPERANDS,
        name="ctc_loss-all_empty",
    ),
]
