"""Embeddings and attention."""

from typing import Any

import numpy as np

from unitrain.errors import ShapeError
from unitrain.ops.activations import dropout, softmax
from unitrain.ops.creation import arange, tensor
from unitrain.ops.elementwise import broadcast_shapes, where
from unitrain.ops.indexing import take
from unitrain.ops.interpreter import current, shape_error
from unitrain.ops.primitive import composite, optional, require_float
from unitrain.ops.shapes import broadcast_to
from unitrain.ops.spec import Array, Shape, Spec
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
    enable_gqa: bool = False,
    *,
    causal_offset: int | Tensor = 0,
) -> Tensor:
    """Attend from (..., queries, width) to (..., keys, width), and mix (..., keys, any).

    `attn_mask` broadcasts to (..., queries, keys). Booleans are true where a query may look, and
    floats are added to the scores. With `is_causal`, query i also sees no key after
    `i + causal_offset`. Set the offset to the number of keys in a cache; as a scalar tensor, it
    can change without a new compilation. A query that may look nowhere gives zeros.

    With `enable_gqa`, keys and values have fewer heads on axis -3 than queries do, and each of
    their heads serves a group of consecutive query heads.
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
    groups = _groups(*shapes) if enable_gqa else 1
    scores = (*_leading(query.shape, key.shape, groups), query.shape[-2], key.shape[-2])
    mask = None if attn_mask is None else _checked(tensor(attn_mask), scores)
    is_fixed = isinstance(causal_offset, int) and causal_offset >= 0
    if not is_causal and not (is_fixed and causal_offset == 0):
        raise shape_error("attention got a causal_offset without is_causal.", "Set is_causal=True.")
    if not is_fixed:
        seen = _causal_mask(query.shape[-2], key.shape[-2], causal_offset)
        mask = seen if mask is None else where(seen, mask, mask.dtype != "bool" and -np.inf)
    operands = query.astype("float32"), key, value, *([] if mask is None else [mask])
    attrs: dict[str, Any] = {
        "scale": float(query.shape[-1] ** -0.5 if scale is None else scale),
        "offset": causal_offset if is_causal and is_fixed else None,
        "groups": groups,
    }
    # A fused kernel would draw its own dropout masks, which differ between backends.
    return _attend(*operands, **attrs, p=dropout_p) if dropout_p else _attention(*operands, **attrs)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
    offset: int | None,
    groups: int,
    p: float = 0.0,
) -> Tensor:
    """An `offset` of None stands for no causal mask."""
    if not p and (fused := _fused_attend(query, key, value, mask, scale, offset)) is not None:
        return fused
    scores = _grouped_matmul(query * scale, key.transpose(-2, -1), groups)
    allowed = None if offset is None else _causal_mask(query.shape[-2], key.shape[-2], offset)
    seeing = None
    if mask is not None:
        unblocked = mask if mask.dtype == "bool" else mask > -np.inf
        if mask.dtype != "bool":
            scores = scores + where(unblocked, mask, 0.0)
        allowed = unblocked if allowed is None else allowed & unblocked
        seeing = allowed.any(-1, keepdims=True)
        # In half precision `_BLOCKED` is infinite, and a row of nothing else would give NaN.
        allowed = allowed | ~seeing
    # Adding and multiplying are several times faster than selecting, and need no mask in the
    # backward pass. Outside training, a cache's unused keys may hold anything.
    is_trained = current().differentiating
    if allowed is not None and is_trained:
        scores = scores + where(allowed, 0.0, _BLOCKED)
    elif allowed is not None:
        scores = where(allowed, scores, _BLOCKED)
    mixed = _grouped_matmul(dropout(softmax(scores), p), value, groups)
    if seeing is None:
        return mixed
    return mixed * seeing.astype("float32") if is_trained else where(seeing, mixed, 0.0)


@optional("flash_attention")
def _flash(query: Spec, key: Spec, value: Spec, *mask: Spec, scale: float, causal: bool) -> Spec:
    """All have the shape (batch, heads, length, width), and keys may have fewer heads.

    With `causal`, there are as many keys as queries, and no mask. A mask has booleans of the shape
    (batch, 1 or heads, queries, keys), and lets each query look somewhere.
    """
    return query


def _fused_attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, offset: int | None
) -> Tensor | None:
    """Bring the call to the form that the vendors' kernels share, if the target has one for it."""
    if not (query.ndim == key.ndim == 4 and key.shape == value.shape):
        return None
    (batch, heads, queries, _), keys = query.shape, key.shape[2]
    if key.shape[0] != batch or heads % key.shape[1] or (mask is not None and mask.dtype != "bool"):
        return None
    causal = mask is None and offset == 0 and queries == keys
    is_masked = mask is not None or (offset is not None and not causal)
    mask_heads = mask.shape[-3] if mask is not None and mask.ndim > 2 else 1
    masks = [Spec((batch, mask_heads, queries, keys), "bool")] if is_masked else []
    dtype: Any = current().matmul_dtype
    specs = [Spec(x.shape, dtype) for x in (query, key, value)]
    if not _flash.is_available(*specs, *masks, scale=scale, causal=causal):
        return None
    if not is_masked:
        return _flash(query, key, value, scale=scale, causal=causal)
    allowed = tensor(True) if offset is None else _causal_mask(queries, keys, offset)
    allowed = allowed if mask is None else allowed & mask
    seeing = allowed.any(-1, keepdims=True)
    allowed = broadcast_to(allowed | ~seeing, masks[0].shape)
    return where(seeing, _flash(query, key, value, allowed, scale=scale, causal=False), 0.0)


def _attended(query: Spec, key: Spec, value: Spec, *mask: Spec, groups: int, **_: Any) -> Spec:
    require_float("attention", query, key, value)
    leading = (_leading(query.shape, other.shape, groups) for other in (key, value))
    batch = broadcast_shapes("attention", *leading)
    return Spec((*batch, query.shape[-2], value.shape[-1]), "float32")


_attention = composite("attention", _attended)(_attend)


def _grouped_matmul(a: Tensor, b: Tensor, groups: int) -> Tensor:
    """The heads of a group become more rows of one head, so that `b` is not repeated."""
    if groups == 1:
        return a @ b
    *batch, heads, rows, width = a.shape
    product = a.reshape(*batch, heads // groups, groups * rows, width) @ b
    return product.reshape(*product.shape[:-3], heads, rows, product.shape[-1])


def _causal_mask(queries: int, keys: int, offset: int | Tensor) -> Tensor:
    if isinstance(queries, int) and isinstance(keys, int) and isinstance(offset, int):
        return tensor(np.tri(queries, keys, offset, bool))
    if isinstance(offset, Tensor) and offset.spec not in (((), "int32"), ((), "int64")):
        raise shape_error(f"attention got a causal_offset of {offset.spec}.", "Give one integer.")
    return arange(keys) <= arange(queries).unsqueeze(1) + offset


def _groups(query: Shape, key: Shape, value: Shape) -> int:
    if min(map(len, (query, key, value))) < 3 or key[-3] != value[-3] or query[-3] % key[-3]:
        raise shape_error(
            f"grouped attention got a query, a key and a value of shapes {query, key, value}.",
            "On axis -3, keys and values need equally many heads, and queries a multiple of that.",
        )
    return query[-3] // key[-3]


def _leading(query: Shape, other: Shape, groups: int) -> Shape:
    heads = other[:-2] if groups == 1 else (*other[:-3], other[-3] * groups)
    try:
        return broadcast_shapes("attention", query[:-2], heads)
    except ShapeError as error:
        remedy = f"{error.remedy} For fewer heads of keys than of queries, set enable_gqa=True."
        raise ShapeError(error.cause, remedy) from None


def _checked(mask: Tensor, scores: Shape) -> Tensor:
    sizes = zip(mask.shape[::-1], scores[::-1], strict=False)
    fits = 0 < mask.ndim <= len(scores) and all(size in (1, full) for size, full in sizes)
    if not fits or mask.dtype not in ("bool", "float32"):
        raise shape_error(
            f"attention got a mask of {mask.spec} for scores of shape {scores}.",
            "Give booleans or floats that broadcast to it. For padding, that is often "
            "(ids != 0)[:, None, None].",
        )
    return mask
