"""The `preprocessor_config.json` of `transformers`, to and from a `Preprocessing`."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from unitrain.data.images.preprocessing import Interpolation, Preprocessing
from unitrain.models.formats.json_files import require_numbers
from unitrain.ops.spec import Array

logger = logging.getLogger(__name__)

# By Pillow's numbers for its filters.
_INTERPOLATIONS: dict[int, Interpolation] = {
    0: "nearest",
    1: "lanczos",
    2: "bilinear",
    3: "bicubic",
}
_DEFAULTS = {"size": 224, "resample": 2, "do_normalize": True, "do_rescale": True}
_CONVNEXT_DEFAULTS = {"size": 384, "resample": 3, "crop_pct": 224 / 256}
# From this size on, ConvNeXt's processor does not crop.
_CONVNEXT_WHOLE = 384
# Two grey levels, and a little for rounding.
_TOLERANCE = 2.5 / 255


def preprocessing(processor: Mapping[str, Any], channels: int) -> Preprocessing:
    """What the file leaves out takes the default of ViT's processor, or of ConvNeXt's."""
    kind = processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""
    given = {key: value for key, value in processor.items() if value is not None}
    settings = _DEFAULTS | (_CONVNEXT_DEFAULTS if kind.startswith("ConvNext") else {}) | given
    require_numbers(settings, ["size", "crop_size", "resample"], whole=True)
    require_numbers(settings, ["crop_pct", "image_mean", "image_std", "rescale_factor"])
    if settings["resample"] not in _INTERPOLATIONS:
        raise ValueError(f"resample is {settings['resample']}, and only 0 to 3 are supported")
    size, resized, keeps_proportions = _geometry(kind, settings)
    mean, std = _statistics(settings, channels)
    return Preprocessing(
        size=size,
        channels=channels,
        mean=mean,
        std=std,
        interpolation=_INTERPOLATIONS[int(settings["resample"])],
        crop_fraction=_fraction(size[0], resized),
        resize="crop" if keeps_proportions else "squash",
        floors_crop=keeps_proportions or resized > size[0],
    )


def _geometry(kind: str, settings: Mapping[str, Any]) -> tuple[tuple[int, int], int, bool]:
    """Return the input's size, the least height before the crop, and whether proportions stay."""
    resized, keeps_proportions = _sides(settings["size"]), _is_shortest_edge(settings["size"])
    crops = settings.get("do_center_crop") and "crop_size" in settings
    size = _sides(settings["crop_size"]) if crops else resized
    if kind.startswith("ConvNext"):
        if resized[0] >= _CONVNEXT_WHOLE:
            return size, resized[0], False
        keeps_proportions = True
    fraction = 224 / 256 if kind.startswith("Levit") else settings.get("crop_pct", 1)
    return size, int(resized[0] / fraction), keeps_proportions


def _is_shortest_edge(size: int | Mapping[str, int]) -> bool:
    return isinstance(size, Mapping) and bool(size.get("shortest_edge"))


def _sides(size: int | Mapping[str, int]) -> tuple[int, int]:
    if not isinstance(size, Mapping):
        return int(size), int(size)
    edge = size.get("shortest_edge")
    return int(edge or size["height"]), int(edge or size["width"])


def _fraction(kept: int, resized: int) -> float:
    """Return the crop fraction from which rounding down gives `resized` again."""
    fraction = min(kept / resized, 1.0)
    return math.nextafter(fraction, 0) if math.floor(kept / fraction) < resized else fraction


def _statistics(
    settings: Mapping[str, Any], channels: int
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    normalises = settings["do_normalize"]
    mean = np.broadcast_to(settings.get("image_mean", 0.5) if normalises else 0, channels)
    std = np.broadcast_to(settings.get("image_std", 0.5) if normalises else 1, channels)
    rescale = settings.get("rescale_factor", 1 / 255) if settings["do_rescale"] else 1
    # EfficientNet's processor can also subtract 1, and divide by the std once more.
    mean = mean + bool(settings.get("rescale_offset"))
    std = std * np.asarray(settings["image_std"] if settings.get("include_top") else 1)
    # Our statistics are for pixels from 0 to 1.
    white = 1 if math.isclose(255 * rescale, 1) else 255 * rescale
    return tuple((mean / white).tolist()), tuple((std / white).tolist())


def warn_if_other(ours: Preprocessing, theirs: Callable[[Image.Image], Array], source: str) -> None:
    """Compare on a picture whose colours tell where each pixel was."""
    rows, columns = np.mgrid[0:255:360j, 0:255:480j]
    picture = Image.fromarray(np.dstack([rows, columns, 255 - rows]).astype(np.uint8))
    actual, expected = ours(picture), theirs(ours.convert(picture))
    scale = np.reshape(ours.std, (-1, 1, 1))
    if actual.shape != expected.shape or np.abs((actual - expected) * scale).max() > _TOLERANCE:
        logger.warning(
            "The image processor of %s does more than resize, crop and normalise, such as "
            "swapping the channels. That part is left out, so fine-tune the model before using it.",
            source,
        )


def processor_config(used: Preprocessing) -> dict[str, Any]:
    """Describe it for BiT's processor, which can do each step and adds none of its own."""
    height, width = used.size
    resized = [math.floor(side / used.crop_fraction) for side in used.size]
    size = {"height": resized[0], "width": resized[1]}
    if used.resize != "squash":
        size = {"shortest_edge": max(resized)}
    if used.resize == "letterbox" or (used.resize == "crop" and height != width):
        logger.warning(
            "transformers cannot %s, so its image processor will crop other pixels than the run.",
            "letterbox" if used.resize == "letterbox" else "resize to cover a crop that is oblong",
        )
    return {
        "image_processor_type": "BitImageProcessor",
        "do_convert_rgb": used.channels == 3,
        "do_resize": True,
        "size": size,
        "resample": int(used.resampling),
        "do_center_crop": True,
        "crop_size": {"height": height, "width": width},
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": list(used.mean),
        "image_std": list(used.std),
    }
