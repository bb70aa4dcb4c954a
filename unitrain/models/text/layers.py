"""What the encoder and the decoder share."""

from unitrain import nn
from unitrain.ops.tensors import Tensor


def linear(in_features: int, out_features: int, std: float, bias: bool = True) -> nn.Linear:
    """A projection that starts as those of transformers do."""
    layer = nn.Linear(in_features, out_features, bias=False, weight_init=nn.init.normal(std))
    layer.bias = nn.Parameter((out_features,), nn.init.zeros) if bias else None
    return layer


def split_heads(x: Tensor, head_dim: int) -> Tensor:
    """From (batch, length, width) to (batch, heads, length, head_dim)."""
    batch, length, width = x.shape
    return x.reshape(batch, length, width // head_dim, head_dim).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    batch, heads, length, head_dim = x.shape
    return x.transpose(1, 2).reshape(batch, length, heads * head_dim)
