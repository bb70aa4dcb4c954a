"""Writing weights alone: any model's, or a ResNet's for MindCV, PaddleClas or `paddle.vision`."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from unitrain.errors import ConfigError, require
from unitrain.models.catalog import recognise
from unitrain.models.config import IMAGENET_RESNETS
from unitrain.models.formats.ckpt import encode_ckpt
from unitrain.models.formats.mindcv import to_mindcv
from unitrain.models.formats.paddle_models import to_paddle_vision, to_paddleclas
from unitrain.models.formats.pdparams import encode_pdparams
from unitrain.models.formats.renaming import State
from unitrain.models.vision.resnet import FIRST_PROJECTION, SAME_POOLING
from unitrain.ops.spec import Array
from unitrain.utils.files import write_atomically
from unitrain.utils.tensor_files import write_tensors

logger = logging.getLogger(__name__)

Flavour = Literal["mindcv", "paddleclas", "paddle_vision", "safetensors"]


class _Target(NamedTuple):
    suffix: str
    translate: Callable[[Mapping[str, Array]], State]
    write: Callable[[Path, State], None]


def _at_once(encode: Callable[[State], bytes]) -> Callable[[Path, State], None]:
    return lambda path, state: write_atomically(path, encode(state))


_TARGETS: dict[Flavour, _Target] = {
    "mindcv": _Target(".ckpt", to_mindcv, _at_once(encode_ckpt)),
    "paddleclas": _Target(".pdparams", to_paddleclas, _at_once(encode_pdparams)),
    "paddle_vision": _Target(".pdparams", to_paddle_vision, _at_once(encode_pdparams)),
    "safetensors": _Target(".safetensors", dict, write_tensors),
}
WEIGHT_SUFFIXES: dict[str, str] = {name: target.suffix for name, target in _TARGETS.items()}
_BASIC_RESNETS = ("resnet18", "resnet34")


def write_weights(
    state: Mapping[str, Array], path: str | Path, flavour: Flavour | None = None
) -> None:
    """By default .ckpt is for MindCV, and .pdparams for PaddleClas. Those take only a ResNet."""
    path = Path(path)
    flavour = flavour or next(
        (f for f in _TARGETS if _TARGETS[f].suffix == path.suffix), "paddleclas"
    )
    require(flavour in _TARGETS, "flavour", flavour, f"one of {', '.join(_TARGETS)}")
    target = _TARGETS[flavour]
    if path.suffix != target.suffix:
        raise ConfigError(
            f"{path} cannot hold weights for {flavour}.",
            "End the name in .ckpt for mindcv, in .pdparams for paddleclas and paddle_vision, "
            "or in .safetensors.",
        )
    if flavour != "safetensors":
        _check_counterpart(state, flavour)
        state = {name: array for name, array in state.items() if name != SAME_POOLING}
    target.write(path, target.translate(state))


def _check_counterpart(state: Mapping[str, Array], flavour: Flavour) -> None:
    name = recognise(state)
    if name not in IMAGENET_RESNETS:
        raise ConfigError(
            f"Weights can be written for {flavour} only from {', '.join(IMAGENET_RESNETS)}, "
            f"and these belong to {name or 'another model'}.",
            "Export the whole model instead, with export.format=onnx, mindir or paddle.",
        )
    if name in _BASIC_RESNETS and FIRST_PROJECTION in state and flavour != "paddleclas":
        raise ConfigError(
            f"This {name} comes from PaddleClas, and has a projection that {flavour}'s lacks.",
            "Use export.format=paddleclas, or export the whole model with export.format=onnx.",
        )
    if flavour == "mindcv" and SAME_POOLING not in state:
        logger.warning(
            "MindCV pads the stem's pooling differently, so its logits will differ. "
            "Fine-tune the weights there, or here with model.mindcv_pooling=true."
        )
    if flavour != "mindcv" and SAME_POOLING in state:
        logger.warning(
            "These weights expect MindCV's padding of the stem's pooling, so the logits of %s "
            "will differ. Fine-tune the weights there.",
            flavour,
        )
