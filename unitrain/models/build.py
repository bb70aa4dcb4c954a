"""From a config, and perhaps pretrained weights, to a model."""

import logging
import math
from collections.abc import Sequence
from fnmatch import fnmatchcase

from unitrain.errors import CheckpointError, ConfigError
from unitrain.models.catalog import MODELS, InputShape, recognise
from unitrain.models.config import ModelConfig
from unitrain.models.formats.renaming import State
from unitrain.models.resnet import ResNet
from unitrain.models.vit import PATCH_SIZE, VisionTransformer, resize_positions
from unitrain.models.weights import Weights
from unitrain.nn.module import Module, load_variables

logger = logging.getLogger(__name__)


def build_model(
    config: ModelConfig,
    *,
    num_classes: int,
    input_shape: InputShape,
    weights: Weights | None = None,
    classes: Sequence[str] | None = None,
    reset_head: bool = True,
) -> Module:
    """Build, load strictly and freeze. What `weights` do not fill is left for `Module.init`.

    Weights for other classes leave the head unset, or are refused unless `reset_head`.
    """
    model = MODELS[config.name].build(num_classes, input_shape)
    if weights is not None:
        _require_channels(config, weights, input_shape[0])
        mismatch = _class_mismatch(config, weights, num_classes, classes)
        _load(model, config, weights, with_head=mismatch is None)
        if mismatch and not reset_head:
            raise CheckpointError(
                f"{weights.source} {mismatch}.",
                "Use the classes that it was trained on, or fine-tune it on the new ones first.",
            )
        if mismatch:
            logger.warning("%s %s, so the head is reset.", weights.source, mismatch)
    freeze(model, config.freeze)
    return model


def head_classes(config: ModelConfig, weights: Weights) -> int:
    """Return the number of classes that the weights were trained on."""
    if count := _head_size(config, weights):
        return count
    raise CheckpointError(
        f"{weights.source} has no head for {config.name} ({head_name(config)}.weight).",
        _remedy(config, weights, "Fine-tune it first, or use weights that have a classifier."),
    )


def head_name(config: ModelConfig) -> str:
    """Return the name of the layer that gives the logits."""
    return MODELS[config.name].head


def freeze(model: Module, patterns: Sequence[str]) -> None:
    """Stop training the parameters whose names match any of the shell-style patterns."""
    parameters = model.parameters()
    for pattern in patterns:
        matches = [name for name in parameters if fnmatchcase(name, pattern)]
        if not matches:
            tops = dict.fromkeys(f"{n.partition('.')[0]}.*" if "." in n else n for n in parameters)
            raise ConfigError(
                f"model.freeze has the pattern {pattern!r}, which matches no parameter.",
                f"A pattern must match whole names. This model's are {', '.join(tops)}.",
            )
        for name in matches:
            parameters[name].trainable = False
    if patterns:
        frozen = len(parameters) - len(model.trainable_parameters())
        logger.info("Froze %d of the model's %d parameter tensors.", frozen, len(parameters))


def _head_size(config: ModelConfig, weights: Weights) -> int:
    weight = weights.state.get(f"{head_name(config)}.weight")
    return len(weight) if weight is not None and weight.ndim == 2 else 0


def _class_mismatch(
    config: ModelConfig, weights: Weights, num_classes: int, classes: Sequence[str] | None
) -> str | None:
    if (count := _head_size(config, weights)) != num_classes:
        return f"has {count or 'no'} classes, and the model has {num_classes}"
    for index, (old, new) in enumerate(zip(weights.classes or (), classes or (), strict=False)):
        if old != new:
            return f"has {old!r} as class {index}, and the data has {new!r}"
    return None


def _require_channels(config: ModelConfig, weights: Weights, channels: int) -> None:
    stem = weights.state.get(f"{MODELS[config.name].stem}.weight")
    if stem is not None and stem.ndim == 4 and stem.shape[1] != channels:
        raise CheckpointError(
            f"{weights.source} takes images of {stem.shape[1]} channel(s), not {channels}.",
            f"Set data.channels={stem.shape[1]}.",
        )


def _load(model: Module, config: ModelConfig, weights: Weights, with_head: bool) -> None:
    state = weights.state
    if isinstance(model, ResNet):
        model.adopt_variant(state)
    if isinstance(model, VisionTransformer):
        state = _with_positions_for(model, weights)
    left_out = () if with_head else (f"{head_name(config)}.weight", f"{head_name(config)}.bias")
    try:
        load_variables(
            {name: v for name, v in model.variables().items() if name not in left_out},
            {name: array for name, array in state.items() if name not in left_out},
        )
    except CheckpointError as error:
        raise CheckpointError(
            f"{weights.source} as {config.name}: {error.cause}",
            _remedy(config, weights, "They belong to none of the models that unitrain ships."),
        ) from error


def _with_positions_for(model: VisionTransformer, weights: Weights) -> State:
    positions = weights.state.get("pos_embed")
    if positions is None or positions.shape[::2] != model.pos_embed.shape[::2]:
        return weights.state
    patches = positions.shape[1] - 1
    if weights.preprocessing:
        rows, columns = (side // PATCH_SIZE for side in weights.preprocessing.size)
    elif patches == math.prod(model.grid):
        rows, columns = model.grid
    else:
        rows = columns = math.isqrt(patches)
    if (rows, columns) == model.grid or rows * columns != patches:
        return weights.state
    logger.info(
        "Resizing the position embeddings from %dx%d patches to %dx%d.", rows, columns, *model.grid
    )
    return weights.state | {"pos_embed": resize_positions(positions, (rows, columns), model.grid)}


def _remedy(config: ModelConfig, weights: Weights, otherwise: str) -> str:
    owner = recognise(weights.state)
    return f"Use model={owner}, which they fit." if owner not in (None, config.name) else otherwise
