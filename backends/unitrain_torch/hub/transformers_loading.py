"""What loading a model of transformers needs, whether it is for images or for text."""

import contextlib
import copy
import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion

from unitrain.errors import CheckpointError
from unitrain.models.import_info import ImportInfo
from unitrain_torch.hub.checks import require_no_faults

logger = logging.getLogger("unitrain.models")


def describe(model: Any) -> ImportInfo | None:
    if not isinstance(model, transformers.PreTrainedModel):
        return None
    config = without_kernels(json.loads(model.config.to_json_string()))
    config |= {"architectures": [type(model).__name__], "dtype": "float32"}
    return ImportInfo(config, file_names(model))


def file_names(model: Any) -> dict[str, str]:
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


def known_config_class(config: Mapping[str, Any], source: str) -> Any:
    model_type = config["model_type"]
    if "quantization_config" in config:
        raise CheckpointError(f"{source} is quantised.", "Use its weights in floating point.")
    if model_type not in transformers.CONFIG_MAPPING:
        raise CheckpointError(
            f"{source} has model_type={model_type}, which transformers "
            f"{transformers.__version__} does not know.",
            "Upgrade transformers.",
        )
    return transformers.CONFIG_MAPPING[model_type]


def without_kernels(config: Mapping[str, Any]) -> dict[str, Any]:
    """Keys such as `attn_implementation` can name a kernel on the hub, which is code."""
    return {
        key: without_kernels(value) if isinstance(value, Mapping) and key != "label2id" else value
        for key, value in config.items()
        if not str(key).startswith("_") and not str(key).endswith("_implementation")
    }


def from_tensors(kind: Any, settings: Any, tensors: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the model in float32, and the report that `require_loaded` judges."""
    model, report = kind.from_pretrained(
        None,
        config=settings,
        state_dict=tensors,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    return model, report


def require_loaded(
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


def changed_shapes(model: Any, **settings: Any) -> dict[str, Any]:
    """Return the shapes that would differ if the model's config had these settings."""
    with torch.device("meta"):
        other = type(model)(with_settings(model.config, **settings)).state_dict()
    state = model.state_dict()
    return {n: x.shape for n, x in other.items() if n not in state or state[n].shape != x.shape}


def with_settings(config: Any, **settings: Any) -> Any:
    changed = copy.deepcopy(config)
    changed.update(settings)
    return changed


@contextlib.contextmanager
def quiet() -> Iterator[None]:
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
