"""`train`: train a model, or resume the run in `out`."""

import dataclasses

from unitrain.backend import Device
from unitrain.backend.registry import choose_backend
from unitrain.cli.assembly import assemble, callbacks_of
from unitrain.config.loading import Loaded, to_settings
from unitrain.train import Trainer
from unitrain.train.display import format_metrics, say


def run(loaded: Loaded) -> int:
    config = loaded.config
    # The quick checks come first; importing a framework takes seconds.
    choose_backend(config.backend, Device.parse(config.device))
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
