"""From a config, and perhaps pretrained weights, to a model."""

import logging
from collections.abc import Sequence
from fnmatch import fnmatchcase

from unitrain.errors import ConfigError
from unitrain.models.catalog import MODELS, InputShape
from unitrain.models.config import ModelConfig
from unitrain.models.head import load_head
from unitrain.models.loading import load_body
from unitrain.models.vision.resnet import ResNet, SamePool
from unitrain.models.weights import Weights
from unitrain.nn import Module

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

    Weights for other classes leave the head unset. Without `reset_head` they are refused instead.
    """
    model = MODELS[config.name].build(num_classes, input_shape, **config.scales())
    if config.mindcv_pooling and isinstance(model, ResNet):
        model.maxpool = SamePool()
    if weights is not None:
        load_body(model, config, weights)
        load_head(model, config, weights, classes, may_reset=reset_head)
    freeze(model, config.freeze)
    return model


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
    if not patterns:
        return
    trainable = len(model.trainable_parameters())
    if not trainable:
        raise ConfigError("model.freeze leaves nothing to train.", "Leave at least the head out.")
    logger.info("Froze %d of %d parameter tensors.", len(parameters) - trainable, len(parameters))
