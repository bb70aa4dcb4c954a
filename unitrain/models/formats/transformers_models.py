"""The ViTs of the `transformers` library: their names, `config.json` and image processor."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from unitrain.data.images.preprocessing import Interpolation, Preprocessing
from unitrain.models.formats.renaming import State, rename
from unitrain.models.vision.vit import HEAD_WIDTH, NORM_EPS
from unitrain.ops.spec import Array

_FROM_TRANSFORMERS = (
    (r"^vit\.", ""),
    (r"^embeddings\.cls_token$", "cls_token"),
    (r"^embeddings\.position_embeddings$", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection\.", "patch_embed.proj."),
    (r"^encoder\.layer\.", "blocks."),
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.attention\.attention\.", ".attn."),
    (r"\.attention\.output\.dense\.", ".attn.proj."),
    (r"\.layernorm_after\.", ".norm2."),
    (r"\.intermediate\.dense\.", ".mlp.fc1."),
    (r"\.output\.dense\.", ".mlp.fc2."),
    (r"^layernorm\.", "norm."),
    (r"^classifier\.", "head."),
)
# By Pillow's numbers for its filters.
_INTERPOLATIONS: dict[int, Interpolation] = {
    0: "nearest",
    1: "lanczos",
    2: "bilinear",
    3: "bicubic",
}


def is_transformers(config: Mapping[str, Any]) -> bool:
    return "model_type" in config


def has_transformers_names(state: Mapping[str, Array]) -> bool:
    return any(name.endswith("embeddings.cls_token") for name in state)


def from_transformers(state: Mapping[str, Array]) -> State:
    # The pooler is the head of a model that has no classes. No classifier uses it.
    state = {name: array for name, array in state.items() if not name.startswith("pooler.")}
    renamed = rename(state, _FROM_TRANSFORMERS)
    for query in [name for name in renamed if ".attn.query." in name]:
        parts = [query.replace("query", part) for part in ("query", "key", "value")]
        # Parts that do not belong together keep their names, for strict loading to report.
        if all(part in renamed and renamed[part].shape == renamed[query].shape for part in parts):
            renamed[query.replace("query", "qkv")] = np.concatenate([renamed.pop(p) for p in parts])
    return renamed


def unsupported(config: Mapping[str, Any]) -> list[str]:
    """List the settings in which the network differs from the shipped ones."""
    if config["model_type"] != "vit":
        return [f"model_type={config['model_type']}"]
    ours = {"hidden_act": "gelu", "num_attention_heads": config["hidden_size"] // HEAD_WIDTH}
    differing = [key for key in ours if config.get(key, ours[key]) != ours[key]]
    # A smaller one, such as the library's default of 1e-12, moves ViT-B's logits by only 5e-5.
    if config.get("layer_norm_eps", 0) > NORM_EPS:
        differing.append("layer_norm_eps")
    return [f"{key}={config[key]}" for key in differing]


def preprocessing(config: Mapping[str, Any], processor: Mapping[str, Any]) -> Preprocessing:
    """What the file leaves out takes the default of `ViTImageProcessor`."""
    channels = config.get("num_channels", 3)
    size = processor.get("size", 224)
    height, width = (size, size) if isinstance(size, int) else (size["height"], size["width"])
    normalises = processor.get("do_normalize", True)
    mean = processor.get("image_mean", 0.5) if normalises else 0
    std = processor.get("image_std", 0.5) if normalises else 1
    rescale = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    # Our statistics are for pixels from 0 to 1.
    white = 1 if math.isclose(255 * rescale, 1) else 255 * rescale
    return Preprocessing(
        size=(int(height), int(width)),
        channels=channels,
        mean=tuple((np.broadcast_to(mean, channels) / white).tolist()),
        std=tuple((np.broadcast_to(std, channels) / white).tolist()),
        interpolation=_INTERPOLATIONS[processor.get("resample", 2)],
        resize="squash",
    )


def classes(config: Mapping[str, Any]) -> tuple[str, ...] | None:
    labels = config.get("id2label") or {}
    names = tuple(str(labels[str(index)]) for index in range(len(labels)))
    # The library makes these up for a model that was given no names.
    return None if all(name == f"LABEL_{index}" for index, name in enumerate(names)) else names
