"""The image classifiers of timm."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

from unitrain.errors import CheckpointError
from unitrain.models.formats.model_configs import CONFIG_FILE, class_count
from unitrain.models.formats.renaming import State
from unitrain.models.import_info import ImportInfo
from unitrain.models.libraries import Classifier, Library
from unitrain.ops.spec import Array, Shape
from unitrain_torch.hub.checks import building, require_input_shape, tensors_of

# Those of `pretrained_cfg` that describe the network and its input, and not where it came from.
_KEPT_SETTINGS = (
    *("input_size", "fixed_input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std"),
    *("first_conv", "classifier"),
)


class _Timm(Library):
    def require_classifier(self, config: Mapping[str, Any], source: str) -> None:
        if not timm.is_model(config["architecture"]):
            raise CheckpointError(
                f"{source} has architecture={config['architecture']}, which timm "
                f"{timm.__version__} does not know.",
                "Upgrade timm.",
            )

    def load_classifier(
        self, config: Mapping[str, Any], state: State, count: int, input_shape: Shape, source: str
    ) -> Classifier:
        self.require_classifier(config, source)
        with building("timm", source):
            layers = _head_layers(config)
            has_head = any(name.startswith(layers) for name in state)
            theirs = class_count(config) if has_head else 0
            # timm is strict only while it adapts nothing, so the weights are loaded as they are.
            model = _create({**config, "num_classes": theirs}, state, num_classes=theirs)
            changes: dict[str, Any] = {} if count == theirs else {"num_classes": count}
            if _built_for(model) not in (None, input_shape[1:]):
                changes["img_size"] = input_shape[1:]
            if changes:
                model = _create(config, state, **{"num_classes": count, **changes})
        require_input_shape(model, input_shape, source)
        head = tuple(name for name in model.state_dict() if name.startswith(layers))
        return Classifier(model.train(), head, has_head)

    def logits(self, folder: Path, inputs: Mapping[str, Array]) -> Array:
        with building("timm", str(folder)):
            model = timm.create_model(f"local-dir:{folder}", pretrained=True)
        with torch.no_grad():
            return np.asarray(model.eval()(*tensors_of(dict(inputs)).values()))


library = _Timm()


def describe(model: Any) -> ImportInfo | None:
    settings = getattr(model, "pretrained_cfg", {})
    if "architecture" not in settings or not hasattr(model, "num_classes"):
        return None
    arguments = timm.models.get_model_args(model)
    # transformers passes this one itself, and fails if it is given twice.
    arguments.pop("num_classes", None)
    config = {
        "architecture": settings["architecture"],
        "num_classes": model.num_classes,
        "model_args": arguments,
        "pretrained_cfg": {key: settings[key] for key in _KEPT_SETTINGS if key in settings},
    }
    try:
        config = json.loads(json.dumps(config))
    except TypeError:
        # It was built with an argument such as a class, which no config.json can hold.
        return None
    state = model.state_dict(keep_vars=True)
    first_names = {id(tensor): name for name, tensor in reversed(state.items())}
    return ImportInfo(config, {name: first_names[id(tensor)] for name, tensor in state.items()})


def _built_for(model: Any) -> Shape | None:
    """Return the height and the width, if the model's weights or its windows depend on them."""
    size, settings = timm.models.get_model_args(model).get("img_size"), model.pretrained_cfg
    if size is not None:
        return tuple(timm.layers.to_2tuple(size))
    return tuple(settings["input_size"][1:]) if settings.get("fixed_input_size") else None


def _head_layers(config: Mapping[str, Any]) -> tuple[str, ...]:
    names = config["pretrained_cfg"].get("classifier")
    names = names or timm.get_pretrained_cfg_value(config["architecture"], "classifier")
    return tuple(f"{name}." for name in ([names] if isinstance(names, str) else names))


def _create(config: Mapping[str, Any], state: State, **changes: Any) -> Any:
    """Going through a folder lets timm vet the config, as it does one from the hub."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, CONFIG_FILE).write_text(json.dumps(config))
        model = timm.create_model(
            f"local-dir:{folder}",
            pretrained=True,
            pretrained_cfg_overlay={"source": "", "state_dict": tensors_of(state)},
            **changes,
        )
    model.pretrained_cfg.pop("state_dict", None)
    return model
