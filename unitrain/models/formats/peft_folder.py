"""The folders in which `peft` keeps LoRA adapters."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from unitrain.errors import CheckpointError
from unitrain.models.adapters import Adapters, is_adapter
from unitrain.models.formats.json_files import parsing, read_object, require_numbers
from unitrain.models.formats.renaming import State
from unitrain.models.formats.safetensors_file import read_safetensors
from unitrain.models.libraries import read_pickle
from unitrain.nn.lora import DOWN, UP
from unitrain.ops.spec import Array
from unitrain.utils.files import write_json
from unitrain.utils.tensor_files import read_metadata, write_tensors

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
EXPORT_NOTES = {"format": "pt", "written_by": "unitrain"}
"""The metadata of exported weights. Only a file that has it is ever overwritten."""
LAST_LAYERS = ("classifier.out_proj.weight", "classifier.weight", "score.weight")
"""The weights of transformers' classifiers that have a row for each class."""
_PICKLE_FILE = "adapter_model.bin"
_PREFIX = "base_model.model."
# With an adapter on lm_head, peft also saves that layer's own weight.
_WRAPPED = ".base_layer."
_CLASSES = "unitrain.classes"
# Any other key may change what the adapters compute, so it has to be unset.
_UNDERSTOOD = {
    *("r", "lora_alpha", "lora_dropout", "use_rslora", "fan_in_fan_out", "modules_to_save"),
    *("base_model_name_or_path", "revision", "task_type", "auto_mapping", "peft_version"),
    # The tensors' names say which layers have adapters.
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    # These are set by default, and have no effect by themselves.
    *("inference_mode", "megatron_core", "qalora_group_size", "runtime_config"),
}
# The other ways to initialise adapters also change the base model's weights.
_ALLOWED: dict[str, tuple[object, ...]] = {
    "peft_type": ("LORA",),
    "bias": ("none",),
    "init_lora_weights": (True, False, "gaussian", "orthogonal", "eva"),
}


class PeftFolder(NamedTuple):
    adapters: Adapters
    replaced: State
    """The base model's tensors that were trained in full, such as a classifier's head."""
    classes: tuple[str, ...] | None


def is_peft_folder(path: Path) -> bool:
    return (path / CONFIG_FILE).is_file()


def read_peft(folder: Path) -> PeftFolder:
    if not is_peft_folder(folder):
        raise CheckpointError(
            f"There is no {folder / CONFIG_FILE}.", "Name a folder that peft has saved."
        )
    config = read_object(folder / CONFIG_FILE)
    _require_plain_lora(config, folder)
    is_pickled = (folder / _PICKLE_FILE).is_file() and not (folder / WEIGHTS_FILE).is_file()
    if not is_pickled and not (folder / WEIGHTS_FILE).is_file():
        raise CheckpointError(f"{folder} has no {WEIGHTS_FILE}.", "Copy the whole folder.")
    stored = (
        read_pickle(folder / _PICKLE_FILE)
        if is_pickled
        else read_safetensors(folder / WEIGHTS_FILE)
    )
    state = {name.removeprefix(_PREFIX): x.astype("float32") for name, x in stored.items()}
    replaced = {name: x for name, x in state.items() if not is_adapter(name)}
    with parsing(folder / CONFIG_FILE):
        require_numbers(config, ["r", "lora_alpha", "lora_dropout"])
        base, revision = config.get("base_model_name_or_path"), config.get("revision")
        adapters = Adapters(
            {name: x for name, x in state.items() if name not in replaced},
            config["lora_alpha"] * (math.sqrt(config["r"]) if config.get("use_rslora") else 1),
            config.get("lora_dropout", 0.0),
            trained=tuple(name for name in replaced if _WRAPPED not in name),
            base=f"hf://{base}@{revision}" if base and revision else base,
        )
        classes = json.loads(read_metadata(folder / WEIGHTS_FILE).get(_CLASSES, "[]"))
    if other := [n for n in replaced if ".lora_" in n]:
        raise CheckpointError(
            f"{folder} has {other[0]}, and only adapters on linear layers are supported.",
            "Merge them with peft, and load the merged model.",
        )
    pairs = {f"{layer}.{part}.weight" for layer in adapters.layers for part in (DOWN, UP)}
    if not pairs or pairs != adapters.arrays.keys() or adapters.rank != config["r"]:
        raise CheckpointError(
            f"{folder} does not hold pairs of LoRA matrices of the rank that its config states.",
            "Copy or save the whole folder again.",
        )
    replaced = {name.replace(_WRAPPED, "."): x for name, x in replaced.items()}
    return PeftFolder(adapters, replaced, tuple(classes) or None)


def write_peft(
    folder: Path,
    adapters: Adapters,
    state: Mapping[str, Array],
    task_type: str | None,
    classes: Sequence[str],
) -> None:
    """`state` supplies the layers that were trained in full."""
    base, _, revision = (adapters.base or "").partition("@")
    is_on_hub = base.startswith("hf://")
    config = {
        "peft_type": "LORA",
        "task_type": task_type,
        "base_model_name_or_path": base.removeprefix("hf://") if is_on_hub else adapters.base,
        "revision": revision if is_on_hub else None,
        "r": adapters.rank,
        "lora_alpha": adapters.alpha,
        "lora_dropout": adapters.dropout,
        "target_modules": adapters.layers,
        "modules_to_save": adapters.trained_layers or None,
        "fan_in_fan_out": bool(adapters.transposed),
        "bias": "none",
        "inference_mode": True,
    }
    layers = tuple(f"{layer}." for layer in adapters.trained_layers)
    tensors = {**adapters.arrays, **{n: x for n, x in state.items() if n.startswith(layers)}}
    notes = dict(EXPORT_NOTES)
    notes |= {_CLASSES: json.dumps(list(classes))} if classes else {}
    write_json(folder / CONFIG_FILE, config)
    write_tensors(folder / WEIGHTS_FILE, {_PREFIX + n: x for n, x in tensors.items()}, notes)


def _require_plain_lora(config: Mapping[str, Any], folder: Path) -> None:
    for key, value in config.items():
        if key not in _UNDERSTOOD and (value not in _ALLOWED[key] if key in _ALLOWED else value):
            raise CheckpointError(
                f"{folder / CONFIG_FILE} has {key}={json.dumps(value)}, which is not supported.",
                "Merge the adapters with peft, and load the merged model.",
            )
