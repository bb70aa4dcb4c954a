"""Embeddings and attention. Names, shapes and initial values are PyTorch's, so its weights load."""

from typing import Any

import numpy as np

from unitrain import ops
from unitrain.nn import init
from unitrain.nn.layers import Linear, require_positive
from unitrain.nn.module import Module
from unitrain.ops.interpreter import model_error, shape_error
from unitrain.ops.spec import Array, Shape
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Initializer, Parameter


class Embedding(Module):
    """A vector for each id. That of `padding_idx` starts as zeros and gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        weight_init: Initializer | None = None,
    ) -> None:
        require_positive(num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise shape_error(
                f"padding_idx is {padding_idx}.", f"Use an id below {num_embeddings}."
            )

        def first_value(shape: Shape, rng: np.random.Generator) -> Array:
            rows = np.array((weight_init or init.normal(1.0))(shape, rng))
            if padding_idx is not None:
                rows[padding_idx] = 0
            return rows

        self.weight = Parameter((num_embeddings, embedding_dim), first_value)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx

    def forward(self, ids: Tensor) -> Tensor:
        """Add a last axis of `embedding_dim` to integer ids. An id that names no row gives NaN."""
        return ops.embedding(ids, self.weight, self.padding_idx)


class MultiheadAttention(Module):
    """Multi-head attention, with projections of its inputs and its output.

    By default, the batch comes first and the result is the output alone.

    Given `batch_first`, it is PyTorch's layer in all respects, and returns (output, weights).
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool | None = None,
    ) -> None:
        require_positive(embed_dim=embed_dim, num_heads=num_heads)
        if embed_dim % num_heads:
            raise shape_error(
                f"a width of {embed_dim} does not split into {num_heads} heads.",
                "Make embed_dim a multiple of num_heads.",
            )
        glorot = init.uniform((6 / (4 * embed_dim)) ** 0.5)
        self.in_proj_weight = Parameter((3 * embed_dim, embed_dim), glorot)
        self.in_proj_bias = Parameter((3 * embed_dim,), init.zeros) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias=False)
        self.out_proj.bias = Parameter((embed_dim,), init.zeros) if bias else None
        self.num_heads = num_heads
        self.dropout = dropout
        self.embed_dim, self.batch_first = embed_dim, batch_first

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        *,
        key_padding_mask: Tensor | Array | None = None,
        attn_mask: Tensor | Array | None = None,
        is_causal: bool = False,
        need_weights: bool | None = None,
        average_attn_weights: bool = True,
    ) -> Tensor | Any:
        """Take (batch, tokens, embed_dim). `key` defaults to `query`, and `value` to `key`.

        `key_padding_mask` is (batch, keys). `attn_mask` is (queries, keys), or one of those for
        each head of each sample. Floats are added to the scores. As in PyTorch's layer, and unlike
        in `ops.scaled_dot_product_attention`, booleans are true where a query may NOT look.
        """
        key = query if key is None else key
        inputs = [query, key, key if value is None else value]
        if any(x.ndim != 3 for x in inputs):
            raise shape_error(
                f"MultiheadAttention got the shapes {[x.shape for x in inputs]}.",
                "It takes (batch, tokens, embed_dim).",
            )
        if self.batch_first is None and need_weights is not None:
            raise model_error(
                "need_weights is for PyTorch's form of the layer, which returns a pair.",
                "Make the layer with batch_first=True, or False for PyTorch's default layout.",
            )
        if self.batch_first is False:
            # An input that is given twice must stay one tensor, to be projected in one matmul.
            turned = {id(x): x for x in inputs}
            turned = {key: x.transpose(0, 1) for key, x in turned.items()}
            inputs = [turned[id(x)] for x in inputs]
        batch, queries, keys = *inputs[0].shape[:2], inputs[1].shape[1]
        masks = []
        if key_padding_mask is not None:
            masks.append(_added("key_padding_mask", key_padding_mask, (batch, keys))[:, None, None])
        if attn_mask is not None:
            shapes = (queries, keys), (batch * self.num_heads, queries, keys)
            mask = _added("attn_mask", attn_mask, *shapes)
            masks.append(mask if mask.ndim == 2 else mask.reshape(batch, -1, queries, keys))
        q, k, v = (
            x.reshape(*x.shape[:2], self.num_heads, -1).transpose(1, 2)
            for x in self._projected(*inputs)
        )
        joined = sum(masks[1:], masks[0]) if masks else None
        dropout = self.dropout if self.training else 0.0
        mixed = ops.scaled_dot_product_attention(q, k, v, joined, dropout, is_causal)
        y = self.out_proj(mixed.transpose(1, 2).flatten(2))
        if self.batch_first is None:
            return y
        y = y if self.batch_first else y.transpose(0, 1)
        if need_weights is False:
            return y, None
        # These are the weights before dropout. Mixing the rows of an identity matrix gives them.
        weights = ops.scaled_dot_product_attention(q, k, ops.eye(keys), joined, 0.0, is_causal)
        return y, weights.mean(1) if average_attn_weights else weights

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        width = weight.shape[1]
        if query is key is value:
            return ops.split(ops.linear(query, weight, bias), width, axis=-1)
        biases = [None] * 3 if bias is None else ops.split(bias, width)
        return list(map(ops.linear, (query, key, value), ops.split(weight, width), biases))


def _added(name: str, given: Tensor | Array, *shapes: Shape) -> Tensor:
    mask = ops.tensor(given)
    if mask.shape not in shapes or mask.dtype not in ("bool", "float32"):
        raise shape_error(
            f"{name} is {mask.spec}.",
            f"Give booleans or floats of shape {' or '.join(map(str, shapes))}.",
        )
    return ops.where(mask, -np.inf, 0.0) if mask.dtype == "bool" else mask
