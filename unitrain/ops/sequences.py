"""Embeddings and attention."""

import numpy as np

from unitrain.ops.activations import dropout, softmax
from unitrain.ops.creation import tensor
from unitrain.ops.elementwise import where
from unitrain.ops.indexing import take
from unitrain.ops.interpreter import shape_error
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor

# Finite, so that a search for the first infinity of a failing run does not stop at a mask.
_BLOCKED = -1e30


def embedding(ids: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """Look up a row of `weight` for each id. The row `padding_idx` gets no gradient.

    An id that names no row gives NaN, because a device cannot raise an error.
    """
    if ids.dtype not in ("int32", "int64") or weight.ndim != 2:
        raise shape_error(
            f"embedding got ids of {ids.spec} and a weight of shape {weight.shape}.",
            "Give integer ids, and a weight of shape (num_embeddings, embedding_dim).",
        )
    rows = take(weight, where(ids < 0, len(weight), ids))
    if padding_idx is None:
        return rows
    return where((ids == padding_idx % len(weight)).unsqueeze(-1), rows.detach(), rows)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Attend from (..., queries, width) to (..., keys, width), and mix (..., keys, any).

    `attn_mask` broadcasts to (..., queries, keys). Booleans are true where a query may look, and
    floats are added to the scores. With `is_causal`, query i also sees no key after i.
    A query that may look nowhere gives zeros.
    """
    shapes = query.shape, key.shape, value.shape
    if (
        min(map(len, shapes)) < 2
        or shapes[0][-1] != shapes[1][-1]
        or shapes[1][-2] != shapes[2][-2]
    ):
        raise shape_error(
            f"attention got a query, a key and a value of shapes {shapes}.",
            "Queries and keys must be equally wide, and there must be a value for each key.",
        )
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.transpose(-2, -1)
    allowed = tensor(np.tri(scores.shape[-2], scores.shape[-1], 0, bool)) if is_causal else None
    seeing = None
    if attn_mask is not None:
        mask = _checked(tensor(attn_mask), scores)
        unblocked = mask if mask.dtype == "bool" else mask > -np.inf
        if mask.dtype != "bool":
            scores = scores + where(unblocked, mask, 0.0)
        allowed = unblocked if allowed is None else allowed & unblocked
        seeing = allowed.any(-1, keepdims=True)
        # In half precision `_BLOCKED` is infinite, and a row of nothing else would give NaN.
        allowed = allowed | ~seeing
    weights = softmax(scores if allowed is None else where(allowed, scores, _BLOCKED))
    mixed = dropout(weights, dropout_p) @ value
    return mixed if seeing is None else where(seeing, mixed, 0.0)


def _checked(mask: Tensor, scores: Tensor) -> Tensor:
    sizes = zip(mask.shape[::-1], scores.shape[::-1], strict=False)
    fits = 0 < mask.ndim <= scores.ndim and all(size in (1, full) for size, full in sizes)
    if not fits or mask.dtype not in ("bool", "float32"):
        raise shape_error(
            f"attention got a mask of {mask.spec} for scores of shape {scores.shape}.",
            "Give booleans or floats that broadcast to it. For padding, that is often "
            "(ids != 0)[:, None, None].",
        )
    return mask
