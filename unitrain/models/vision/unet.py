"""U-Net (Ronneberger et al. 2015), with a classifier's layers as its encoder."""

from collections.abc import Sequence

from unitrain import nn, ops
from unitrain.errors import require
from unitrain.models.vision.encoders import encoder_of
from unitrain.ops.tensors import Tensor

DECODER = (128, 64, 32, 32)


class DecoderBlock(nn.Module):
    """Enlarges a map, and merges it with the encoder's map of that size."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        self.conv1, self.bn1 = _conv(in_channels, out_channels), nn.BatchNorm2d(out_channels)
        self.conv2, self.bn2 = _conv(out_channels, out_channels), nn.BatchNorm2d(out_channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = ops.concat([ops.resize(x, skip.shape[2:]), skip], axis=1)
        return ops.relu(self.bn2(self.conv2(ops.relu(self.bn1(self.conv1(x))))))


class UNet(nn.Module):
    """A U-Net for semantic segmentation.

    Returns logits of shape (batch, classes, height, width), for images of any size.

    Args:
        classifier: A shipped ResNet or MobileNet. Its layers are shared, with their weights.
        decoder: The channels of each decoder block, the coarsest first. With fewer blocks,
            the encoder ends earlier.
    """

    def __init__(
        self, classifier: nn.Module, num_classes: int, decoder: Sequence[int] | None = None
    ) -> None:
        self.encoder = encoder_of(classifier, len(decoder or DECODER) + 1)
        *skips, deepest = self.encoder.channels
        widths = list(DECODER[-len(skips) :] if decoder is None else decoder)
        expected = f"1 to {len(skips)} numbers of channels, for this encoder"
        require(len(widths) == len(skips) and min(widths) > 0, "model.decoder", widths, expected)
        sizes = zip([deepest, *widths], reversed(skips), widths, strict=False)
        self.decoder = nn.ModuleList([DecoderBlock(low + skip, out) for low, skip, out in sizes])
        self.head = nn.Conv2d(widths[-1], num_classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        """Return each pixel's logits, at the size of the images."""
        *skips, x = self.encoder(image)
        for block, skip in zip(self.decoder, reversed(skips), strict=True):
            x = block(x, skip)
        # The finest map has half the image's size. A block at full size would have no skip
        # connection to take detail from, and would cost as much as all the others.
        logits, size = self.head(x), image.shape[2:]
        return logits if logits.shape[2:] == size else ops.resize(logits, size, "bilinear")


def _conv(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, 1, 1, bias=False, weight_init=nn.init.he_normal)
