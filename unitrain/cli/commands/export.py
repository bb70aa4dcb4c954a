"""`export`: write a checkpoint or pretrained weights in another format."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from unitrain.cli import sources
from unitrain.cli.assembly import task_and_data
from unitrain.cli.tasks import trained_task
from unitrain.config.loading import ResolvedConfig
from unitrain.config.schema import Config
from unitrain.data.applicable_keys import MASK_KEYS
from unitrain.export.hf_folder import WholeState
from unitrain.export.samples import ExportData
from unitrain.export.target import default_name
from unitrain.export.verified import export_model
from unitrain.export.weights_file import asks_for_weights, export_weights
from unitrain.models.writing import WEIGHT_SUFFIXES
from unitrain.tasks.registry import task_class
from unitrain.utils.address import portable
from unitrain.utils.terminal import show

log = logging.getLogger(__name__)

# The keys of `data` that decide which samples are the validation set.
_VALIDATION_KEYS = ("name", "root", "label_names", "val_fraction", "val_every", "limit", "on_error")
_TEXT_KEYS = ("max_length", "text_column", "label_column", "pack")


def run(resolved: ResolvedConfig) -> int:
    config = resolved.config
    trained = sources.trained_model(resolved)
    weight_suffix = WEIGHT_SUFFIXES.get(config.export.format or "")
    name = f"model{weight_suffix}" if weight_suffix else default_name(config.export)
    path = config.output or (config.run or Path()) / name
    whole = WholeState(trained.state, trained.model_metadata)
    if asks_for_weights(path, config.export):
        export_weights(whole.merged(), path, config.export)
        show(f"Wrote the weights of {trained.origin} to {path}.")
        return 0
    task, export = trained.task, config.export
    if export.nms and task_class(task.get("name")):
        # Suppression takes the settings that it would take in predict.
        task = trained_task(resolved, task).describe()
        if export.min_score is None:
            export = dataclasses.replace(export, min_score=config.min_score)
    report = export_model(
        trained.model,
        path,
        task,
        export,
        _data(resolved, trained),
        runtime=config.runtime,
        settings=_settings(config) if sources.names_data(resolved) else {},
        whole=whole,
    )
    show(f"Exported {trained.origin} to {path}.\n{report.render()}")
    return 0


def _data(resolved: ResolvedConfig, trained: sources.Trained) -> ExportData | None:
    config = resolved.config
    if not sources.names_data(resolved):
        return None
    root = config.data.root
    # A run is often exported on another machine than the one that has its data.
    of_run = sources.settings_of(config.run).get("data", {}) if config.run else {}
    if root and not root.exists() and str(root) == of_run.get("root"):
        log.warning("The run's data is not in %s. data= and data.root= name another place.", root)
        return None
    task, data = task_and_data(resolved, trained.task, trained.origin)
    sources.require_own_preprocessing(config, task)
    val = () if data.val is None else data.val
    return ExportData(task, data.train, val, config.data.batch_size, config.data.workers)


def _settings(config: Config) -> dict[str, Any]:
    if "data" in config.replaced:
        return {}
    keys = [
        *_VALIDATION_KEYS,
        *_TEXT_KEYS * config.data.is_text,
        *MASK_KEYS * config.data.has_masks,
    ]
    data = {key: getattr(config.data, key) for key in keys}
    data |= {key: portable(value) for key, value in data.items() if isinstance(value, Path)}
    return {"data": data, "seed": config.seed}
