"""Models for masks: a U-Net over a classifier's encoder, or one that was trained on masks."""

import dataclasses
from collections.abc import Sequence

from unitrain.errors import CheckpointError, ConfigError, require
from unitrain.models.catalog import MODELS, InputShape, recognise, unet_classifier, unet_parts
from unitrain.models.config import ENCODERS, UNET, EncoderName, ModelConfig
from unitrain.models.formats.model_configs import library_of, task_of, unsupported
from unitrain.models.formats.transformers_models import FOR_SEGMENTATION
from unitrain.models.head import load_head
from unitrain.models.loading import load_body
from unitrain.models.text.families import is_text_model
from unitrain.models.vision.unet import UNet
from unitrain.models.weights import Weights

TASK = MODELS[UNET].task


def with_unet_parts(config: ModelConfig, weights: Weights | None, task: str | None) -> ModelConfig:
    """Settle a U-Net's encoder and decoder. For masks, a classifier stands for a U-Net over it."""
    if task == TASK and config.name in MODELS and MODELS[config.name].task == "classification":
        encoder = _encoder(config.name, f"model={config.name}")
        require(config.encoder in (None, encoder), "model.encoder", config.encoder, encoder)
        config = dataclasses.replace(config, name="unet", encoder=encoder)
    if config.name != UNET:
        for key in ("encoder", "decoder"):
            value = getattr(config, key)
            require(value is None, f"model.{key}", value, f"unset for model={config.name}")
        return config
    if weights and (parts := unet_parts(weights.state)):
        expected = f"{list(parts[1])}, as in {weights.source}"
        is_same = tuple(config.decoder or parts[1]) == parts[1]
        require(is_same, "model.decoder", list(config.decoder or ()), expected)
        return dataclasses.replace(config, encoder=config.encoder or parts[0], decoder=parts[1])
    if weights and config.encoder is None:
        found = _encoder(recognise(weights.state), weights.source)
        return dataclasses.replace(config, encoder=found)
    return dataclasses.replace(config, encoder=config.encoder or ENCODERS[0])


def _encoder(name: str | None, source: str) -> EncoderName:
    if name not in ENCODERS:
        raise ConfigError(
            f"{source} is no segmentation model, and cannot be a U-Net's encoder.",
            f"Use one of {', '.join(ENCODERS)}, or weights for one, such as "
            "model.pretrained=timm/resnet18.a1_in1k.",
        )
    return name


def build_unet(
    config: ModelConfig,
    weights: Weights | None,
    num_classes: int,
    input_shape: InputShape,
    classes: Sequence[str] | None,
    reset_head: bool,
) -> UNet:
    """As `build_model`. `weights` are a U-Net's, or those of a classifier for its encoder."""
    assert config.encoder is not None
    if weights and unet_parts(weights.state):
        classifier = unet_classifier(config.encoder, input_shape, weights.state)
        model = UNet(classifier, num_classes, config.decoder)
        load_body(model, config, weights)
        load_head(model, config, weights, classes, may_reset=reset_head)
        return model
    classifier = MODELS[config.encoder].build(1, input_shape)
    if weights and not reset_head:
        raise CheckpointError(
            f"{weights.source} is a classifier, which gives a U-Net no more than its encoder.",
            "Train it on masks first, and give that run.",
        )
    if weights:
        load_body(classifier, dataclasses.replace(config, name=config.encoder), weights)
    return UNet(classifier, num_classes, config.decoder)


def as_backbone(weights: Weights, task: str | None) -> Weights:
    """For masks, have transformers put its own decoder on a classifier such as nvidia/mit-b0."""
    info, config = weights.imported, weights.config
    if task != TASK or not info or info.file or info.tensors or task_of(config) == TASK:
        return weights
    if library_of(config) != "transformers" or not unsupported(config) or is_text_model(config):
        return weights
    info = dataclasses.replace(info, config={**config, "architectures": [FOR_SEGMENTATION]})
    tiled = weights.preprocessing and dataclasses.replace(weights.preprocessing, resize="crop")
    return dataclasses.replace(weights, imported=info, preprocessing=tiled, classes=None)
