"""What each command does, given its settings."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any, cast, get_args

from omegaconf import OmegaConf

from unitrain.backend import Backend, Device, choose_backend, load_backend
from unitrain.cli import sources
from unitrain.cli.arguments import Arguments
from unitrain.config.files import read_yaml
from unitrain.config.loading import Loaded, load_config, to_settings
from unitrain.config.schema import Config
from unitrain.config.writing import to_yaml
from unitrain.data import Loader, Splits, check_data, load_data
from unitrain.data.input_defaults import with_overrides
from unitrain.errors import ConfigError
from unitrain.export import export_model
from unitrain.files import write_json
from unitrain.graph.function import compile
from unitrain.models import Flavour, Weights, build_model, head_classes, write_weights
from unitrain.tasks import Classification
from unitrain.train import Trainer
from unitrain.train.display import format_metrics
from unitrain.train.evaluation import evaluate

_WEIGHT_SUFFIXES = {"mindcv": ".ckpt", "paddleclas": ".pdparams", "paddle_vision": ".pdparams"}
# A path that a command would ignore is refused, as it is a sign of a mix-up.
_PATHS_USED = {
    "train": {"out"},
    "eval": {"run", "output"},
    "export": {"run", "output"},
    "check-data": {"output"},
}


def run_command(arguments: Arguments) -> int:
    command, files = arguments.command, (arguments.config_dir, arguments.config_name)
    typed = {word.partition("=")[0].lstrip("+") for word in arguments.words}
    for key in sorted(typed & {"out", "run", "output"} - _PATHS_USED[command]):
        used = " and ".join(f"{name}=" for name in sorted(_PATHS_USED[command], reverse=True))
        raise ConfigError(f"{command} does not use {key}=.", f"It takes {used}; see --help.")
    loaded = load_config(arguments.words, *files)
    run_settings = _settings_of(loaded.config.run) if "run" in _PATHS_USED[command] else {}
    if command == "eval" and run_settings:
        inherited = {key: value for key, value in run_settings.items() if key in ("data", "seed")}
        loaded = load_config(arguments.words, *files, inherited)
    if arguments.show_config:
        print(to_yaml(to_settings(loaded.config)), end="")
    elif command == "train":
        _train(loaded.config)
    elif command == "eval":
        _evaluate(loaded, run_settings)
    elif command == "export":
        _export(loaded, run_settings)
    else:
        return _check_data(loaded.config)
    return 0


def _settings_of(run: Path | None) -> dict[str, Any]:
    if run is None or not (run / "config.yaml").is_file():
        return {}
    return cast(dict[str, Any], OmegaConf.to_container(read_yaml(run / "config.yaml")))


def _backend(config: Config) -> Backend:
    return load_backend(config.backend, config.device)


def _load_data(config: Config, weights: Weights | None, **known: Any) -> Splits:
    preprocessing = weights.preprocessing if weights else None
    return load_data(config.data, seed=config.seed, preprocessing=preprocessing, **known)


def _train(config: Config) -> None:
    # The quick checks come first; importing a framework takes seconds.
    name = choose_backend(config.backend, Device.parse(config.device))
    weights = sources.pretrained_weights(config)
    data = _load_data(config, weights, num_classes=config.model.num_classes)
    model = build_model(
        config.model,
        num_classes=len(data.classes),
        input_shape=data.preprocessing.input_shape,
        weights=weights,
        classes=data.classes,
    )
    trainer = Trainer(
        model,
        config.optimizer,
        task=Classification(data.classes, data.preprocessing, config.train.label_smoothing),
        schedule=config.schedule,
        backend=_backend(config),
        mode=config.mode,
        seed=config.seed,
        out=config.out,
        train=config.train,
        checkpoint=config.checkpoint,
    )
    origin = {
        "model": {"name": config.model.name, "pretrained": weights and _digest(weights)},
        "data": {**config.data.content_settings(), "content": data.fingerprint},
    }
    summary = trainer.fit(
        data.train,
        data.val,
        batch_size=config.data.batch_size,
        workers=config.data.workers,
        origin=origin,
        config=to_settings(dataclasses.replace(config, backend=name, out=None)),
    )
    ending = "Finished" if summary["finished"] else "Stopped"
    print(f"{ending} after step {summary['steps']}. The run is in {trainer.out}.")
    if summary["val"]:
        print(f"best (step {summary['best_step']}): {format_metrics(summary['val'])}")


def _digest(weights: Weights) -> str:
    digest = hashlib.sha256()
    for _, array in sorted(weights.state.items()):
        digest.update(array.tobytes())
    return f"weights {digest.hexdigest()[:16]}"


def _evaluate(loaded: Loaded, run_settings: dict[str, Any]) -> None:
    config = loaded.config
    if config.run is None:
        weights = sources.required_weights(config)
        data = _load_data(
            config, weights, classes=weights.classes, num_classes=config.model.num_classes
        )
        trained = sources.from_weights(config, weights, data.preprocessing, len(data.classes))
        task = Classification.from_description(trained.task)
    else:
        trained = sources.from_run(loaded, run_settings)
        task = Classification.from_description(trained.task)
        if "data" not in loaded.stated:
            raise ConfigError(f"{config.run} does not say what its data is.", "Give data= too.")
        data = load_data(
            config.data, seed=config.seed, preprocessing=task.preprocessing, classes=task.classes
        )
    graph = trained.model.graph
    if (shape := graph.inputs["image"].spec.shape[1:]) != data.preprocessing.input_shape:
        raise ConfigError(
            f"The model takes images of shape {shape}, not {data.preprocessing.input_shape}.",
            "Leave data.size, data.width and data.channels as they were in training.",
        )
    predict = compile(trained.model, _backend(config), config.mode)
    size, workers = graph.fixed_batch or config.data.batch_size, config.data.workers
    with Loader(data.val, size, collate=task.collate, workers=workers) as loader:
        val = evaluate(predict, task, loader.eval_batches())
    print(f"{trained.origin}: {format_metrics(val)}")
    if config.output:
        write_json(config.output, val)


def _export(loaded: Loaded, run_settings: dict[str, Any]) -> None:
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
        trained = sources.from_run(loaded, run_settings)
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


def _check_data(config: Config) -> int:
    weights = sources.pretrained_weights(config)
    report = check_data(
        config.data,
        seed=config.seed,
        picture=config.output or Path("batch.png"),
        preprocessing=weights.preprocessing if weights else None,
        num_classes=config.model.num_classes,
    )
    print(report.render())
    return ConfigError.exit_code if report.problems else 0
