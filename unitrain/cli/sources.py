"""Where the commands get weights from (a run, an export or the hub), and data to suit them."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, cast

from omegaconf import OmegaConf

from unitrain.backend import load_backend
from unitrain.cli import text_models
from unitrain.cli.own_model import stored_model
from unitrain.cli.tasks import new_task, require_suitable_data, shipped_task, task_name_of_data
from unitrain.cloud.staging import staged_data
from unitrain.config.checking import build_config
from unitrain.config.files import read_yaml
from unitrain.config.loading import ResolvedConfig
from unitrain.config.schema import GROUPS, Config
from unitrain.data import Preprocessing, Splits, load_data
from unitrain.data.images.input_defaults import with_overrides
from unitrain.data.images.masks.coding import MaskCoding
from unitrain.data.text import TextSplits
from unitrain.engine.checkpoint import Checkpoint, Checkpoints, is_checkpoint
from unitrain.errors import ConfigError
from unitrain.graph.frozen import FrozenModel
from unitrain.inference import LoadedModel, RuntimeConfig, load_artifact
from unitrain.interop.stored import place
from unitrain.models import Weights, build_model, read_weights
from unitrain.models.adapters import split_adapters
from unitrain.models.adapting import adapt_for_inference
from unitrain.models.architecture import with_architecture
from unitrain.models.config import AUTO, IMPORTED, TEXT_MODELS
from unitrain.models.head import head_classes
from unitrain.models.import_info import ImportInfo
from unitrain.models.imported import info_of, stored_metadata
from unitrain.models.peft_weights import with_adapters
from unitrain.models.segmentation import as_backbone
from unitrain.ops.spec import Array, Spec
from unitrain.tasks import Task
from unitrain.tasks.registry import stored_task, task_class
from unitrain.tasks.task import TextSetup

log = logging.getLogger(__name__)


class Trained(NamedTuple):
    """What `eval`, `predict` and `export` work on."""

    model: FrozenModel
    state: Mapping[str, Array]
    task: Mapping[str, Any]
    origin: str
    model_metadata: Mapping[str, Any] = MappingProxyType({})


def pretrained_weights(config: Config) -> Weights | None:
    source, adapters = config.model.pretrained, config.model.lora.adapters
    if source is None:
        if adapters:
            raise ConfigError(
                "model.lora.adapters is set, but no model to put them on.",
                f"Add model.pretrained=. For the base that they name, model.pretrained={adapters}.",
            )
        return None
    weights = as_backbone(_weights_at(source, config), task_name_of_data(config))
    return with_adapters(weights, adapters) if adapters else weights


def _weights_at(source: str, config: Config) -> Weights:
    path = Path(source).expanduser()
    if Checkpoints(path).folder.is_dir():
        checkpoint = Checkpoints(path, config.checkpoint.base).load(config.checkpoint.load)
    elif path.is_file() and is_checkpoint(path):
        checkpoint = Checkpoint.load(path, config.checkpoint.base)
    else:
        return read_weights(source, None if "model" in config.replaced else config.model.name)
    metadata = checkpoint.model_metadata
    state, adapters = split_adapters(checkpoint.weights(config.checkpoint.ema), metadata)
    if task_class(checkpoint.task.get("name")) is None:
        weights = Weights(state, None, None, source)
    else:
        weights = stored_task(checkpoint.task).as_pretrained(state, source)
    return dataclasses.replace(
        weights, imported=ImportInfo.of(metadata), adapters=adapters, task=checkpoint.task
    )


def with_model_of(config: Config, weights: Weights | None) -> Config:
    """Settle the architecture, if the settings leave it to the weights."""
    model = with_architecture(config.model, weights, task_name_of_data(config))
    if model.name in TEXT_MODELS and not text_models.has_text_model(weights):
        raise ConfigError(
            f"model={model.name} takes its sizes from the config.json of model.pretrained.",
            "Name a text model there: a Hugging Face id, or its folder.",
        )
    if config.model.name in (AUTO, IMPORTED) and model != config.model and not model.encoder:
        log.info("The architecture of %s is model=%s.", model.pretrained, model.name)
    return dataclasses.replace(config, model=model)


def data_for(config: Config, weights: Weights | None, **known: Any) -> Splits:
    settled = with_architecture(config.model, weights, task_name_of_data(config))
    config = dataclasses.replace(config, model=settled)
    if weights and text_models.has_text_model(weights) and "model" not in config.replaced:
        text_models.require_text_data(config, weights)
    model = weights.source if weights and settled.name == IMPORTED else f"model={settled.name}"
    require_suitable_data(config, shipped_task(config, weights), model)
    if weights:
        known["preprocessing"] = weights.preprocessing
        known["mask_coding"] = MaskCoding.described_in(weights.task)
    return load_data(config.data, seed=config.seed, **known)


def require_run_folder(run: Path) -> None:
    if not Checkpoints(run).folder.is_dir():
        raise ConfigError(f"run={run} is no run folder.", "Give the out= of a training.")


def settings_of(run: Path) -> dict[str, Any]:
    """Return a run's config.yaml. Its checkpoints can be used without one."""
    file = run / "config.yaml"
    if not file.is_file():
        return {}
    settings = cast(dict[str, Any], OmegaConf.to_container(read_yaml(file)))
    for section in GROUPS:
        if not isinstance(settings.get(section, {}), dict):
            log.warning("%s is damaged, so its %s is not used.", file, section)
            del settings[section]
    return settings


def from_run(resolved: ResolvedConfig) -> Trained:
    """The checkpoint holds the model's graph, so nothing is built from the settings."""
    config = resolved.config
    assert config.run is not None
    checkpoint = Checkpoints(config.run, config.checkpoint.base).load(config.checkpoint.load)
    actual = {
        **settings_of(config.run).get("model", {}),
        "num_classes": len(checkpoint.task.get("classes", ())),
    }
    keys = {"pretrained"} if "model" in config.replaced else {"name", "num_classes", "pretrained"}
    for key in resolved.stated.get("model", {}).keys() & keys:
        if (asked := getattr(config.model, key)) not in (None, AUTO, actual.get(key)):
            raise ConfigError(
                f"model.{key} is {asked}, but the model of {config.run} has {actual.get(key)}.",
                f"Leave model.{key} out: run= brings its own model.",
            )
    ema = config.checkpoint.ema
    averaged = ", moving average" if ema and checkpoint.state["ema"] else ""
    origin = f"{config.run}, step {checkpoint.progress.step}{averaged}"
    model, state = stored_model(resolved, checkpoint), checkpoint.weights(ema)
    return Trained(model, state, checkpoint.task, origin, checkpoint.model_metadata)


def required_weights(config: Config) -> Weights:
    if config.replaced.keys() & {"model", "data"} or config.task:
        raise ConfigError(
            "With a _target_, the model is read from a run.",
            "Give run=FOLDER. eval and predict also take artifact=. For a PyTorch model that has "
            "no run, give the file of `unitrain import` as model.pretrained=.",
        )
    weights = pretrained_weights(config)
    if weights is None:
        raise ConfigError(
            "There are no weights to read.",
            "Give run=FOLDER, or model.pretrained=. eval and predict also take artifact=.",
        )
    return weights


def from_weights(
    config: Config, weights: Weights, preprocessing: Preprocessing, count: int
) -> Trained:
    """Weights for another `count` of classes are refused: no head is ever left to chance."""
    config, shape = with_model_of(config, weights), preprocessing.input_shape
    model = build_model(
        dataclasses.replace(config.model, freeze=()),
        num_classes=count,
        input_shape=shape,
        weights=weights,
        reset_head=False,
    )
    adapt_for_inference(model, config.model, weights)
    model.eval()
    classes = weights.classes or tuple(map(str, range(count)))
    task = new_task(config, classes, preprocessing, weights, None)
    frozen = FrozenModel.trace(
        lambda **inputs: task.predict(model, inputs),
        {task.inputs[0]: Spec((config.data.batch_size, *shape), "float32")},
        model.variables(),
    )
    return Trained(frozen, model.state(), task.describe(), weights.source, stored_metadata(model))


def from_text_weights(
    config: Config, weights: Weights, classes: Sequence[str] = (), text: TextSetup | None = None
) -> Trained:
    """`classes` and `text` are those of the data, if there is any."""
    config = with_model_of(config, weights)
    model = text_models.text_model(config, weights, classes, reset_head=False)
    adapt_for_inference(model, config.model, weights, keep_adapters=True)
    classes = classes or weights.classes or tuple(map(str, range(info_of(model).num_classes or 0)))
    task = text_models.text_task(config, weights, classes, text)
    state = {name: cast(Array, variable.lazy()) for name, variable in model.variables().items()}
    frozen = text_models.traced(model, task)
    return Trained(frozen, state, task.describe(), weights.source, stored_metadata(model))


def trained_model(resolved: ResolvedConfig) -> Trained:
    """Return the model of `run`, or else of `model.pretrained` with that one's own classes."""
    config = resolved.config
    if config.run is not None:
        return from_run(resolved)
    weights = required_weights(config)
    if text_models.has_text_model(weights):
        return from_text_weights(config, weights)
    if weights.preprocessing is None:
        raise ConfigError(
            f"{weights.source} does not say what input it takes.",
            "Put its config.json beside it, or use a run that was trained from it.",
        )
    config = with_model_of(config, weights)
    count = config.model.num_classes or head_classes(config.model, weights)
    return from_weights(config, weights, with_overrides(weights.preprocessing, config.data), count)


def on_backend(config: Config, trained: Trained) -> LoadedModel:
    if config.runtime != RuntimeConfig():
        raise ConfigError("runtime.* applies to exported models only.", "Give artifact=.")
    name, mode = place(trained.model.graph, config.backend, config.mode)
    backend = load_backend(name, config.device)
    return LoadedModel.compiled(trained.model, trained.task, backend, mode, config.train.fused)


def runnable(resolved: ResolvedConfig) -> tuple[LoadedModel, str]:
    """Return the model that the settings name, ready to run, and where it comes from."""
    config = resolved.config
    if config.artifact is None:
        trained = trained_model(resolved)
        return on_backend(config, trained), trained.origin
    if config.run or config.model.pretrained:
        raise ConfigError(
            "artifact= names one model, and run= or model.pretrained= another.", "Give only one."
        )
    model = load_artifact(config.artifact, config.device, config.runtime)
    count = len(model.card.task.get("classes", ()))
    if config.model.num_classes not in (None, count):
        raise ConfigError(
            f"model.num_classes is {config.model.num_classes}, but {config.artifact} has {count}.",
            "Leave it out: artifact= brings its own model.",
        )
    return model, str(config.artifact)


def with_inherited(resolved: ResolvedConfig, settings: Mapping[str, Any]) -> ResolvedConfig:
    """Take `data` and `seed` from an export's metadata, as `eval` does from a run's config."""
    if not settings or "data" in resolved.config.replaced:
        return resolved
    config, inherited = resolved.config, build_config(settings)
    if not names_data(resolved):
        stated = {key: getattr(config.data, key) for key in resolved.stated.get("data", {})}
        config = dataclasses.replace(config, data=dataclasses.replace(inherited.data, **stated))
    if "seed" not in resolved.stated:
        config = dataclasses.replace(config, seed=inherited.seed)
    config = staged_data(config)
    stated = {**resolved.stated, "data": dataclasses.asdict(config.data)}
    return resolved._replace(config=config, stated=stated)


def names_data(resolved: ResolvedConfig) -> bool:
    """Whether the data was chosen, by the user or by a run, and is not just the default."""
    return "name" in resolved.stated.get("data", {}) or "data" in resolved.config.replaced


def data_of_model(resolved: ResolvedConfig, task: Task, origin: str) -> Splits | TextSplits:
    """Load the data with a trained model's classes and preprocessing."""
    config = resolved.config
    if not names_data(resolved):
        raise ConfigError(
            f"{origin} does not say what its data is.",
            "Give data= too. A data._target_ is never taken from a stored file, so name it again, "
            "or name the config that the training had.",
        )
    require_suitable_data(config, type(task), f"the model of {origin}")
    known = dict(task.data_arguments())
    known["classes"] = known.get("classes") or None
    if config.data.is_text:
        return text_models.data_as_in_training(config, task.describe(), known)
    data = load_data(config.data, seed=config.seed, **known)
    own, shape = known.get("preprocessing"), data.preprocessing.input_shape
    if own and own.input_shape != shape:
        raise ConfigError(
            f"The model takes images of shape {own.input_shape}, not {shape}.",
            "Leave data.size, data.width and data.channels as they were in training.",
        )
    return data


def require_own_preprocessing(config: Config, task: Task) -> None:
    own = task.data_arguments().get("preprocessing")
    if own and with_overrides(own, config.data) != own:
        raise ConfigError(
            "The data.* keys would change the preprocessing, but the model brings its own.",
            "Leave out those for size, normalisation and cropping.",
        )
