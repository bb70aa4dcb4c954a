"""A decoder of Llama's shape: RMS norm, rotary positions, grouped queries and a gated MLP."""

from benchmarks.step.workload import DECODER, rotary_tables
from unitrain import Tensor, nn, ops


def _rotated(x: Tensor) -> Tensor:
    cos, sin = rotary_tables(x.shape[2])
    first, second = ops.split(x, DECODER.head_width // 2, axis=-1)
    return x * cos + ops.concat([-second, first], axis=-1) * sin


class Block(nn.Module):
    def __init__(self) -> None:
        width, shared = DECODER.width, DECODER.key_heads * DECODER.head_width
        self.attention_norm = nn.RMSNorm(width, DECODER.eps)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, shared, bias=False)
        self.value = nn.Linear(width, shared, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.RMSNorm(width, DECODER.eps)
        self.gate = nn.Linear(width, DECODER.hidden, bias=False)
        self.up = nn.Linear(width, DECODER.hidden, bias=False)
        self.down = nn.Linear(DECODER.hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        query, key, value = (
            layer(normed).reshape(*x.shape[:2], -1, DECODER.head_width).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        group = query.shape[1] // DECODER.key_heads
        key, value = (ops.stack([t] * group, 2).flatten(1, 2) for t in (_rotated(key), value))
        mixed = ops.scaled_dot_product_attention(_rotated(query), key, value, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(ops.silu(self.gate(normed)) * self.up(normed))


def decoder(words: int) -> nn.Module:
    return nn.Sequential(
        nn.Embedding(words, DECODER.width),
        *(Block() for _ in range(DECODER.depth)),
        nn.RMSNorm(DECODER.width, DECODER.eps),
        nn.Linear(DECODER.width, words, bias=False),
    )


def next_word_loss(logits: Tensor, words: Tensor) -> Tensor:
    return ops.cross_entropy(logits.flatten(0, 1), words.flatten())
