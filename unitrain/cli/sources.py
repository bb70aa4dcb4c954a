"""Where the commands get weights from (a run folder, a file or the hub), and data to suit them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

from omegaconf import OmegaConf

from unitrain.config.files import read_yaml
from unitrain.config.loading import Loaded
from unitrain.config.schema import Config
from unitrain.data import Preprocessing, Splits, load_data
from unitrain.errors import ConfigError
from unitrain.graph.frozen import FrozenModel
from unitrain.models import Weights, build_model, read_weights
from unitrain.ops.spec import Array, Spec
from unitrain.tasks import Classification
from unitrain.train.checkpoints import Checkpoints


class Trained(NamedTuple):
    """What `eval` and `export` work on."""

    model: FrozenModel
    state: Mapping[str, Array]
    task: Mapping[str, Any]
    origin: str


def pretrained_weights(config: Config) -> Weights | None:
    source = config.model.pretrained
    if source is None:
        return None
    checkpoints = Checkpoints(Path(source).expanduser())
    if not checkpoints.folder.is_dir():
        return read_weights(source)
    checkpoint = checkpoints.load(config.checkpoint.load)
    task = Classification.from_description(checkpoint.task)
    state = checkpoint.weights(config.checkpoint.ema)
    return Weights(state, task.preprocessing, task.classes, source)


def data_for(config: Config, weights: Weights | None, **known: Any) -> Splits:
    preprocessing = weights.preprocessing if weights else None
    return load_data(config.data, seed=config.seed, preprocessing=preprocessing, **known)


def settings_of(run: Path) -> dict[str, Any]:
    """Return a run's config.yaml. Its checkpoints can be used without one."""
    file = run / "config.yaml"
    return cast(dict[str, Any], OmegaConf.to_container(read_yaml(file))) if file.is_file() else {}


def from_run(loaded: Loaded) -> Trained:
    """The checkpoint holds the model's graph, so nothing is built from the settings."""
    config = loaded.config
    assert config.run is not None
    checkpoint = Checkpoints(config.run).load(config.checkpoint.load)
    actual = {
        **settings_of(config.run).get("model", {}),
        "num_classes": len(checkpoint.task.get("classes", ())),
    }
    for key in loaded.stated.get("model", {}).keys() & {"name", "num_classes", "pretrained"}:
        if (asked := getattr(config.model, key)) not in (None, actual.get(key)):
            raise ConfigError(
                f"model.{key} is {asked}, but the model of {config.run} has {actual.get(key)}.",
                f"Leave model.{key} out: run= brings its own model.",
            )
    ema = config.checkpoint.ema
    averaged = ", moving average" if ema and checkpoint.state["ema"] else ""
    origin = f"{config.run}, step {checkpoint.progress.step}{averaged}"
    return Trained(checkpoint.frozen_model(ema), checkpoint.weights(ema), checkpoint.task, origin)


def required_weights(config: Config) -> Weights:
    weights = pretrained_weights(config)
    if weights is None:
        raise ConfigError(
            "There are no weights to read.", "Give run=FOLDER, or model= with model.pretrained=."
        )
    return weights


def from_weights(
    config: Config, weights: Weights, preprocessing: Preprocessing, count: int
) -> Trained:
    """Weights for another `count` of classes are refused: no head is ever left to chance."""
    shape = preprocessing.input_shape
    model = build_model(
        dataclasses.replace(config.model, freeze=()),
        num_classes=count,
        input_shape=shape,
        weights=weights,
        reset_head=False,
    ).eval()
    classes = weights.classes or tuple(map(str, range(count)))
    task = Classification(classes, preprocessing, config.train.label_smoothing)
    frozen = FrozenModel.trace(
        lambda **inputs: task.predict(model, inputs),
        {"image": Spec((config.data.batch_size, *shape), "float32")},
        model.variables(),
    )
    return Trained(frozen, model.state(), task.describe(), weights.source)
