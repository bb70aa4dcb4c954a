"""The `config.json` of a `transformers` model, and the families of those that are shipped."""

from collections.abc import Mapping, Sequence
from typing import Any

from unitrain.models.formats import transformers_resnet, transformers_vit
from unitrain.models.formats.renaming import State

FOR_SEGMENTATION = "ForSemanticSegmentation"

_SHIPPED = {"resnet": transformers_resnet, "vit": transformers_vit}
_DEFAULT_CLASS_COUNT = 2


def is_transformers(config: Mapping[str, Any]) -> bool:
    return "model_type" in config


def is_for_segmentation(config: Mapping[str, Any]) -> bool:
    return any(str(name).endswith(FOR_SEGMENTATION) for name in config.get("architectures") or ())


def with_our_names(state: State) -> State:
    """Rename the weights of a ResNet or a ViT. Any others are returned as they are."""
    for family in _SHIPPED.values():
        if family.has_their_names(state):
            return dict(family.to_ours(state))
    return state


def unsupported(config: Mapping[str, Any]) -> list[str]:
    """List the settings in which the network differs from the shipped ones."""
    family = _SHIPPED.get(config["model_type"])
    return list(family.unsupported(config)) if family else [f"model_type={config['model_type']}"]


def classes(config: Mapping[str, Any]) -> tuple[str, ...] | None:
    labels = config.get("id2label") or {}
    names = tuple(str(labels[str(index)]) for index in range(len(labels)))
    # The library makes these up for a model that was given no names.
    return None if all(name == f"LABEL_{index}" for index, name in enumerate(names)) else names


def class_count(config: Mapping[str, Any]) -> int:
    return len(config.get("id2label") or ()) or int(config.get("num_labels", _DEFAULT_CLASS_COUNT))


def with_classes(config: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {
        **{key: value for key, value in config.items() if key != "num_labels"},
        "id2label": {str(index): name for index, name in enumerate(names)},
        "label2id": {name: index for index, name in enumerate(names)},
    }
