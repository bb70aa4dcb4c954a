"""ViT-tiny and the decoder in PyTorch, with their parameters in the order of unitrain's."""

from typing import Any

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention, silu

from benchmarks.step.workload import DECODER, Workload, rotary_tables

Module: Any = nn.Module
VIT_WIDTH, VIT_HEADS, VIT_DEPTH, PATCH = 192, 3, 12, 16


class EncoderBlock(Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width, 1e-6), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        hidden = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width, 1e-6), *hidden)

    def forward(self, x: Any) -> Any:
        heads = self.qkv(x).unflatten(2, (3, VIT_HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class VisionTransformer(Module):  # type: ignore[misc]
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        tokens = 1 + (workload.batch_shape[-1] // PATCH) ** 2
        self.class_token = nn.Parameter(torch.zeros(1, 1, VIT_WIDTH))
        self.positions = nn.Parameter(torch.zeros(1, tokens, VIT_WIDTH))
        self.patches = nn.Conv2d(3, VIT_WIDTH, PATCH, PATCH)
        self.blocks = nn.Sequential(*(EncoderBlock(VIT_WIDTH) for _ in range(VIT_DEPTH)))
        self.norm = nn.LayerNorm(VIT_WIDTH, 1e-6)
        self.head = nn.Linear(VIT_WIDTH, workload.classes)

    def forward(self, x: Any) -> Any:
        patches = self.patches(x).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(len(x), -1, -1), patches], 1) + self.positions
        return self.head(self.norm(self.blocks(tokens)[:, 0]))


def _rotated(x: Any) -> Any:
    cos, sin = map(torch.from_numpy, rotary_tables(x.shape[2]))
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class DecoderBlock(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        width, shared = DECODER.width, DECODER.key_heads * DECODER.head_width
        self.attention_norm = nn.RMSNorm(width, DECODER.eps)
        self.qkv = nn.ModuleList(nn.Linear(width, n, bias=False) for n in (width, shared, shared))
        self.out = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.RMSNorm(width, DECODER.eps)
        self.gate = nn.Linear(width, DECODER.hidden, bias=False)
        self.up = nn.Linear(width, DECODER.hidden, bias=False)
        self.down = nn.Linear(DECODER.hidden, width, bias=False)

    def forward(self, x: Any) -> Any:
        normed = self.attention_norm(x)
        query, key, value = (
            layer(normed).unflatten(2, (-1, DECODER.head_width)).transpose(1, 2)
            for layer in self.qkv
        )
        mixed = scaled_dot_product_attention(
            _rotated(query), _rotated(key), value, is_causal=True, enable_gqa=True
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(silu(self.gate(normed)) * self.up(normed))


def decoder(workload: Workload) -> Any:
    return nn.Sequential(
        nn.Embedding(workload.classes, DECODER.width),
        *(DecoderBlock() for _ in range(DECODER.depth)),
        nn.RMSNorm(DECODER.width, DECODER.eps),
        nn.Linear(DECODER.width, workload.classes, bias=False),
    )


MODELS = {"vit_tiny": VisionTransformer, "decoder": decoder}
