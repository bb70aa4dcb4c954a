"""The flags and YAML files of MindSpore's model zoo, and ModelArts' channels, as settings."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unitrain.config.schema import VARIANTS
from unitrain.errors import ConfigError
from unitrain.models.config import IMAGENET_RESNETS
from unitrain.translate.keys import BLANKS, TRUTHS
from unitrain.translate.translation import (
    CARD_BATCH,
    WEIGHT_SUFFIXES,
    Tool,
    Translation,
    weights_setting,
)

log = logging.getLogger(__name__)

TOOL = Tool("model-zoo", "--{key}={value}")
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
    "max_epoch": "train.epochs",
    "batch_size": CARD_BATCH,
    "per_batch_size": CARD_BATCH,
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
FLAGS = frozenset({*_SETTINGS, *SWITCHES, *_NEEDLESS})

_RESULTS = {"eval": "eval.json", "predict": "predictions.jsonl"}
# Scripts that train one network name it only as the stem of its export.
_EXPORT_NAMES = "mobilenetv2", *IMAGENET_RESNETS


def translate(
    document: Mapping[str, Any], flags: Mapping[str, str], command: str, typed: Mapping[str, str]
) -> Translation:
    """Flags win over variables, and those over the file. Keys that we lack are only listed."""
    # A list or a mapping suits none of the settings, which then say so.
    file = {key.lower(): x if isinstance(x, str) else "[...]" for key, x in document.items()}
    if not file.get("net_name") and file.get("file_name", "").lower() in _EXPORT_NAMES:
        file["net_name"] = file.pop("file_name")
    variables = {name: os.environ.get(name, "") for name in CHANNELS}
    layers = [_given(layer) for layer in (file, variables, flags)]
    merged = {name: text for layer in layers for name, text in layer.items()}
    t = Translation(TOOL, merged, command, typed)
    switches = {name: t.truth(name) for name in SWITCHES if name in merged}
    if not switches.get("use_label_smooth", True):
        layers[-1]["label_smooth_factor"] = "0"
    used = {"enable_modelarts", "use_label_smooth"}
    for layer in layers:
        for name, key in _SETTINGS.items():
            if name in layer and (found := _setting(command, name, key, layer[name])):
                # The zoo's files name schedules that we lack. As a flag, one is refused later.
                if layer is layers[0] and key == "schedule" and found[1] not in VARIANTS[key]:
                    continue
                used.add(name)
                adjusts = layer is not layers[0] and key.rpartition(".")[0] in VARIANTS
                t.set(*found, by_flag=adjusts)
    if typed.get("optimizer", t.settings.get("optimizer")) in ("adam", "adamw", "sgd"):
        t.settings.pop("optimizer.momentum", None)
        used.discard("momentum")
    if "optimizer.weight_decay" in t.settings and "optimizer.decay_vectors" not in typed:
        # The zoo's ResNet script skips norms and biases, and MindSpore by itself the norms.
        t.settings["optimizer.decay_vectors"] = "false"
    if t.settings.get("schedule") == "step":
        epochs = typed.get("train.epochs", merged.get("max_epoch", merged.get("epoch_size", "")))
        t.set("schedule.milestones", _milestones(epochs))
    if file and "net_name" not in merged:
        _without_model(t, layers[0])
    for name in merged:
        t.take(name)
    if unused := [name for name in merged if name not in used]:
        log.warning("These model-zoo keys are left unused: %s.", ", ".join(unused))
    return t


def _without_model(t: Translation, file: Mapping[str, str]) -> None:
    """A file that counts classes, or has keys of its own, was written for one network."""
    chosen = {"experiment", "run", "artifact", "model.pretrained"} & {*t.typed, *t.settings}
    if chosen or t.is_typed("model") or t.command == "check-data":
        return
    if "yolov5_version" in file:
        why = "the zoo's YOLOv5 recipe is not translated. Ours is experiment=coco_yolov5s"
        t.refuse("yolov5_version", why, nearest="model=yolov5s data=coco", drop=None)
    elif file.keys() - FLAGS or file.keys() & {"num_classes", "class_num"}:
        why = "it is missing, so the file does not say which model it is for"
        t.refuse("net_name", why, nearest="model=NAME", drop=None)
    else:
        log.warning("The file has no net_name, so the model is small_cnn. model= chooses one.")


def _given(layer: Mapping[str, str]) -> dict[str, str]:
    """The platform passes a parameter that was left blank, and the zoo's files are full of them."""
    return {name: text for name, text in layer.items() if text not in BLANKS}


def _setting(command: str, name: str, key: str, text: str) -> tuple[str, str] | None:
    if key in _CHOICES:
        return key, _CHOICES[key].get(text.lower(), text.lower())
    if key == "model.pretrained":
        if text.lower() in TRUTHS or (name, command) == ("checkpoint_file_path", "train"):
            return None
        text = _weights_in(text)
        return weights_setting(command, text), text
    if key == "out" and command not in ("train", "job"):
        takes = name == "train_url" and command in _RESULTS
        return ("output", f"{text.rstrip('/')}/{_RESULTS[command]}") if takes else None
    return key, text


def _weights_in(text: str) -> str:
    """The platform hands over even one file as a folder that holds it."""
    files = [file for file in Path(text).glob("*") if file.suffix.lower() in WEIGHT_SUFFIXES]
    return str(files[0]) if len(files) == 1 else text


def _milestones(epochs: str) -> str:
    """The zoo's `steps` drops the learning rate after 30%, 60% and 80% of the run."""
    if not epochs.isdecimal():
        raise ConfigError(
            "lr_decay_mode is steps, which needs the number of epochs.", "Give --epoch_size too."
        )
    return f"[{','.join(str(max(1, round(int(epochs) * share))) for share in (0.3, 0.6, 0.8))}]"
