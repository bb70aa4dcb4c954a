"""`eval`: validate a checkpoint, pretrained weights or an exported model."""

from unitrain.cli import sources
from unitrain.config.loading import Loaded
from unitrain.data import Loader
from unitrain.files import write_json
from unitrain.tasks import Classification
from unitrain.train.display import format_metrics
from unitrain.train.evaluation import evaluate


def run(loaded: Loaded) -> int:
    config = loaded.config
    if config.run is None and config.artifact is None:
        # Here the data says how many classes there are, and perhaps what the input is.
        weights = sources.required_weights(config)
        data = sources.data_for(
            config, weights, classes=weights.classes, num_classes=config.model.num_classes
        )
        trained = sources.from_weights(config, weights, data.preprocessing, len(data.classes))
        model, origin = sources.on_backend(config, trained), trained.origin
    else:
        model, origin = sources.runnable(loaded)
        loaded = sources.with_inherited(loaded, model.card.settings)
        config, data = loaded.config, sources.data_of_model(loaded, model.card.task, origin)
    task = Classification.from_description(model.card.task)
    size, workers = model.card.fixed_batch or config.data.batch_size, config.data.workers
    with Loader(data.val, size, collate=task.collate, workers=workers) as loader:
        val = evaluate(model.task_outputs, task, loader.eval_batches())
    print(f"{origin}: {format_metrics(val)}")
    if config.output:
        write_json(config.output, val)
    return 0
