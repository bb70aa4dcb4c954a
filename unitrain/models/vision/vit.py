"""Vision transformers (Dosovitskiy et al. 2021), with timm's parameter names."""

import numpy as np
from PIL import Image

from unitrain import nn, ops
from unitrain.errors import ConfigError
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor

PATCH_SIZE = 16
HEAD_WIDTH = 64
NORM_EPS = 1e-6

_small_normal = nn.init.normal(0.02)


def _linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features, weight_init=_small_normal)
    layer.bias = nn.Parameter((out_features,), nn.init.zeros)
    return layer


class PatchEmbedding(nn.Module):
    def __init__(self, in_channels: int, width: int) -> None:
        self.proj = nn.Conv2d(in_channels, width, PATCH_SIZE, stride=PATCH_SIZE)

    def forward(self, x: Tensor) -> Tensor:
        return self.proj(x).flatten(2).transpose(1, 2)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        self.qkv = _linear(width, 3 * width)
        self.proj = _linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        batch, tokens, width = x.shape
        query, key, value = (
            part.reshape(batch, tokens, -1, HEAD_WIDTH).transpose(1, 2)
            for part in ops.split(self.qkv(x), width, axis=-1)
        )
        mixed = ops.scaled_dot_product_attention(query, key, value)
        return self.proj(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        self.fc1 = _linear(width, 4 * width)
        self.fc2 = _linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(ops.gelu(self.fc1(x)))


class EncoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        self.norm1 = nn.LayerNorm(width, NORM_EPS)
        self.attn = Attention(width)
        self.norm2 = nn.LayerNorm(width, NORM_EPS)
        self.mlp = FeedForward(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class VisionTransformer(nn.Module):
    """A vision transformer (Dosovitskiy et al. 2021), with patches of 16 pixels a side.

    Takes images of one size, and classifies by a class token. `heads` sets the width.
    """

    def __init__(
        self,
        heads: int,
        depth: int = 12,
        num_classes: int = 1000,
        in_channels: int = 3,
        image_size: tuple[int, int] = (224, 224),
    ) -> None:
        width = heads * HEAD_WIDTH
        self.grid = patch_grid(image_size)
        self.cls_token = nn.Parameter((1, 1, width), nn.init.zeros)
        self.pos_embed = nn.Parameter((1, 1 + self.grid[0] * self.grid[1], width), _small_normal)
        self.patch_embed = PatchEmbedding(in_channels, width)
        self.blocks = nn.Sequential(*(EncoderBlock(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width, NORM_EPS)
        self.head = _linear(width, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        """Return logits of (batch, classes) for images of `image_size`."""
        patches = self.patch_embed(x)
        class_token = ops.broadcast_to(self.cls_token, (x.shape[0], *self.cls_token.shape[1:]))
        tokens = self.blocks(ops.concat([class_token, patches], axis=1) + self.pos_embed)
        return self.head(self.norm(tokens[:, 0]))


def patch_grid(image_size: tuple[int, int]) -> tuple[int, int]:
    """Return the rows and columns of patches, which must cover the whole image."""
    height, width = image_size
    if height % PATCH_SIZE or width % PATCH_SIZE:
        raise ConfigError(
            f"Images of {height}x{width} pixels do not split into a ViT's patches.",
            f"Set data.size to a multiple of {PATCH_SIZE}.",
        )
    return height // PATCH_SIZE, width // PATCH_SIZE


def resize_positions(positions: Array, old: tuple[int, int], new: tuple[int, int]) -> Array:
    """Resample a `pos_embed` for another grid of patches. The class token keeps its own."""
    planes = positions[0, 1:].T.reshape(-1, *old).astype(np.float32)
    resized = [Image.fromarray(p).resize(new[::-1], Image.Resampling.BICUBIC) for p in planes]
    patches = np.stack([np.asarray(plane).ravel() for plane in resized], axis=1)
    return np.concatenate([positions[:, :1], patches[None]], axis=1)


def vit_tiny(
    num_classes: int = 1000, in_channels: int = 3, image_size: tuple[int, int] = (224, 224)
) -> VisionTransformer:
    """Build ViT-Tiny/16: 12 blocks of width 192, with timm's parameter names."""
    return VisionTransformer(3, 12, num_classes, in_channels, image_size)


def vit_small(
    num_classes: int = 1000, in_channels: int = 3, image_size: tuple[int, int] = (224, 224)
) -> VisionTransformer:
    """Build ViT-Small/16: 12 blocks of width 384, with timm's parameter names."""
    return VisionTransformer(6, 12, num_classes, in_channels, image_size)


def vit_base(
    num_classes: int = 1000, in_channels: int = 3, image_size: tuple[int, int] = (224, 224)
) -> VisionTransformer:
    """Build ViT-Base/16: 12 blocks of width 768, with timm's parameter names."""
    return VisionTransformer(12, 12, num_classes, in_channels, image_size)
