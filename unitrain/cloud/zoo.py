"""The flags and YAML files of MindSpore's model zoo, and ModelArts' channels, as settings."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from unitrain.config.schema import VARIANTS
from unitrain.errors import ConfigError
from unitrain.utils.address import Address
from unitrain.utils.yaml_text import read_yaml_document

log = logging.getLogger(__name__)

CARD_BATCH = "batch_size"
"""The zoo counts a batch on one card. It becomes data.batch_size once the cards are known."""

CHANNELS = "data_url", "train_url", "checkpoint_url"

# Where several names mean one setting, the later one wins: the zoo copies a URL to its path.
_SETTINGS = {
    "net_name": "model",
    "dataset": "data",
    "dataset_path": "data.root",
    "data_path": "data.root",
    "data_url": "data.root",
    "output_dir": "out",
    "output_path": "out",
    "train_url": "out",
    "pre_trained": "model.pretrained",
    "checkpoint_file_path": "model.pretrained",
    "checkpoint_url": "model.pretrained",
    "num_classes": "model.num_classes",
    "class_num": "model.num_classes",
    "epoch_size": "train.epochs",
    "batch_size": CARD_BATCH,
    "device_target": "device",
    "mode_name": "mode",
    "image_size": "data.size",
    "train_image_size": "data.size",
    "optimizer": "optimizer",
    "learning_rate": "optimizer.lr",
    "lr": "optimizer.lr",
    "lr_max": "optimizer.lr",
    "momentum": "optimizer.momentum",
    "weight_decay": "optimizer.weight_decay",
    "lr_decay_mode": "schedule",
    "warmup_epochs": "schedule.warmup_epochs",
    "label_smooth_factor": "train.label_smoothing",
    "save_checkpoint_epochs": "checkpoint.every_epochs",
    "keep_checkpoint_max": "checkpoint.keep",
}
_CHOICES = {
    "model": {"mobilenetv2": "mobilenet_v2"},
    "data": {"imagenet2012": "folder", "imagenet": "folder", "mnist": "idx", "coco2017": "coco"},
    "device": {"npu": "ascend"},
    "mode": {"pynative": "eager"},
    "optimizer": {"adamweightdecay": "adamw"},
    "schedule": {"steps": "step"},
}
SWITCHES = "enable_modelarts", "use_label_smooth", "run_distribute", "run_eval", "filter_weight"
# The launcher, the data and the weights decide these.
_NEEDLESS = "run_distribute", "device_num", "device_id", "run_eval", "filter_weight"
FLAGS = frozenset({*_SETTINGS, *SWITCHES, *_NEEDLESS, "config_path"})

_WEIGHTS = ".safetensors", ".ckpt", ".pdparams", ".pth", ".pt", ".bin"
_RESULTS = {"eval": "eval.json", "predict": "predictions.jsonl"}
_TRUTHS = dict.fromkeys(("true", "1", "yes"), True) | dict.fromkeys(("false", "0", "no"), False)


def read_file(path: Path) -> dict[str, str]:
    """Return the first document, as text like that of flags. The later ones are its help."""
    remedy = "Give --config_path a model-zoo file, with one `key: value` on each line."
    if Address.parse(path):
        raise ConfigError("--config_path takes no store's path.", "Put the file with the code.")
    content = read_yaml_document(path)
    if not isinstance(content, dict) or not FLAGS & {key.lower() for key in content}:
        raise ConfigError(
            f"{path} has none of the model zoo's keys.",
            f"{remedy} unitrain's own files go with --config-dir and --config-name.",
        )
    # A list or a mapping suits none of the settings, which then say so.
    return {key.lower(): v if isinstance(v, str) else "[...]" for key, v in content.items()}


def translate(
    command: str, flags: Mapping[str, str], file: Mapping[str, str], typed: Mapping[str, str]
) -> dict[str, str]:
    """Return the settings that `typed` does not set: flags over variables, over the file."""
    variables = {name: os.environ.get(name, "") for name in CHANNELS}
    layers = [_given(layer) for layer in (file, variables, flags)]
    merged = {name: text for layer in layers for name, text in layer.items()}
    switches = {name: _truth(name, merged[name]) for name in SWITCHES if name in merged}
    if not switches.get("use_label_smooth", True):
        layers[-1]["label_smooth_factor"] = "0"
    settings: dict[str, str] = {}
    used = {"enable_modelarts", "use_label_smooth", "config_path"}
    for layer in layers:
        for name, key in _SETTINGS.items():
            # As in a recipe, the file's learning rate must not reach another optimizer.
            group = key.partition(".")[0]
            if layer is layers[0] and group in VARIANTS and group in typed:
                continue
            if name in layer and (found := _setting(command, name, key, layer[name])):
                # The zoo's files name schedules that we lack. As a flag, one is refused later.
                if layer is layers[0] and key == "schedule" and found[1] not in VARIANTS[key]:
                    continue
                settings[found[0]] = found[1]
                used.add(name)
    if typed.get("optimizer", settings.get("optimizer")) in ("adam", "adamw", "sgd"):
        settings.pop("optimizer.momentum", None)
        used.discard("momentum")
    if settings.get("schedule") == "step" and not typed.keys() & {"schedule"}:
        epochs = typed.get("train.epochs", settings.get("train.epochs", ""))
        settings["schedule.milestones"] = _milestones(epochs)
    if unused := [name for name in merged if name not in used]:
        log.warning("These model-zoo keys are left unused: %s.", ", ".join(unused))
    overruled = {*typed, *([CARD_BATCH] if "data.batch_size" in typed else [])}
    return {key: text for key, text in settings.items() if key not in overruled}


def _given(layer: Mapping[str, str]) -> dict[str, str]:
    """The platform passes a parameter that was left blank, and the zoo's files are full of them."""
    return {name: text for name, text in layer.items() if text not in ("", "None", "null", "~")}


def _setting(command: str, name: str, key: str, text: str) -> tuple[str, str] | None:
    if key in _CHOICES:
        return key, _CHOICES[key].get(text.lower(), text.lower())
    if key == "model.pretrained":
        if text.lower() in _TRUTHS or (name, command) == ("checkpoint_file_path", "train"):
            return None
        text = _weights_in(text)
        is_run = command in (*_RESULTS, "export") and not text.lower().endswith(_WEIGHTS)
        return "run" if is_run else key, text
    if key == "out" and command not in ("train", "job"):
        takes = name == "train_url" and command in _RESULTS
        return ("output", f"{text.rstrip('/')}/{_RESULTS[command]}") if takes else None
    return key, text


def _weights_in(text: str) -> str:
    """The platform hands over even one file as a folder that holds it."""
    files = [file for file in Path(text).glob("*") if file.suffix.lower() in _WEIGHTS]
    return str(files[0]) if len(files) == 1 else text


def _milestones(epochs: str) -> str:
    """The zoo's `steps` drops the learning rate after 30%, 60% and 80% of the run."""
    if not epochs.isdecimal():
        raise ConfigError(
            "lr_decay_mode is steps, which needs the number of epochs.", "Give --epoch_size too."
        )
    return f"[{','.join(str(max(1, round(int(epochs) * share))) for share in (0.3, 0.6, 0.8))}]"


def _truth(name: str, text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise ConfigError(f"{name} is {text!r}.", "It must be true or false.")
    return _TRUTHS[text.lower()]
