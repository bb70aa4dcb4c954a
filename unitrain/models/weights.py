"""Pretrained weights, from wherever they are kept."""

import hashlib
import logging
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.text import Tokenizer
from unitrain.errors import CheckpointError
from unitrain.models.adapters import Adapters
from unitrain.models.catalog import MODELS
from unitrain.models.config import AUTO, IMPORTED
from unitrain.models.formats import hub, imported_file, model_configs, yolo_files
from unitrain.models.formats.ckpt import read_ckpt
from unitrain.models.formats.mindcv import from_mindcv
from unitrain.models.formats.model_configs import Description
from unitrain.models.formats.paddle_models import from_paddle
from unitrain.models.formats.pdparams import read_pdparams
from unitrain.models.formats.peft_folder import is_peft_folder
from unitrain.models.formats.renaming import State
from unitrain.models.formats.safetensors_file import (
    open_safetensors,
    read_safetensors,
    record_provenance,
)
from unitrain.models.formats.shards import INDEX_SUFFIX, read_shards
from unitrain.models.formats.transformers_models import with_our_names
from unitrain.models.import_info import ImportInfo
from unitrain.models.libraries import load_library, read_pickle
from unitrain.models.peft_weights import base_of, with_adapters
from unitrain.models.text.families import (
    is_text_model,
    require_shipped_options,
    unsupported_options,
)
from unitrain.models.vision.yolov5 import Anchors
from unitrain.utils.lazy_tensor import all_finite, is_float, without_bfloat16
from unitrain.utils.tensor_files import bytes_of

logger = logging.getLogger(__name__)

# What MindCV, PaddleClas, paddle.vision and torchvision evaluate their ResNets with.
_IMAGENET = Preprocessing(
    (224, 224), 3, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), crop_fraction=224 / 256
)
_IMAGENET_STEM = (64, 3, 7, 7)
_SOURCES = "a .safetensors, .pth, .ckpt or .pdparams file, a run folder, or a Hugging Face id"
_PYTORCH_READERS: dict[str, Callable[[Path], State]] = {
    ".safetensors": read_safetensors,
    **dict.fromkeys((".pth", ".pt", ".bin"), read_pickle),
}


@dataclass(frozen=True, eq=False)
class Weights:
    """What `read_weights` returns: pretrained arrays, and what is known of their use."""

    state: State = field(repr=False)
    """The arrays, in unitrain's names and layouts. A text model's are `LazyTensor`s."""
    preprocessing: Preprocessing | None
    """What the model's input was prepared with, where that is known."""
    classes: tuple[str, ...] | None
    """The names of the head's outputs, where they are known."""
    source: str
    """Where the weights come from, for messages."""
    anchors: Anchors | None = None
    """Those of a detector's head, where they are known."""
    original: State | None = field(default=None, repr=False)
    """The arrays as a PyTorch model has them, if `state` has other names or fewer of them."""
    imported: ImportInfo | None = None
    """How to build the PyTorch model that they belong to, where that is known."""
    tokenizer: Tokenizer | None = field(default=None, repr=False)
    """That of a run. Otherwise it is in `folder`."""
    folder: Path | None = None
    address: str | None = None
    """The folder of transformers' files, or `hf://OWNER/NAME@COMMIT`, if they come from one."""
    adapters: Adapters | None = None
    """LoRA adapters, which `state` does not include."""
    task: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The description of the task, if they come from a run."""
    library: str | None = None
    """The detection library that saved them. Their head's boxes then serve any classes."""

    @property
    def config(self) -> dict[str, Any]:
        """The content of config.json, or nothing."""
        return (self.imported and self.imported.config) or {}

    def digest(self) -> str:
        """Hash the values, one tensor at a time. bfloat16 counts as the float32 that it equals."""
        digest = hashlib.sha256()
        for _, tensor in sorted(
            {**self.state, **(self.adapters.arrays if self.adapters else {})}.items()
        ):
            digest.update(bytes_of(np.asarray(without_bfloat16(tensor))))
        return digest.hexdigest()[:16]


def read_weights(source: str, model: str | None = "shipped", lazy: bool | None = None) -> Weights:
    """Read a file, a folder or a Hugging Face id. No code in a file is ever run.

    Args:
        model: The `model.name` that they are for, or None for a model of your own. A config.json
            that does not suit it is refused before any weights are downloaded.
        lazy: Leave the tensors of safetensors files on disk, as `LazyTensor`s of their stored
            type. By default, only a text model's are.
    """

    if is_peft_folder(adapters := Path(source).expanduser()):
        base = read_weights(base_of(adapters), model, lazy)
        return with_adapters(base, adapters)

    def check_config(folder: Path) -> None:
        _require_suitable(model_configs.read_config(folder), model, source)

    try:
        path, address = locate(source, check_config)
        weights = _read(path, source, address, check_config, lazy)
    except OSError as error:
        raise CheckpointError(
            f"{source} cannot be read: {error.strerror}.", "Check the path and its permissions."
        ) from error
    _require_usable(weights.state, source)
    _require_name_for_each_class(weights.state, weights.classes, source)
    info = weights.imported or ImportInfo()
    if is_text_model(weights.config) and not info.file:
        is_folder = Path(address) != path
        return replace(weights, folder=path.parent, address=address if is_folder else None)
    if weights.preprocessing or info.file:
        return weights
    return replace(weights, preprocessing=_customary_preprocessing(weights.state, source))


def _require_suitable(config: Mapping[str, Any], model: str | None, source: str) -> None:
    library = model_configs.library_of(config)
    if model is not None and "ForObjectDetection" in str(config.get("architectures")):
        raise CheckpointError(
            f"{source} is a detector of transformers, and those are not imported.",
            yolo_files.SUPPORTED,
        )
    if model is not None and is_text_model(config):
        _require_buildable_text_model(config, model, source)
    elif model in (AUTO, IMPORTED):
        model_configs.refuse_own_code(config, source)
        if library and (model == IMPORTED or model_configs.unsupported(config)):
            load_library(library, source).require_classifier(config, source)
    elif model is not None:
        model_configs.require_shipped(config, source)


def _require_buildable_text_model(config: Mapping[str, Any], model: str, source: str) -> None:
    model_configs.refuse_own_code(config, source)
    if "quantization_config" in config:
        raise CheckpointError(f"{source} is quantised.", "Use its weights in floating point.")
    if model in MODELS:
        raise CheckpointError(
            f"{source} is a text model, and model={model} is for images.", "Leave model= out."
        )
    if model in (AUTO, IMPORTED):
        if options := unsupported_options(config):
            load_library("transformers", f"{source} ({', '.join(options)})")
    else:
        require_shipped_options(config, source)


def locate(source: str, check_config: Callable[[Path], None]) -> tuple[Path, str]:
    """Return the file of weights or their index, and a name for it that holds from any folder."""
    path = Path(source).expanduser()
    # Paddle's toolkits name weights without their suffix, and may keep a folder of that name too.
    with_suffix = Path(f"{path}.pdparams")
    if with_suffix.is_file() and not (path.is_file() or _has_weights(path)):
        path = with_suffix
    if path.exists():
        return _file_in(path) if path.is_dir() else path, str(path.absolute())
    if model_id := hub.hub_id(source):
        path = hub.download(model_id, check_config)
        return path, hub.pinned_id(model_id, path)
    if source.startswith(("http://", "https://")):
        raise CheckpointError(f"{source} is an address.", "Download the file, and give its path.")
    raise CheckpointError(
        f"The pretrained weights {source} do not exist (looked for {path.absolute()}).",
        f"Give {_SOURCES}. To mark an id as one, write hf://OWNER/NAME.",
    )


def _has_weights(folder: Path) -> bool:
    return any(file.suffix in _PYTORCH_READERS for file in folder.glob("*"))


def _file_in(folder: Path) -> Path:
    for name in hub.WEIGHTS_FILES:
        if (folder / name).is_file():
            return folder / name
    kind, files = ".safetensors", sorted(folder.glob("*.safetensors"))
    if not files and (pickles := [f for f in folder.iterdir() if f.suffix in _PYTORCH_READERS]):
        kind, files = "PyTorch", pickles
    if len(files) != 1:
        raise CheckpointError(
            f"The folder {folder} has {len(files)} {kind} files.",
            "Name the one file that holds the weights.",
        )
    return files[0]


def _read(
    path: Path, source: str, address: str, check_config: Callable[[Path], None], lazy: bool | None
) -> Weights:
    is_index = path.name.endswith(INDEX_SUFFIX)
    suffix = Path(path.name.removesuffix(INDEX_SUFFIX)).suffix.lower()
    # Lightning's .ckpt and the .pth.tar of PyTorch's examples are files of torch.save.
    if path.name.endswith(".pth.tar") or (suffix == ".ckpt" and zipfile.is_zipfile(path)):
        suffix = ".pth"
    elif path.suffix.lower() == ".ckpt":
        return _of_vendor(read_ckpt(path), yolo_files.from_mindyolo, from_mindcv, source)
    if path.suffix.lower() == ".pdparams":
        return _of_vendor(read_pdparams(path), yolo_files.from_paddleyolo, from_paddle, source)
    if suffix not in _PYTORCH_READERS:
        raise CheckpointError(
            f"{source} is not a kind of weights that unitrain reads.", f"Give {_SOURCES}."
        )
    if imported_file.is_such_file(path):
        state, classes, preprocessing, info, tokenizer = imported_file.read_file(path)
        weights = _of_pytorch(state, Description(preprocessing, classes), info, source)
        return replace(weights, tokenizer=tokenizer)
    check_config(path.parent)
    description, read = model_configs.describe(path.parent, source), _PYTORCH_READERS[suffix]
    if suffix == ".safetensors" and (
        is_text_model(description.config or {}) if lazy is None else lazy
    ):
        state = read_shards(path, open_safetensors) if is_index else open_safetensors(path)
        record_provenance(state, address)
    else:
        state = _widened(read_shards(path, read) if is_index else read(path))
    info = ImportInfo(description.config) if description.config else None
    return _of_pytorch(state, description, info, source)


def _of_vendor(
    state: State,
    as_detector: Callable[[State, str], yolo_files.Detector | None],
    as_classifier: Callable[[State], State],
    source: str,
) -> Weights:
    if (detector := as_detector(state := _widened(state), source)) is None:
        return Weights(as_classifier(state), None, None, source)
    state, classes, anchors, library = detector
    return Weights(state, yolo_files.PREPROCESSING, classes, source, anchors, library=library)


def _of_pytorch(
    original: State, description: Description, info: ImportInfo | None, source: str
) -> Weights:
    # PyTorch's BatchNorm counts its batches, and makes no use of that while it has a momentum.
    state = {n: x for n, x in original.items() if not n.endswith(".num_batches_tracked")}
    if not (info and (info.file or model_configs.unsupported(info.config or {}))):
        state = with_our_names(state)
    preprocessing, classes, _ = description
    return Weights(state, preprocessing, classes, source, original=original, imported=info)


def _widened(state: State) -> State:
    return {name: without_bfloat16(array) for name, array in state.items()}


def _require_usable(state: State, source: str) -> None:
    if not any(name.rpartition(".")[2].startswith("weight") for name in state):
        raise CheckpointError(f"{source} holds no layer's weights.", "Copy or save it again.")
    for name, array in state.items():
        # A PyTorch model may keep indices or masks among its weights.
        if not all_finite(array) if is_float(array.dtype) else name.endswith(".weight"):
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
