"""Which `data.*` keys apply to which format, and the errors for those that do not."""

from dataclasses import fields
from typing import TYPE_CHECKING

from unitrain.data.images.augment_config import AugmentConfig
from unitrain.errors import ConfigError

if TYPE_CHECKING:
    from unitrain.data.config import DataConfig

WITH_FIXED_SPLITS = ("sample", "fashion_mnist", "cifar10", "cifar100", "idx", "numpy")
_TAKE_LABEL_NAMES = ("list", "table", "idx", "numpy", "voc", "yolo", "labelme", "masks")
_FOR_BOXES = ("mosaic", "scale", "rotate", "translate")
_FOR_WHOLE_IMAGES = ("crop", "rand_augment", "erase", "mixup", "cutmix")

TEXT_KEYS = {
    "text": ("max_length", "text_column", "label_column"),
    "chat": ("max_length", "chat_template", "pack"),
    "corpus": ("max_length", "text_column"),
}
MASK_KEYS = ("mask_values", "mask_names", "mask_ignore", "mask_pattern")
_OWN_KEYS = {
    "masks": MASK_KEYS,
    **TEXT_KEYS,
    "table": ("image_column", "label_column", "label_separator", "multi_label", "image_folder"),
}
"""The keys that only some kinds of data have."""
_FOR_IMAGES = {
    *("label_names", "cache", "size", "width", "channels", "mean", "std"),
    *("interpolation", "resize", "crop_fraction", "augment", "value_range"),
}


def foreign_keys(config: "DataConfig") -> set[str]:
    """The keys of other kinds of data."""
    of_some = {key for keys in _OWN_KEYS.values() for key in keys}
    others = of_some - set(_OWN_KEYS.get(config.name, ()))
    return others | _FOR_IMAGES if config.is_text else others


def foreign_augmentations(config: "DataConfig") -> tuple[str, ...]:
    """The keys under `data.augment` that are for other kinds of images."""
    if config.has_masks:
        return (*_FOR_WHOLE_IMAGES, "mosaic")
    return (*(_FOR_WHOLE_IMAGES if config.has_boxes else _FOR_BOXES), "vertical_flip")


def require_applicable_keys(config: "DataConfig") -> None:
    """Refuse a key that is set although the format does not read it."""
    for key in ("train", "val"):
        if getattr(config, key) is not None and config.name in WITH_FIXED_SPLITS:
            raise ConfigError(
                f"data.{key} is set, but data={config.name} has splits of its own.",
                "Leave it out, or name another format, such as data=folder.",
            )
    foreign = foreign_keys(config)
    for field in fields(config):
        default = AugmentConfig() if field.name == "augment" else field.default
        if field.name in foreign and getattr(config, field.name) != default:
            kinds = [f"data={name}" for name, keys in _OWN_KEYS.items() if field.name in keys]
            raise ConfigError(
                f"data.{field.name} does not apply to data={config.name}. "
                f"It is for {' and '.join(kinds) or 'images'}.",
                f"Add {kinds[0]}, or leave it out." if config.name == "sample" else "Leave it out.",
            )
    if config.label_names and config.name not in _TAKE_LABEL_NAMES:
        raise ConfigError(
            f"data.label_names is set, but data={config.name} has class names of its own.",
            "Leave it out.",
        )
    if config.name == "sample" and config.root is not None:
        raise ConfigError(
            "data.root is set, but data=sample reads only the images shipped with unitrain.",
            "Name the format too, such as data=folder, data=list, data=text or data=chat.",
        )


def require_applicable_transforms(config: "DataConfig") -> None:
    """Refuse an augmentation or a resize that does not suit the data's boxes or masks."""
    unsuited = [
        f"augment.{key}"
        for key in foreign_augmentations(config)
        if getattr(config.augment, key) != getattr(AugmentConfig, key)
    ]
    if config.has_boxes and config.resize not in (None, "letterbox"):
        unsuited.append("resize")
    if config.resize == ("crop" if config.has_masks else "tile"):
        unsuited.append(f"resize={config.resize}")
    if config.has_masks and config.crop_fraction not in (None, 1):
        unsuited.append("crop_fraction")
    if unsuited:
        held = "boxes" if config.has_boxes else "masks" if config.has_masks else "no boxes or masks"
        raise ConfigError(
            f"data.{unsuited[0]} does not apply to data={config.name}, which has {held}.",
            "Leave it out.",
        )
