"""The library transformers, and its models that classify images or their pixels."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from unitrain.errors import CheckpointError
from unitrain.models.formats.peft_folder import is_peft_folder
from unitrain.models.formats.renaming import State
from unitrain.models.formats.transformers_models import is_for_segmentation
from unitrain.models.libraries import Classifier, ImageProcessor, Library, TextModel
from unitrain.ops.spec import Array, Shape
from unitrain_torch.hub import transformers_text
from unitrain_torch.hub.checks import building, require_input_shape, tensors_of
from unitrain_torch.hub.transformers_folders import open_folder, open_with_adapters
from unitrain_torch.hub.transformers_loading import (
    changed_shapes,
    from_tensors,
    known_config_class,
    quiet,
    require_loaded,
    with_settings,
    without_kernels,
)
from unitrain_torch.hub.transformers_loading import describe as describe

logger = logging.getLogger("unitrain.models")


class _Transformers(Library):
    def require_classifier(self, config: Mapping[str, Any], source: str) -> None:
        _classifier_class(config, source)

    def load_classifier(
        self, config: Mapping[str, Any], state: State, count: int, input_shape: Shape, source: str
    ) -> Classifier:
        kind = _classifier_class(config, source)
        with building("transformers", source), quiet():
            settings = kind.config_class.from_dict(without_kernels(config))
            settings.num_labels = count
            # Layers that the weights lack must start alike in every process.
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                model, report = from_tensors(kind, settings, tensors_of(state))
            head = tuple(changed_shapes(model, num_labels=count + 1))
            has_head = not set(head) <= set(report["missing_keys"])
            is_own_class = kind.__name__ in (config.get("architectures") or [kind.__name__])
            if is_for_segmentation(config) and not is_own_class:
                has_head, report = False, _without_decoder(report, model)
            require_loaded(report, head, has_head, is_own_class, source)
            model = _for_image_size(model, *input_shape[1:])
        require_input_shape(model, input_shape, source)
        return Classifier(model.train(), head, has_head)

    def load_text_model(
        self, config: Mapping[str, Any], state: State, count: int | None, source: str
    ) -> TextModel:
        return transformers_text.load(config, state, count, source)

    def logits(self, folder: Path, inputs: Mapping[str, Array]) -> Array:
        model = open_with_adapters(folder) if is_peft_folder(folder) else open_folder(str(folder))
        tensors = tensors_of(dict(inputs))
        if "input_ids" in tensors:
            tensors = transformers_text.arguments(model, tensors)
        with torch.no_grad():
            is_one_image = len(tensors) == 1 and "input_ids" not in tensors
            output = model(*tensors.values()) if is_one_image else model(**tensors)
        logits = output.logits
        if logits.ndim == 4:
            # As its image processor enlarges a segmentation model's.
            size = next(iter(tensors.values())).shape[2:]
            logits = torch.nn.functional.interpolate(logits, size, mode="bilinear")
        return np.asarray(logits)

    def image_processor(self, folder: Path) -> ImageProcessor:
        with building("transformers", f"the image processor in {folder}"), quiet():
            processor = transformers.AutoImageProcessor.from_pretrained(
                folder, trust_remote_code=False, backend="pil"
            )

        def apply(image: Image.Image) -> Array:
            return np.asarray(processor(image)["pixel_values"][0])

        return ImageProcessor(json.loads(processor.to_json_string()), apply)


library = _Transformers()


def _classifier_class(config: Mapping[str, Any], source: str) -> Any:
    model_type, settings = config["model_type"], known_config_class(config, source)
    with quiet():
        if not is_for_segmentation(config):
            found = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING.get(settings, ())
        elif not (found := transformers.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING.get(settings, ())):
            raise CheckpointError(
                f"transformers cannot segment with {source} (model_type={model_type}).",
                "Use a model that AutoModelForSemanticSegmentation opens, or a ResNet or a "
                "MobileNet as a U-Net's encoder.",
            )
    kinds = [
        kind
        for kind in (found if isinstance(found, tuple | list) else [found])
        if kind.main_input_name != "input_ids"
    ]
    if not kinds:
        raise CheckpointError(
            f"{source} is not an image classifier (model_type={model_type}).",
            "Use a model that AutoModelForImageClassification opens. For another task, name "
            "your own model._target_= and task._target_=.",
        )
    named = config.get("architectures") or ()
    return next((kind for kind in kinds if kind.__name__ in named), kinds[0])


def _without_decoder(report: Mapping[str, Any], model: Any) -> dict[str, Any]:
    """A classifier's weights fill only the backbone."""
    missing = [n for n in report["missing_keys"] if n.startswith(f"{model.base_model_prefix}.")]
    return {**report, "missing_keys": missing}


def _for_image_size(model: Any, height: int, width: int) -> Any:
    """Resize the position embeddings once, with the method that the model has for other sizes."""
    vision = getattr(model.config, "vision_config", model.config)
    if height != width or getattr(vision, "image_size", height) == height:
        return model
    settings: dict[str, Any] = {"image_size": height}
    if vision is not model.config:
        settings = {"vision_config": with_settings(vision, **settings)}
    shapes, state = changed_shapes(model, **settings), model.state_dict()
    for name, shape in shapes.items():
        owner = _embeddings_above(model, name)
        if owner is None:
            return model
        with torch.no_grad():
            tokens = torch.zeros(1, *shape[-2:])
            state[name] = owner.interpolate_pos_encoding(tokens, height, width).reshape(shape)
    if not shapes:
        return model
    logger.info("Resizing the position embeddings from %s to %d pixels.", vision.image_size, height)
    resized = type(model)(with_settings(model.config, **settings))
    resized.load_state_dict(state)
    return resized


def _embeddings_above(model: Any, name: str) -> Any:
    for path, module in model.named_modules():
        if name.startswith(f"{path}.") and callable(getattr(module, "interpolate_pos_encoding", 0)):
            return module
    return None
