"""`train`: train a model, or resume the run in `out`."""

import dataclasses

from unitrain.backend import Device
from unitrain.backend.registry import choose_backend
from unitrain.cli.assembly import assemble, callbacks_of
from unitrain.config.loading import Loaded, to_settings
from unitrain.errors import ConfigError
from unitrain.train import Trainer
from unitrain.train.checkpoints import Checkpoints
from unitrain.train.display import format_metrics, say


def run(loaded: Loaded) -> int:
    config = loaded.config
    # The quick checks come first; importing a framework takes seconds.
    choose_backend(config.backend, Device.parse(config.device))
    _refuse_half_of_a_scripts_run(loaded)
    parts = assemble(loaded)
    trainer = Trainer(
        parts.model,
        parts.optimizer,
        task=parts.task,
        schedule=parts.schedule,
        backend=config.backend,
        device=config.device,
        mode=config.mode,
        seed=config.seed,
        out=config.out,
        train=config.train,
        checkpoint=config.checkpoint,
        monitor=config.monitor,
        callbacks=callbacks_of(loaded),
    )
    summary = trainer.fit(
        parts.train,
        parts.val,
        batch_size=config.data.batch_size,
        workers=config.data.workers,
        origin=parts.origin,
        config=to_settings(dataclasses.replace(config, backend=trainer.backend.name, out=None)),
    )
    ending = "Finished" if summary["finished"] else "Stopped"
    say(f"{ending} after step {summary['steps']}. The run is in {trainer.out}.")
    if summary["val"]:
        say(f"best (step {summary['best_step']}): {format_metrics(summary['val'])}")
    return 0


def _refuse_half_of_a_scripts_run(loaded: Loaded) -> None:
    """Its config.yaml names no model and no data, and the defaults must not stand in for them."""
    folder = loaded.config_dir
    if folder and Checkpoints(folder).steps() and not {"model", "data"} <= loaded.stated.keys():
        raise ConfigError(
            f"A script made the run {folder}, so its config names neither model nor data.",
            "Run the script again with another out, or name both here.",
        )
