"""`export`: write a checkpoint or pretrained weights in another format."""

from pathlib import Path
from typing import cast, get_args

from unitrain.cli import sources
from unitrain.config.loading import Loaded
from unitrain.data.input_defaults import with_overrides
from unitrain.errors import ConfigError
from unitrain.export import export_model
from unitrain.models import Flavour, head_classes, write_weights

_WEIGHT_SUFFIXES = {"mindcv": ".ckpt", "paddleclas": ".pdparams", "paddle_vision": ".pdparams"}


def run(loaded: Loaded) -> int:
    config = loaded.config
    if config.run is None:
        weights = sources.required_weights(config)
        if weights.preprocessing is None:
            raise ConfigError(
                f"{weights.source} does not say what input it takes.",
                "Put its config.json beside it, or export a run that was trained from it.",
            )
        count = config.model.num_classes or head_classes(config.model, weights)
        preprocessing = with_overrides(weights.preprocessing, config.data)
        trained = sources.from_weights(config, weights, preprocessing, count)
    else:
        trained = sources.from_run(loaded)
    kind = config.export.format
    suffix = _WEIGHT_SUFFIXES.get(kind or "", f".{kind or 'onnx'}")
    path = config.output or (config.run or Path()) / f"model{suffix}"
    if kind and path.suffix != suffix:
        raise ConfigError(f"output={path} is no name for {kind}.", f"End it in {suffix}.")
    if path.suffix in _WEIGHT_SUFFIXES.values():
        write_weights(
            trained.state, path, cast(Flavour, kind) if kind in get_args(Flavour) else None
        )
        print(f"Wrote the weights of {trained.origin} to {path}.")
    else:
        difference = export_model(trained.model, path, trained.task)
        print(f"Exported {trained.origin} to {path}.")
        print(f"Loaded again and run, it is within {difference:.1e} of the checkpoint's output.")
    return 0
