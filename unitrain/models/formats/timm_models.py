"""The `config.json` of a timm model. Its parameter names are already ours."""

import re
from collections.abc import Mapping
from typing import Any

from unitrain.data.images.preprocessing import Preprocessing

# Names and shapes are not enough: `tf_mobilenetv3_large_100` has ours, and pads differently.
_ARCHITECTURES = re.compile(
    r"resnet(18|34|50|101)|mobilenet(v2|v3_small|v3_large)_100|vit_(tiny|small|base)_patch16_\d+"
)


def is_timm(config: Mapping[str, Any]) -> bool:
    return "pretrained_cfg" in config


def unsupported(config: Mapping[str, Any]) -> list[str]:
    """List the settings in which the network differs from the shipped ones."""
    faults = []
    if not _ARCHITECTURES.fullmatch(config["architecture"]):
        faults.append(f"architecture={config['architecture']}")
    if config["architecture"].startswith("vit") and config.get("global_pool", "token") != "token":
        faults.append(f"global_pool={config['global_pool']}")
    return faults


def preprocessing(config: Mapping[str, Any]) -> Preprocessing:
    settings = config["pretrained_cfg"]
    channels, height, width = settings["input_size"]
    return Preprocessing(
        size=(int(height), int(width)),
        channels=channels,
        mean=tuple(map(float, settings["mean"])),
        std=tuple(map(float, settings["std"])),
        interpolation=settings["interpolation"],
        crop_fraction=float(settings["crop_pct"]),
        resize="squash" if settings.get("crop_mode") == "squash" else "crop",
    )


def classes(config: Mapping[str, Any]) -> tuple[str, ...] | None:
    return tuple(map(str, config.get("label_names") or ())) or None
