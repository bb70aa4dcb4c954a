"""The `config.json` of a timm model. Its parameter names are already ours."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from unitrain.data.images.preprocessing import Preprocessing
from unitrain.models.formats.json_files import require_numbers
from unitrain.ops.spec import Shape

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
    arguments = config.get("model_args") or {}
    return faults + [f"{k}={v}" for k, v in arguments.items() if not _is_shipped_argument(k, v)]


def _is_shipped_argument(key: str, value: object) -> bool:
    if key == "global_pool":
        return value in ("avg", "token")
    # The weights' shapes show these, and the dropout rates matter only in training.
    return key in ("num_classes", "in_chans", "img_size") or key.endswith("_rate")


def preprocessing(config: Mapping[str, Any]) -> Preprocessing:
    settings = config["pretrained_cfg"]
    require_numbers(settings, ["input_size"], whole=True)
    require_numbers(settings, ["mean", "std", "crop_pct"])
    channels, height, width = settings["input_size"]
    return Preprocessing(
        size=(height, width),
        channels=channels,
        mean=tuple(map(float, settings["mean"])),
        std=tuple(map(float, settings["std"])),
        interpolation=settings["interpolation"],
        crop_fraction=float(settings["crop_pct"]),
        resize="squash" if settings.get("crop_mode") == "squash" else "crop",
    )


def classes(config: Mapping[str, Any]) -> tuple[str, ...] | None:
    return tuple(map(str, config.get("label_names") or ())) or None


def class_count(config: Mapping[str, Any]) -> int:
    return int(config.get("num_classes", config["pretrained_cfg"].get("num_classes", 1000)))


def with_classes(config: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    count = {"num_classes": len(names)}
    kept = {key: value for key, value in config.items() if key != "label_descriptions"}
    return {
        **kept,
        **count,
        "label_names": list(names),
        "pretrained_cfg": {**config["pretrained_cfg"], **count},
    }


def with_preprocessing(config: Mapping[str, Any], used: Preprocessing) -> dict[str, Any]:
    settings = {
        "input_size": list(used.input_shape),
        "mean": list(used.mean),
        "std": list(used.std),
        "interpolation": used.interpolation,
        "crop_pct": used.crop_fraction,
        "crop_mode": {"crop": "center", "squash": "squash", "letterbox": "border"}[used.resize],
    }
    return {**config, "pretrained_cfg": {**config["pretrained_cfg"], **settings}}


def mobilenet_config(name: str, count: int, input_shape: Shape) -> dict[str, Any]:
    """Describe the shipped MobileNet of that name. It starts with timm's usual preprocessing."""
    settings = {
        "input_size": list(input_shape),
        "interpolation": "bicubic",
        "crop_pct": 0.875,
        "mean": [0.485, 0.456, 0.406][: input_shape[0]],
        "std": [0.229, 0.224, 0.225][: input_shape[0]],
        "first_conv": "conv_stem",
        "classifier": "classifier",
    }
    return {
        "architecture": f"{name.replace('mobilenet_', 'mobilenet')}_100",
        "num_classes": count,
        "model_args": {"in_chans": input_shape[0]},
        "pretrained_cfg": settings,
    }
