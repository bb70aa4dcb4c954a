"""The optimizer for a pretrained model, where the user has chosen neither of the two."""

import dataclasses

from unitrain.models.catalog import MODELS
from unitrain.models.config import UNET, ModelConfig
from unitrain.models.imported import info_of
from unitrain.models.text.families import is_text_model
from unitrain.nn import Module
from unitrain.optim import AdamW, Optimizer

# The learning rate, and the head's factor on it, by whether the model has BatchNorm. Vision
# transformers lose their pretrained features at learning rates that suit convolutional networks.
_RATES = {True: (3e-4, 10.0), False: (2e-5, 50.0)}
_TEXT_HEAD_RATE = 1e-3
DETECTOR_EPOCHS = 30
"""Sets of boxes are small, and YOLOv5's BatchNorm takes some 100 steps to follow new images."""


def fine_tuning_optimizer(config: ModelConfig, model: Module, default: Optimizer) -> AdamW | None:
    """Return None where the usual default is better: for small_cnn, and for a user's network."""
    if architecture := MODELS.get(config.name):
        # The default model keeps the default optimizer, with or without pretrained weights.
        layers = [] if config.name == ModelConfig.name else [architecture.head]
        layers += ["decoder"] * (config.name == UNET)
    else:
        layers = [name.rpartition(".")[0] for name in info_of(model).head]
    if not layers:
        return None
    if is_text_model(info_of(model).config or {}):
        # The task has chosen the optimizer. At its learning rate, a new head would take epochs.
        if not isinstance(default, AdamW) or not info_of(model).head_is_new:
            return None
        scales = {f"{layer}.*": _TEXT_HEAD_RATE / default.lr for layer in layers}
        return dataclasses.replace(default, lr_scales=scales)
    has_batch_norm = any(name.endswith(".running_mean") for name in model.variables())
    lr, scale = _RATES[has_batch_norm]
    return AdamW(lr, decay_vectors=False, lr_scales={f"{layer}.*": scale for layer in layers})
