"""LSTM, GRU and CTC, on the kernels that PyTorch's own layers use."""

import torch
import torch.nn.functional as F  # noqa: N812

from unitrain.backend import Lowerings
from unitrain.ops.interpreter import Call, Handle

lowering = Lowerings("torch")

# With biases, one layer, no dropout, in training (or cuDNN has no backward pass), one direction,
# and the steps first.
_SETTINGS = True, 1, 0.0, True, False, False


@lowering
def lstm(call: Call, x: Handle, h: Handle, c: Handle, *weights: Handle) -> list[Handle]:
    y, _, last = torch.lstm(x, (h[None].contiguous(), c[None].contiguous()), weights, *_SETTINGS)
    return [y, last[0]]


@lowering
def gru(call: Call, x: Handle, h: Handle, *weights: Handle) -> Handle:
    return torch.gru(x, h[None].contiguous(), weights, *_SETTINGS)[0]


@lowering
def ctc(
    call: Call, logits: Handle, labels: Handle, frames: Handle, counts: Handle, *, blank: int
) -> Handle:
    return F.ctc_loss(logits.log_softmax(2), labels, frames, counts, blank, "none")
