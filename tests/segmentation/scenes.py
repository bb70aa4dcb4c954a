"""Pictures of coloured rectangles with their masks, and a model that is quick to learn them."""

from pathlib import Path

import numpy as np
from PIL import Image

from unitrain import nn

GREYS = np.array([0, 127, 255], np.uint8)
COLOURS = np.array([(0, 0, 0), (0, 128, 0), (128, 0, 0)], np.uint8)


def labels(seed=0, size=(40, 56)):
    rng, found = np.random.default_rng(seed), np.zeros(size, np.uint8)
    for label, left in ((1, 0), (2, size[1] // 2)):
        top, left = rng.integers(size[0] // 2), left + rng.integers(size[1] // 6)
        found[top : top + size[0] // 2, left : left + size[1] // 3] = label
    return found


def picture(found):
    return (COLOURS[found] + np.random.default_rng(0).integers(100, size=(*found.shape, 3))).astype(
        np.uint8
    )


def with_palette(found, colours=COLOURS):
    image = Image.fromarray(found)
    image.putpalette(np.resize(colours, (256, 3)).tobytes())
    return image


def save(path, content, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = content if isinstance(content, Image.Image) else Image.fromarray(content)
    image.save(path, **options)


def write_split(root, split, truths, encode=GREYS.__getitem__):
    for number, found in enumerate(truths):
        save(Path(root, "images", split, f"{number}.png"), picture(found))
        save(Path(root, "masks", split, f"{number}.png"), encode(found))


class Tiny(nn.Sequential):
    """Its logits have half the size of the image."""

    def __init__(self, num_classes=3):
        super().__init__(nn.Conv2d(3, 8, 4, 2, 1), nn.ReLU(), nn.Conv2d(8, num_classes, 1))
