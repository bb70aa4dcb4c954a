"""Pretrained weights, from wherever they are kept."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from unitrain.data.images.preprocessing import Preprocessing
from unitrain.errors import CheckpointError
from unitrain.models.catalog import MODELS
from unitrain.models.formats import hub
from unitrain.models.formats.ckpt import read_ckpt
from unitrain.models.formats.mindcv import from_mindcv
from unitrain.models.formats.model_configs import Description, describe
from unitrain.models.formats.paddle_models import from_paddle
from unitrain.models.formats.pdparams import read_pdparams
from unitrain.models.formats.renaming import State
from unitrain.models.formats.safetensors_file import read_safetensors
from unitrain.models.formats.transformers_models import from_transformers, has_transformers_names
from unitrain.models.vision.yolov5 import Anchors

logger = logging.getLogger(__name__)

# What MindCV, PaddleClas, paddle.vision and torchvision evaluate their ResNets with.
_IMAGENET = Preprocessing(
    (224, 224), 3, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), crop_fraction=224 / 256
)
_IMAGENET_STEM = (64, 3, 7, 7)
_SOURCES = "a .safetensors, .ckpt or .pdparams file, a run folder, or a Hugging Face id"


@dataclass(frozen=True, eq=False)
class Weights:
    state: State = field(repr=False)
    """The arrays, in unitrain's names and layouts."""
    preprocessing: Preprocessing | None
    """What the model's input was prepared with, where that is known."""
    classes: tuple[str, ...] | None
    """The names of the head's outputs, where they are known."""
    source: str
    """Where the weights come from, for messages."""
    anchors: Anchors | None = None
    """Those of a detector's head, where they are known."""


def read_weights(source: str) -> Weights:
    """Read a file, a folder or a Hugging Face id. No code in a file is ever run."""
    try:
        state, description = _read(_locate(source), source)
    except OSError as error:
        raise CheckpointError(
            f"{source} cannot be read: {error.strerror}.", "Check the path and its permissions."
        ) from error
    state = {n: x.astype(np.float32) if x.dtype == bfloat16 else x for n, x in state.items()}
    _require_usable(state, source)
    _require_name_for_each_class(state, description.classes, source)
    preprocessing = description.preprocessing or _customary_preprocessing(state, source)
    return Weights(state, preprocessing, description.classes, source)


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_dir():
        return _file_in(path)
    if path.exists():
        return path
    if model_id := hub.hub_id(source):
        return hub.download(model_id)
    raise CheckpointError(
        f"The pretrained weights {source} do not exist (looked for {path.absolute()}).",
        f"Give {_SOURCES}. To mark an id as one, write hf://OWNER/NAME.",
    )


def _file_in(folder: Path) -> Path:
    files = sorted(folder.glob("*.safetensors"))
    if folder / hub.WEIGHTS_FILE in files:
        return folder / hub.WEIGHTS_FILE
    if len(files) != 1:
        raise CheckpointError(
            f"The folder {folder} has {len(files)} .safetensors files.",
            "Name the one file that holds the weights.",
        )
    return files[0]


def _read(path: Path, source: str) -> tuple[State, Description]:
    match path.suffix.lower():
        case ".safetensors":
            description = describe(path.parent, source)
            return _from_pytorch(read_safetensors(path)), description
        case ".ckpt":
            return from_mindcv(read_ckpt(path)), Description()
        case ".pdparams":
            return from_paddle(read_pdparams(path)), Description()
    raise CheckpointError(
        f"{source} is not a kind of weights that unitrain reads.",
        f"Give {_SOURCES}. Convert PyTorch's files with safetensors.torch.save_file.",
    )


def _from_pytorch(state: State) -> State:
    # PyTorch's BatchNorm counts its batches, and makes no use of that while it has a momentum.
    state = {n: array for n, array in state.items() if not n.endswith(".num_batches_tracked")}
    return from_transformers(state) if has_transformers_names(state) else state


def _require_usable(state: State, source: str) -> None:
    if not any(name.endswith(".weight") for name in state):
        raise CheckpointError(f"{source} holds no layer's weights.", "Copy or save it again.")
    for name, array in state.items():
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise CheckpointError(
                f"In {source}, {name} does not consist of finite floating-point numbers.",
                "Use weights that are not quantised, from a run that did not diverge.",
            )


def _require_name_for_each_class(
    state: State, classes: tuple[str, ...] | None, source: str
) -> None:
    for head in {f"{architecture.head}.bias" for architecture in MODELS.values()}:
        if classes and head in state and state[head].size != len(classes):
            raise CheckpointError(
                f"{source} has {state[head].size} classes, but its config names {len(classes)}.",
                "Put the config.json that belongs to the weights beside them, or none.",
            )


def _customary_preprocessing(state: State, source: str) -> Preprocessing | None:
    if "conv1.weight" in state and state["conv1.weight"].shape == _IMAGENET_STEM:
        logger.info(
            "%s names no preprocessing. Assuming that of ImageNet ResNets: "
            "resize to 256, crop 224, and ImageNet's mean and std.",
            source,
        )
        return _IMAGENET
    logger.warning(
        "%s names no preprocessing. Set data.size, data.mean and data.std as it was trained.",
        source,
    )
    return None
