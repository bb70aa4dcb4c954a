"""`train`: train a model, or resume the run in `out`."""

import dataclasses
import hashlib

from unitrain.backend import Device, choose_backend, load_backend
from unitrain.cli import sources
from unitrain.config.loading import Loaded, to_settings
from unitrain.models import Weights, build_model
from unitrain.tasks import Classification
from unitrain.train import Trainer
from unitrain.train.display import format_metrics, say


def run(loaded: Loaded) -> int:
    config = loaded.config
    # The quick checks come first; importing a framework takes seconds.
    name = choose_backend(config.backend, Device.parse(config.device))
    weights = sources.pretrained_weights(config)
    data = sources.data_for(config, weights, num_classes=config.model.num_classes)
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
        backend=load_backend(config.backend, config.device),
        mode=config.mode,
        seed=config.seed,
        out=config.out,
        train=config.train,
        checkpoint=config.checkpoint,
        monitor=config.monitor,
        callbacks=loaded.callbacks,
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
    say(f"{ending} after step {summary['steps']}. The run is in {trainer.out}.")
    if summary["val"]:
        say(f"best (step {summary['best_step']}): {format_metrics(summary['val'])}")
    return 0


def _digest(weights: Weights) -> str:
    digest = hashlib.sha256()
    for _, array in sorted(weights.state.items()):
        digest.update(array.tobytes())
    return f"weights {digest.hexdigest()[:16]}"
