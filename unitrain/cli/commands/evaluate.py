"""`eval`: validate a checkpoint, pretrained weights or an exported model."""

from unitrain.cli import sources
from unitrain.cli.assembly import task_and_data
from unitrain.config.loading import Loaded
from unitrain.data import Dataset, Loader
from unitrain.files import write_json
from unitrain.tasks import Classification, Task
from unitrain.train.display import format_metrics
from unitrain.train.evaluation import evaluate


def run(loaded: Loaded) -> int:
    config = loaded.config
    task: Task
    samples: Dataset
    if config.run is None and config.artifact is None:
        # Here the data says how many classes there are, and perhaps what the input is.
        weights = sources.required_weights(config)
        data = sources.data_for(
            config, weights, classes=weights.classes, num_classes=config.model.num_classes
        )
        trained = sources.from_weights(config, weights, data.preprocessing, len(data.classes))
        model, origin = sources.on_backend(config, trained), trained.origin
        task, samples = Classification.from_description(trained.task), data.val
    else:
        model, origin = sources.runnable(loaded)
        loaded = sources.with_inherited(loaded, model.card.settings)
        config = loaded.config
        task, (_, val_set, *_) = task_and_data(loaded, model.card.task, origin)
        samples = () if val_set is None else val_set
    size, workers = model.card.fixed_batch or config.data.batch_size, config.data.workers
    with Loader(samples, size, collate=task.collate, workers=workers) as loader:
        val = evaluate(model.task_outputs, task, loader.eval_batches())
    print(f"{origin}: {format_metrics(val)}")
    if config.output:
        write_json(config.output, val)
    return 0
