"""The ViTs of the `transformers` library, as the shipped ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unitrain.models.formats.renaming import State, rename
from unitrain.models.vision.vit import HEAD_WIDTH, NORM_EPS, PATCH_SIZE
from unitrain.ops.spec import Array, Shape

_TO_OURS = (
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
_TO_THEIRS = (
    (r"^cls_token$", "embeddings.cls_token"),
    (r"^pos_embed$", "embeddings.position_embeddings"),
    (r"^patch_embed\.proj\.", "embeddings.patch_embeddings.projection."),
    (r"^blocks\.", "encoder.layer."),
    (r"\.norm1\.", ".layernorm_before."),
    (r"\.attn\.proj\.", ".attention.output.dense."),
    (r"\.attn\.", ".attention.attention."),
    (r"\.norm2\.", ".layernorm_after."),
    (r"\.mlp\.fc1\.", ".intermediate.dense."),
    (r"\.mlp\.fc2\.", ".output.dense."),
    (r"^norm\.", "layernorm."),
    (r"^", "vit."),
    (r"^vit\.head\.", "classifier."),
)
_PROJECTIONS = "query", "key", "value"


def has_their_names(state: Mapping[str, Array]) -> bool:
    return any(name.endswith("embeddings.cls_token") for name in state)


def to_ours(state: Mapping[str, Array]) -> State:
    # The pooler is the head of a model that has no classes. No classifier uses it.
    state = {name: array for name, array in state.items() if not name.startswith("pooler.")}
    renamed = rename(state, _TO_OURS)
    for query in [name for name in renamed if ".attn.query." in name]:
        parts = [query.replace("query", part) for part in _PROJECTIONS]
        # Parts that do not belong together keep their names, for strict loading to report.
        if all(part in renamed and renamed[part].shape == renamed[query].shape for part in parts):
            renamed[query.replace("query", "qkv")] = np.concatenate([renamed.pop(p) for p in parts])
    return renamed


def unsupported(config: Mapping[str, Any]) -> list[str]:
    """List the settings in which the network differs from the shipped ones."""
    ours = {"hidden_act": "gelu", "num_attention_heads": config["hidden_size"] // HEAD_WIDTH}
    differing = [key for key in ours if config.get(key, ours[key]) != ours[key]]
    # A smaller one, such as the library's default of 1e-12, moves ViT-B's logits by only 5e-5.
    if config.get("layer_norm_eps", 0) > NORM_EPS:
        differing.append("layer_norm_eps")
    return [f"{key}={config[key]}" for key in differing]


def to_theirs(state: Mapping[str, Array]) -> State:
    split = dict(state)
    for name in [name for name in state if ".qkv." in name]:
        for part, array in zip(_PROJECTIONS, np.split(split.pop(name), 3), strict=True):
            split[name.replace("qkv", part)] = array
    return rename(split, _TO_THEIRS)


def config_of(state: Mapping[str, Array], input_shape: Shape) -> dict[str, Any]:
    channels, height, width = input_shape
    hidden = state["cls_token"].shape[-1]
    return {
        "model_type": "vit",
        "architectures": ["ViTForImageClassification"],
        "num_channels": channels,
        "image_size": height if height == width else [height, width],
        "patch_size": PATCH_SIZE,
        "hidden_size": hidden,
        "intermediate_size": len(state["blocks.0.mlp.fc1.bias"]),
        "num_attention_heads": hidden // HEAD_WIDTH,
        "num_hidden_layers": sum(name.endswith(".qkv.bias") for name in state),
        "hidden_act": "gelu",
        "layer_norm_eps": NORM_EPS,
    }
