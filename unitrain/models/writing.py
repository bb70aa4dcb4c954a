"""Handing a ResNet back to MindCV, PaddleClas or `paddle.vision`."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from unitrain.errors import CheckpointError, ConfigError, require
from unitrain.models.catalog import recognise
from unitrain.models.formats.ckpt import write_ckpt
from unitrain.models.formats.mindcv import to_mindcv
from unitrain.models.formats.paddle_models import to_paddle_vision, to_paddleclas
from unitrain.models.formats.pdparams import write_pdparams
from unitrain.models.formats.renaming import State
from unitrain.models.resnet import FIRST_PROJECTION, SAME_POOLING
from unitrain.ops.spec import Array

logger = logging.getLogger(__name__)

Flavour = Literal["mindcv", "paddleclas", "paddle_vision"]


class _Target(NamedTuple):
    suffix: str
    translate: Callable[[Mapping[str, Array]], State]
    write: Callable[[State, BinaryIO], None]


_TARGETS: dict[Flavour, _Target] = {
    "mindcv": _Target(".ckpt", to_mindcv, write_ckpt),
    "paddleclas": _Target(".pdparams", to_paddleclas, write_pdparams),
    "paddle_vision": _Target(".pdparams", to_paddle_vision, write_pdparams),
}
_BASIC_RESNETS = ("resnet18", "resnet34")
_RESNETS = (*_BASIC_RESNETS, "resnet50", "resnet101")


def write_weights(
    state: Mapping[str, Array], path: str | Path, flavour: Flavour | None = None
) -> None:
    """Write the state of a ResNet. By default .ckpt is for MindCV, and .pdparams for PaddleClas."""
    path = Path(path)
    flavour = flavour or ("mindcv" if path.suffix == ".ckpt" else "paddleclas")
    require(flavour in _TARGETS, "flavour", flavour, f"one of {', '.join(_TARGETS)}")
    target = _TARGETS[flavour]
    if path.suffix != target.suffix:
        raise ConfigError(
            f"{path} cannot hold weights for {flavour}.",
            "End the name in .ckpt for mindcv, or in .pdparams for paddleclas and paddle_vision.",
        )
    _check_counterpart(state, flavour)
    translated = target.translate({n: array for n, array in state.items() if n != SAME_POOLING})
    _write_atomically(path, lambda file: target.write(translated, file))


def _check_counterpart(state: Mapping[str, Array], flavour: Flavour) -> None:
    name = recognise(state)
    if name not in _RESNETS:
        raise ConfigError(
            f"Weights can be written for {flavour} only from {', '.join(_RESNETS)}, "
            f"and these belong to {name or 'another model'}.",
            "Export the whole model instead, with export.format=onnx, mindir or paddle.",
        )
    if name in _BASIC_RESNETS and FIRST_PROJECTION in state and flavour != "paddleclas":
        raise ConfigError(
            f"This {name} comes from PaddleClas, and has a projection that {flavour}'s lacks.",
            "Use export.format=paddleclas, or export the whole model with export.format=onnx.",
        )
    if (SAME_POOLING in state) != (flavour == "mindcv"):
        logger.warning(
            "These weights were trained with %s padding in the stem's max pooling, and %s pads "
            "the other way. Its logits will differ, so evaluate or fine-tune the weights there.",
            "MindCV's one-sided" if SAME_POOLING in state else "symmetric",
            flavour,
        )


def _write_atomically(path: Path, write: Callable[[BinaryIO], None]) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise CheckpointError(
            f"{path} cannot be written: {error.strerror}.",
            "Check the path, its permissions and the free space.",
        ) from error
