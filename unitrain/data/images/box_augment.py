"""Random changes to an image that move its boxes along: mosaic, affine, HSV and flip."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from unitrain.data.images.augment_config import AugmentConfig
from unitrain.data.images.decode import Pixels, opencv
from unitrain.data.images.examples import Integers
from unitrain.data.images.preprocessing import PADDING

MOSAIC_TILES = 4
# A box that is cut down further than this no longer shows its object.
_LEAST_SIDE, _LEAST_SHARE = 2.0, 0.2


class Scene(NamedTuple):
    pixels: Pixels
    boxes: NDArray[np.float64]
    """x1, y1, x2 and y2 in pixels."""
    labels: Integers


def augment_scenes(
    scenes: Sequence[Scene], size: tuple[int, int], config: AugmentConfig, random: Generator
) -> Scene:
    """Return one scene of `size`, from one or four that each fit into it."""
    whole = scenes[0] if len(scenes) == 1 else _mosaic(scenes, size, random)
    scene = _warped(whole, size, config, random)
    if config.jitter or config.hue:
        return scene._replace(pixels=_recoloured(scene.pixels, config, random))
    return scene


def _mosaic(scenes: Sequence[Scene], size: tuple[int, int], random: Generator) -> Scene:
    """The four meet at a random point of a canvas that is large enough to cut none of them."""
    height, width = size
    canvas = np.full((3 * height, 3 * width, *scenes[0].pixels.shape[2:]), PADDING, np.uint8)
    x, y = random.integers((width, height), (2 * width + 1, 2 * height + 1)).tolist()
    boxes = []
    for corner, scene in enumerate(scenes):
        rows, columns = scene.pixels.shape[:2]
        left, top = x if corner % 2 else x - columns, y if corner // 2 else y - rows
        canvas[top : top + rows, left : left + columns] = scene.pixels
        boxes.append(np.add(scene.boxes, [left, top, left, top]))
    return Scene(canvas, np.concatenate(boxes), np.concatenate([s.labels for s in scenes]))


def _warped(scene: Scene, size: tuple[int, int], config: AugmentConfig, random: Generator) -> Scene:
    """Turn, scale and mirror about the centre, and move that to about the centre of `size`."""
    cv2, extent = opencv(), np.array(size[::-1])
    angle = np.radians(random.uniform(-config.rotate, config.rotate))
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear *= random.uniform(1 - config.scale, 1 + config.scale)
    if random.random() < config.flip:
        linear[0] *= -1
    centre = extent * (0.5 + random.uniform(-config.translate, config.translate, 2))
    shift = centre - linear @ scene.pixels.shape[1::-1] / 2
    # OpenCV counts from the middle of the first pixel, and boxes from its corner.
    matrix = np.column_stack([linear, shift + linear.sum(1) / 2 - 0.5])
    pixels = cv2.warpAffine(scene.pixels, matrix, size[::-1], borderValue=(PADDING,) * 3)
    corners = scene.boxes[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 4, 2) @ linear.T + shift
    low, high = corners.min(1), corners.max(1)
    boxes = np.hstack([low.clip(0, extent), high.clip(0, extent)])
    sides = boxes[:, 2:] - boxes[:, :2]
    wide_enough = (sides >= np.minimum(high - low, _LEAST_SIDE)).all(1)
    kept = wide_enough & (sides.prod(1) > _LEAST_SHARE * (high - low).prod(1))
    # A box must not shrink to nothing in float32.
    kept &= sides.min(1) > 0.01
    return Scene(np.asarray(pixels), boxes[kept], scene.labels[kept])


def _recoloured(pixels: Pixels, config: AugmentConfig, random: Generator) -> Pixels:
    cv2, levels = opencv(), np.arange(256)
    turn = random.uniform(-config.hue, config.hue)
    gains = random.uniform(1 - config.jitter, 1 + config.jitter, 2)
    saturation, value = (gains[:, None] * levels).round().clip(0, 255).astype(np.uint8)
    if pixels.ndim == 2:
        return np.asarray(value[pixels])
    hue = ((levels + round(180 * turn)) % 180).astype(np.uint8)  # OpenCV's wheel has 180 steps.
    changed = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), np.dstack([hue, saturation, value]))
    return np.asarray(cv2.cvtColor(changed, cv2.COLOR_HSV2RGB))
