"""Telling whose config a file is, by its top-level keys."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from unitrain.config.fields import members
from unitrain.config.schema import Config
from unitrain.errors import ConfigError
from unitrain.translate import zoo
from unitrain.utils.address import Address
from unitrain.utils.yaml_text import read_yaml_document

_DETECT = "Give model=yolov5s, data=coco, voc or yolo, and data.root=; see docs/detection.md."
# A file is a tool's if it has all the keys of one of these groups.
_UNTRANSLATED = {
    "PaddleX 3": (
        ["Global CheckDataset", "Global Train Evaluate", "pipeline_name"],
        "Its dataset_dir works as data.root=, with data=list, coco or masks and model=; see "
        "docs/migrating.md. The PaddleClas config.yaml that PaddleX writes in its output "
        "folder is translated.",
    ),
    "PaddleSeg": (
        ["train_dataset", "_base_"],
        "For segmentation, give data=masks and data.root=; see docs/segmentation.md.",
    ),
    "PaddleDetection or PaddleYOLO": (
        ["_BASE_", "TrainReader", "TrainDataset", "LearningRate", "architecture pretrain_weights"],
        _DETECT,
    ),
    "MindYOLO": (["__BASE__", "network data", "network img_size"], _DETECT),
    "Ultralytics": (["backbone head", "lr0", "imgsz"], _DETECT),
    "a YOLO dataset, as Ultralytics has them": (
        ["names train", "names val"],
        "Give it as data=yolo data.root=FILE, with model=yolov5s; see docs/detection.md.",
    ),
    "PaddleOCR": (["Global Architecture"], "unitrain has no such models."),
    "PaddleClas's deployment": (
        ["Global PreProcess", "Global RecPreProcess", "Global DetPreProcess"],
        "Give the config of the training, or use unitrain predict; see docs/prediction.md.",
    ),
    "PaddleClas before 2.2": (
        ["ARCHITECTURE"],
        "Take the file of a newer release, or see the settings in docs/migrating.md.",
    ),
}


class ConfigFile(NamedTuple):
    path: Path
    tool: Literal["paddleclas", "mindcv", "zoo", "unitrain"]
    document: dict[str, Any]


def read_config(path: Path) -> ConfigFile:
    if Address.parse(path):
        raise ConfigError("A config file cannot be in a store.", "Put the file with the code.")
    # The model zoo's later documents are its help.
    content = read_yaml_document(path)
    document = content if isinstance(content, dict) else {}
    keys, own = document.keys(), {*members(Config), "defaults"} - {"a", "b"}
    if "Arch" in keys:
        return ConfigFile(path, "paddleclas", document)
    is_zoos = bool(keys & {"enable_modelarts", "net_name", "device_target"})
    for tool, (groups, remedy) in _UNTRANSLATED.items():
        if not is_zoos and any(keys >= set(group.split()) for group in groups):
            raise ConfigError(f"{path} is a config of {tool}, which is not translated.", remedy)
    has_section = any(not isinstance(document[key], str) for key in keys & own)
    if (has_section and not is_zoos) or (keys <= own and keys - zoo.FLAGS):
        return ConfigFile(path, "unitrain", document)
    if "model" in keys and not keys & {"net_name", "data_path", "output_path", "checkpoint_url"}:
        return ConfigFile(path, "mindcv", document)
    if zoo.FLAGS & {key.lower() for key in keys}:
        return ConfigFile(path, "zoo", document)
    raise ConfigError(
        f"{path} has none of the model zoo's keys, and no `Arch` as in PaddleClas or `model` as "
        "in MindCV.",
        "docs/migrating.md says which files are translated.",
    )
