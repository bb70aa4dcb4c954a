"""The image classifiers of transformers."""

import contextlib
import copy
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from transformers.core_model_loading import revert_weight_conversion

from unitrain.errors import CheckpointError
from unitrain.models.formats.renaming import State
from unitrain.models.import_info import ImportInfo
from unitrain.models.libraries import Classifier, ImageProcessor, Library
from unitrain.ops.spec import Array, Shape
from unitrain_torch.hub.checks import building, require_input_shape, require_no_faults, tensors_of

logger = logging.getLogger("unitrain.models")


class _Transformers(Library):
    def require_classifier(self, config: Mapping[str, Any], source: str) -> None:
        _classifier_class(config, source)

    def load_classifier(
        self, config: Mapping[str, Any], state: State, count: int, input_shape: Shape, source: str
    ) -> Classifier:
        kind = _classifier_class(config, source)
        with building("transformers", source), _quiet():
            settings = kind.config_class.from_dict(_without_kernels(config))
            settings.num_labels = count
            model, report = kind.from_pretrained(
                None,
                config=settings,
                state_dict=tensors_of(state),
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
            head = tuple(_changed_shapes(model, num_labels=count + 1))
            has_head = not set(head) <= set(report["missing_keys"])
            is_own_class = kind.__name__ in (config.get("architectures") or [kind.__name__])
            _require_loaded(report, head, has_head, is_own_class, source)
            model = _for_image_size(model, *input_shape[1:])
        require_input_shape(model, input_shape, source)
        return Classifier(model.train(), head, has_head)

    def logits(self, folder: Path, inputs: Mapping[str, Array]) -> Array:
        with building("transformers", str(folder)), _quiet():
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            kind = getattr(transformers, config.architectures[0])
            model, report = kind.from_pretrained(folder, output_loading_info=True)
        _require_loaded(report, (), True, True, str(folder))
        tensors = tensors_of(dict(inputs))
        with torch.no_grad():
            output = model(*tensors.values()) if len(tensors) == 1 else model(**tensors)
        return np.asarray(output.logits)

    def image_processor(self, folder: Path) -> ImageProcessor:
        with building("transformers", f"the image processor in {folder}"), _quiet():
            processor = transformers.AutoImageProcessor.from_pretrained(
                folder, trust_remote_code=False, backend="pil"
            )

        def apply(image: Image.Image) -> Array:
            return np.asarray(processor(image)["pixel_values"][0])

        return ImageProcessor(json.loads(processor.to_json_string()), apply)


library = _Transformers()


def describe(model: Any) -> ImportInfo | None:
    if not isinstance(model, transformers.PreTrainedModel):
        return None
    config = _without_kernels(json.loads(model.config.to_json_string()))
    config |= {"architectures": [type(model).__name__], "dtype": "float32"}
    return ImportInfo(config, _file_names(model))


def _file_names(model: Any) -> dict[str, str]:
    """Return each variable's name by the one that `save_pretrained` would give it."""
    firsts = {id(x): (name, x) for name, x in reversed(model.state_dict(keep_vars=True).items())}
    placeholders = {name: torch.empty_like(x, device="meta") for name, x in firsts.values()}
    names = {id(placeholder): name for name, placeholder in placeholders.items()}
    try:
        saved = revert_weight_conversion(model, dict(placeholders))
    except NotImplementedError:
        saved = {}
    renamed = {names[id(x)]: name for name, x in saved.items() if id(x) in names}
    # Tensors that its files hold joined keep the model's own names, which it loads just as well.
    return {renamed.get(name, name): name for name in sorted(placeholders)}


def _classifier_class(config: Mapping[str, Any], source: str) -> Any:
    model_type = config["model_type"]
    if "quantization_config" in config:
        raise CheckpointError(f"{source} is quantised.", "Use its weights in floating point.")
    if model_type not in transformers.CONFIG_MAPPING:
        raise CheckpointError(
            f"{source} has model_type={model_type}, which transformers "
            f"{transformers.__version__} does not know.",
            "Upgrade transformers.",
        )
    with _quiet():
        found = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING.get(
            transformers.CONFIG_MAPPING[model_type], ()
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


def _without_kernels(config: Mapping[str, Any]) -> dict[str, Any]:
    """Keys such as `attn_implementation` can name a kernel on the hub, which is code."""
    return {
        key: _without_kernels(value) if isinstance(value, Mapping) and key != "label2id" else value
        for key, value in config.items()
        if not str(key).startswith("_") and not str(key).endswith("_implementation")
    }


def _require_loaded(
    report: Mapping[str, Any],
    head: tuple[str, ...],
    has_head: bool,
    is_own_class: bool,
    source: str,
) -> None:
    def matters(name: str) -> bool:
        return not name.endswith(".num_batches_tracked")

    missing = [n for n in report["missing_keys"] if matters(n) and (has_head or n not in head)]
    misshapen = [name for name, *_ in report["mismatched_keys"] if name not in head]
    extra = sorted(filter(matters, report["unexpected_keys"]))
    faults = {"missing": missing, "misshapen": misshapen, "extra": extra if is_own_class else []}
    require_no_faults(faults, source)
    if extra:
        # Weights that were saved for another task bring its layers, such as a decoder.
        tops = ", ".join(dict.fromkeys(".".join(name.split(".")[:2]) for name in extra))
        logger.warning(
            "A classifier has no use for %d tensors of %s: %s.", len(extra), source, tops
        )


def _changed_shapes(model: Any, **settings: Any) -> dict[str, Any]:
    """Return the shapes that would differ if the model's config had these settings."""
    with torch.device("meta"):
        other = type(model)(_with(model.config, **settings)).state_dict()
    state = model.state_dict()
    return {n: x.shape for n, x in other.items() if n not in state or state[n].shape != x.shape}


def _with(config: Any, **settings: Any) -> Any:
    changed = copy.deepcopy(config)
    changed.update(settings)
    return changed


def _for_image_size(model: Any, height: int, width: int) -> Any:
    """Resize the position embeddings once, with the method that the model has for other sizes."""
    vision = getattr(model.config, "vision_config", model.config)
    if height != width or getattr(vision, "image_size", height) == height:
        return model
    settings: dict[str, Any] = {"image_size": height}
    if vision is not model.config:
        settings = {"vision_config": _with(vision, **settings)}
    shapes, state = _changed_shapes(model, **settings), model.state_dict()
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
    resized = type(model)(_with(model.config, **settings))
    resized.load_state_dict(state)
    return resized


def _embeddings_above(model: Any, name: str) -> Any:
    for path, module in model.named_modules():
        if name.startswith(f"{path}.") and callable(getattr(module, "interpolate_pos_encoding", 0)):
            return module
    return None


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Its report of a new head would read like a fault. True faults are raised here."""
    log = transformers.logging
    level, shows_progress = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if shows_progress:
            log.enable_progress_bar()
