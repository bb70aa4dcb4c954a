"""`train`: train a model, or resume the run in `out`."""

import dataclasses
import logging

from unitrain.backend import Device
from unitrain.backend.registry import choose_backend
from unitrain.cli.assembly import assemble, callbacks_of
from unitrain.cli.banner import banner
from unitrain.config.loading import ResolvedConfig, to_settings
from unitrain.distributed.placement import Placement
from unitrain.engine.checkpoint import Checkpoints
from unitrain.engine.display import format_metrics, say
from unitrain.errors import ConfigError
from unitrain.train import Trainer

log = logging.getLogger(__name__)


def run(resolved: ResolvedConfig) -> int:
    config = resolved.config
    # The quick checks come first; importing a framework takes seconds.
    choose_backend(config.backend, Device.parse(config.device))
    _refuse_half_of_a_scripts_run(resolved)
    made = assemble(resolved)
    if Placement.from_environment().rank == 0:
        for line in banner(made):
            say(line)
        steps, epochs = config.train.steps, resolved.stated.get("train", {}).get("epochs")
        if steps and epochs:
            log.info("train.steps=%d takes the place of train.epochs=%s.", steps, epochs)
    trainer = Trainer(
        made.model,
        made.optimizer,
        task=made.task,
        schedule=made.schedule,
        backend=config.backend,
        device=config.device,
        mode=config.mode,
        seed=config.seed,
        out=config.out,
        train=made.config.train,
        checkpoint=config.checkpoint,
        monitor=config.monitor,
        callbacks=callbacks_of(resolved),
    )
    summary = trainer.fit(
        made.train,
        made.val,
        batch_size=config.data.batch_size,
        workers=config.data.workers,
        origin=made.origin,
        config=to_settings(
            dataclasses.replace(made.config, backend=trainer.backend.name, out=None)
        ),
    )
    ending = "Finished" if summary["finished"] else "Stopped"
    say(f"{ending} after step {summary['steps']}. The run is in {trainer.out}.")
    if summary["val"]:
        say(f"best (step {summary['best_step']}): {format_metrics(summary['val'])}")
    return 0


def _refuse_half_of_a_scripts_run(resolved: ResolvedConfig) -> None:
    """Its config.yaml names no model and no data, and the defaults must not stand in for them."""
    folder = resolved.config_dir
    if folder and Checkpoints(folder).steps() and not {"model", "data"} <= resolved.stated.keys():
        raise ConfigError(
            f"A script made the run {folder}, so its config names neither model nor data.",
            "Run the script again with another out, or name both here.",
        )
