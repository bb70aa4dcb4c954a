"""Random changes to an image that its mask follows: crop, scale, rotation, flips and colour."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from unitrain.data.images.augment import recoloured
from unitrain.data.images.augment_config import AugmentConfig
from unitrain.data.images.decode import Pixels, opencv
from unitrain.data.images.masks.coding import IGNORED
from unitrain.data.images.preprocessing import Preprocessing


def augment_pair(
    pixels: Pixels,
    labels: NDArray[np.int16],
    preprocessing: Preprocessing,
    config: AugmentConfig,
    random: Generator,
) -> tuple[NDArray[np.float32], NDArray[np.int16]]:
    """Return a crop of the input's size. What lies outside the image is mirrored, and ignored."""
    cv2, size = opencv(), preprocessing.size[::-1]
    matrix = _random_crop(np.array(labels.shape[::-1]), np.array(size), config, random)
    # Only the part that the crop reaches is read. OpenCV warps no side above 32,767.
    corners = np.array([[0, 0, 1], [size[0], 0, 1], [0, size[1], 1], [*size, 1]]) @ matrix.T
    left, top = low = np.floor(corners.min(0) - 1).clip(0).astype(int)
    right, bottom = np.ceil(corners.max(0) + 2).clip(low + 1).astype(int)
    part, matrix[:, 2] = np.s_[top:bottom, left:right], matrix[:, 2] - low
    smooth, nearest = (way | cv2.WARP_INVERSE_MAP for way in (cv2.INTER_LINEAR, cv2.INTER_NEAREST))
    crop = cv2.warpAffine(pixels[part], matrix, size, flags=smooth, borderMode=cv2.BORDER_REFLECT)
    mask = cv2.warpAffine(labels[part], matrix, size, flags=nearest, borderValue=IGNORED)
    return preprocessing.normalise(
        recoloured(Image.fromarray(crop), config, preprocessing, random)
    ), mask


def _random_crop(
    image: NDArray[np.int64], crop: NDArray[np.int64], config: AugmentConfig, random: Generator
) -> NDArray[np.float64]:
    """Return the map from the crop's pixels to the image's. Both sizes are width and height."""
    angle = np.radians(random.uniform(-config.rotate, config.rotate))
    zoom = random.uniform(1 - config.scale, 1 + config.scale)
    signs = np.where(random.random(2) < (config.flip, config.vertical_flip), -1, 1)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = linear * signs / zoom
    # Some draws are pushed back to the edge, or the image's borders would hardly ever be seen.
    slack = np.abs(image - crop / zoom) / 2
    reach = slack + np.minimum(slack, crop / zoom / 4)
    offset = random.uniform(-reach, reach).clip(-slack, slack)
    offset += random.uniform(-config.translate, config.translate, 2) * crop / zoom
    centre = ((image - 1) / 2 + offset).clip(0, image - 1)
    # Whole pixels, so that a crop that is neither scaled nor turned is not blurred.
    return np.column_stack([linear, np.round(centre - linear @ (crop - 1) / 2)])
