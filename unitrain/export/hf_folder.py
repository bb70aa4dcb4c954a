"""The files of a folder that `from_pretrained` opens. Making them needs no PyTorch."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from unitrain.data import Preprocessing
from unitrain.data.text import TOKENIZER_FILES, Tokenizer
from unitrain.data.text.tokenizer_files import CONFIG as TOKENIZER_CONFIG
from unitrain.errors import ConfigError
from unitrain.models.adapters import split_adapters
from unitrain.models.catalog import MODELS, recognise
from unitrain.models.config import IMAGENET_RESNETS
from unitrain.models.formats import (
    timm_models,
    transformers_models,
    transformers_resnet,
    transformers_vit,
)
from unitrain.models.formats.hub import WEIGHTS_FILE
from unitrain.models.formats.image_processor import processor_config
from unitrain.models.formats.model_configs import CONFIG_FILE, PROCESSOR_FILE
from unitrain.models.formats.peft_folder import EXPORT_NOTES
from unitrain.models.formats.renaming import State
from unitrain.models.import_info import ImportInfo
from unitrain.models.text.families import is_text_model
from unitrain.models.vision.resnet import FIRST_PROJECTION, SAME_POOLING
from unitrain.ops.spec import Array, Shape
from unitrain.utils.files import write_atomically, write_json
from unitrain.utils.lazy_tensor import without_bfloat16
from unitrain.utils.tensor_files import write_tensors

log = logging.getLogger(__name__)

_WHOLE_MODEL = "Export the whole model instead, with export.format=onnx, mindir or paddle."


class WholeState(NamedTuple):
    """A graph holds only the variables that evaluation reads, and a library wants them all."""

    arrays: Mapping[str, Array]
    model_metadata: Mapping[str, Any]

    def merged(self) -> State:
        """Return the arrays with any LoRA adapters merged in."""
        state, adapters = split_adapters(self.arrays, self.model_metadata)
        return adapters.merged_into(state) if adapters else state


class Folder(NamedTuple):
    config: dict[str, Any]
    tensors: State
    processor: dict[str, Any] | None
    tokenizer_files: Mapping[str, str] | None = None

    def write(self, path: Path) -> None:
        write_json(path / CONFIG_FILE, self.config)
        if self.processor:
            write_json(path / PROCESSOR_FILE, self.processor)
        write_tokenizer(path, self.tokenizer_files)
        tensors = {name: without_bfloat16(x) for name, x in self.tensors.items()}
        write_tensors(path / WEIGHTS_FILE, tensors, EXPORT_NOTES)


def write_tokenizer(folder: Path, files: Mapping[str, str] | None) -> None:
    # The names come from a stored file, so only the known ones may become paths.
    for name in TOKENIZER_FILES:
        if files and name in files:
            write_atomically(folder / name, files[name].encode())


def folder_for(whole: WholeState, task: Mapping[str, Any], input_shape: Shape) -> Folder:
    """Describe the model as its library does, with the task's classes and preprocessing."""
    info = ImportInfo.of(whole.model_metadata)
    if info and info.config:
        config, tensors = info.config, info.with_file_names(whole.merged())
    else:
        config, tensors = _of_shipped(whole.merged(), input_shape)
    is_timm = timm_models.is_timm(config)
    if classes := task.get("classes"):
        config = (timm_models if is_timm else transformers_models).with_classes(config, classes)
    if is_text_model(config):
        if not task.get("tokenizer"):
            log.warning("The run does not record its tokenizer, so the folder will have none.")
        # Loaded in bfloat16, merged weights would lose most of what the adapters have learnt.
        config = {key: x for key, x in config.items() if key != "torch_dtype"}
        return Folder(config | {"dtype": "float32"}, tensors, None, _tokenizer_files(task, config))
    # With this key, transformers chooses between softmax and sigmoid.
    config = {key: x for key, x in config.items() if key != "problem_type" or not classes}
    config |= {key: x for key, x in task.items() if key == "problem_type"}
    if not task.get("preprocessing"):
        log.warning("The run does not record its preprocessing, so the folder will not either.")
        return Folder(config, tensors, None)
    preprocessing = Preprocessing.from_json(task["preprocessing"])
    if is_timm:
        config = timm_models.with_preprocessing(config, preprocessing)
    return Folder(config, tensors, processor_config(preprocessing))


def _tokenizer_files(task: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, str] | None:
    """A decoder that classifies has been given a padding token, which its tokenizer may lack."""
    files, pad_id = task.get("tokenizer"), config.get("pad_token_id")
    if not files or not task.get("classes") or pad_id is None:
        return files
    settings = json.loads(files.get(TOKENIZER_CONFIG, "{}"))
    if not settings.get("pad_token"):
        settings["pad_token"] = Tokenizer(files).pipeline.id_to_token(pad_id)
    return {**files, TOKENIZER_CONFIG: json.dumps(settings, indent=2, ensure_ascii=False)}


def _of_shipped(arrays: Mapping[str, Array], input_shape: Shape) -> tuple[dict[str, Any], State]:
    # A user's PyTorch model may be one of the shipped networks, with BatchNorm's counters.
    state = {n: x for n, x in arrays.items() if not n.endswith(".num_batches_tracked")}
    name = recognise(state) or ""
    if name in IMAGENET_RESNETS:
        _require_plain_resnet(name, state)
        config = transformers_resnet.config_of(state, input_shape)
        return config, transformers_resnet.to_theirs(state)
    if name.startswith("vit_"):
        return transformers_vit.config_of(state, input_shape), transformers_vit.to_theirs(state)
    if name.startswith("mobilenet_"):
        # The MobileNets of transformers are TensorFlow's, which pad differently.
        return timm_models.mobilenet_config(
            name, MODELS[name].class_count(state), input_shape
        ), state
    raise ConfigError(
        f"Neither transformers nor timm has {name or 'this model'}. export.format=hf is for their "
        "models, and for the shipped ImageNet ResNets, MobileNets and ViTs.",
        f"{_WHOLE_MODEL} export.format=safetensors gives the weights alone.",
    )


def _require_plain_resnet(name: str, state: State) -> None:
    has_extra_projection = FIRST_PROJECTION in state and "layer1.0.conv3.weight" not in state
    if SAME_POOLING in state or has_extra_projection:
        variant = "MindCV's pooling" if SAME_POOLING in state else "PaddleClas's first shortcut"
        raise ConfigError(f"This {name} has {variant}, which transformers' lacks.", _WHOLE_MODEL)
