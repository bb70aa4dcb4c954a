"""PyTorch's transformer layers, with its names and defaults, so its weights load."""

import copy
from collections.abc import Callable
from typing import Any

from unitrain import ops
from unitrain.errors import require
from unitrain.nn.containers import ModuleList
from unitrain.nn.layers import LayerNorm, Linear, require_positive
from unitrain.nn.module import Module
from unitrain.nn.sequences import MultiheadAttention
from unitrain.nn.stateless import Dropout
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor

Mask = Tensor | Array | None
Function = Callable[[Tensor], Tensor]


class _Block(Module):
    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        is_known = callable(activation) or activation in ("relu", "gelu")
        require(is_known, "activation", repr(activation), '"relu", "gelu" or a function')
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first)
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.activation = activation if callable(activation) else getattr(ops, activation)
        self.norm_first = norm_first

    def _residual(self, x: Tensor, branch: Function, dropout: Dropout, norm: LayerNorm) -> Tensor:
        return x + dropout(branch(norm(x))) if self.norm_first else norm(x + dropout(branch(x)))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attending(
    attention: MultiheadAttention, keys: Tensor | None, mask: Mask, padding: Mask, causal: bool
) -> Function:
    masks: dict[str, Any] = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": causal}
    return lambda x: attention(x, keys, need_weights=False, **masks)[0]


class TransformerEncoderLayer(_Block):
    """Self-attention and a feed-forward network. The tokens come first unless `batch_first`."""

    def forward(
        self,
        src: Tensor,
        src_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool = False,
    ) -> Tensor:
        """The masks are those of `MultiheadAttention`."""
        attend = _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        x = self._residual(src, attend, self.dropout1, self.norm1)
        return self._residual(x, self._feed_forward, self.dropout2, self.norm2)


class TransformerDecoderLayer(_Block):
    """It takes the encoder layer's arguments, and also attends to the encoder's output."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.multihead_attn = copy.deepcopy(self.self_attn)
        self.norm3, self.dropout3 = copy.deepcopy(self.norm2), copy.deepcopy(self.dropout2)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """The masks are those of `MultiheadAttention`."""
        attend = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        recall = _attending(self.multihead_attn, memory, *masks)
        x = self._residual(tgt, attend, self.dropout1, self.norm1)
        x = self._residual(x, recall, self.dropout2, self.norm2)
        return self._residual(x, self._feed_forward, self.dropout3, self.norm3)


class _Stack(Module):
    def _create(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        require_positive(num_layers=num_layers)
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.norm = norm

    def _run(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of a layer in a row. Unlike in PyTorch, each draws its own initial values."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        """The last two choose among PyTorch's kernels, and change nothing here."""
        self._create(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Tensor,
        mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        """Run the layers in turn, then `norm`. The masks are those of `MultiheadAttention`."""
        return self._run(src, mask, src_key_padding_mask, bool(is_causal))


class TransformerDecoder(_Stack):
    """Like `TransformerEncoder`, for decoder layers."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self._create(decoder_layer, num_layers, norm)

    def forward(self, tgt: Tensor, memory: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """The other arguments are those of `TransformerDecoderLayer`."""
        return self._run(tgt, memory, *args, **kwargs)
