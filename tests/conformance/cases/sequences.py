"""Embeddings, attention and tied weights."""

import numpy as np

from tests.conformance import reference as ref
from tests.conformance.case import Case, N, integers, normal
from tests.conformance.cases.spatial import with_settings
from unitrain import nn, ops

HEADS = 3
# The second sample is all padding, so its queries may look nowhere.
PADDING = np.array([[False, False, True, False, True], [True] * 5])
QUERY, KEY, VALUE = normal(N, HEADS, 4, 3), normal(N, HEADS, 5, 3), normal(N, HEADS, 5, 1)
AHEAD = np.triu(np.ones((4, 5), bool), 2)


class Tied(nn.Module):
    def __init__(self):
        self.embedding = nn.Embedding(5, 3)
        self.head = nn.Linear(3, 5, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        return self.head(self.embedding(ids))


class Attending(nn.Module):
    def __init__(self, call):
        self.attention = nn.MultiheadAttention(6, HEADS, dropout=0.5).eval()
        self.call = call

    def forward(self, *inputs):
        return self.call(self.attention, *inputs)


def _attention(name, *mask, **settings):
    function = ops.scaled_dot_product_attention
    inputs = QUERY, KEY, VALUE, *mask
    return with_settings(f"attention-{name}", function, ref.attention, *inputs, **settings)


def _blocked(mask):
    return np.where(mask, -np.inf, 0.0)


def _without_row_one(g, ids, weight):
    gradient = np.zeros(weight.shape)
    np.add.at(gradient, ids, g)
    gradient[1] = 0
    return [gradient]


CASES = [
    Case("embedding", ops.embedding, lambda ids, w: w[ids], integers(0, 4, N, 7), normal(4, 3)),
    Case(
        "embedding-no_such_id",
        lambda ids, weight: ops.embedding(ids, weight).sum(-1) < np.inf,
        lambda ids, weight: (ids >= 0) & (ids < 4),
        *(np.int32([[0, -1, 3], [4, 2, -5]]), normal(4, 3)),
    ),
    Case(
        "nn.Embedding-padding",
        nn.Embedding(4, 3, padding_idx=-3),
        lambda ids, weight: weight[ids],
        np.int32([[0, 1, 3], [1, 3, 3]]),
        gradients=_without_row_one,
    ),
    Case("tied_weights", Tied(), lambda ids, w: w[ids] @ w.T, integers(0, 5, N, 4)),
    _attention("plain", scale=0.3),
    _attention("causal", is_causal=True),
    _attention("padded", ~PADDING[:, None, None]),
    _attention("causal_and_padded", ~PADDING[:, None, None, ::-1], is_causal=True),
    _attention("learnt_bias", normal(HEADS, 4, 5)),
    _attention("infinite_bias", attn_mask=_blocked(AHEAD)),
    _attention("after_a_cache", is_causal=True, causal_offset=1),
    _attention("before_the_keys", normal(HEADS, 4, 5), is_causal=True, causal_offset=-1),
    Case(
        "attention-offset_in_a_tensor",
        lambda q, k, v, mask: ops.scaled_dot_product_attention(
            q, k, v, mask, is_causal=True, causal_offset=ops.tensor(1)
        ),
        lambda q, k, v, mask: ref.attention(q, k, v, mask, is_causal=True, causal_offset=1),
        *(QUERY, KEY, VALUE, ~PADDING[:, None, None]),
    ),
    with_settings(
        "attention-grouped",
        ops.scaled_dot_product_attention,
        ref.attention,
        *(normal(N, 2 * HEADS, 4, 3), KEY, VALUE, normal(2 * HEADS, 4, 5)),
        is_causal=True,
        enable_gqa=True,
    ),
    Case(
        "nn.MultiheadAttention-self",
        Attending(lambda attention, x: attention(x, is_causal=True)),
        lambda x, *weights: ref.multihead_attention([x] * 3, weights, HEADS, is_causal=True),
        normal(N, 4, 6),
    ),
    Case(
        "nn.MultiheadAttention-cross",
        Attending(
            lambda attention, q, k, v, pad: attention(
                q, k, v, key_padding_mask=pad, attn_mask=AHEAD
            )
        ),
        lambda q, k, v, pad, *weights: ref.multihead_attention(
            [q, k, v], weights, HEADS, _blocked(pad[:, None, None] | AHEAD)
        ),
        *(normal(N, 4, 6), normal(N, 5, 6), normal(N, 5, 6), PADDING),
    ),
    Case(
        "nn.MultiheadAttention-mask_of_each_head",
        Attending(lambda attention, x, mask: attention(x, attn_mask=mask.flatten(0, 1))),
        lambda x, mask, *weights: ref.multihead_attention([x] * 3, weights, HEADS, mask),
        *(normal(N, 4, 6), normal(N, HEADS, 4, 4)),
    ),
]
