"""`eval`: validate a checkpoint, pretrained weights or an exported model."""

from unitrain.cli import sources, text_models
from unitrain.cli.assembly import task_and_data
from unitrain.config.loading import ResolvedConfig
from unitrain.config.schema import Config
from unitrain.data import Dataset, Loader
from unitrain.engine.display import format_metrics
from unitrain.engine.evaluation import Scorer
from unitrain.errors import ConfigError
from unitrain.tasks.class_table import class_table
from unitrain.tasks.predictions import plain
from unitrain.tasks.registry import stored_task
from unitrain.utils.files import require_writable, write_json
from unitrain.utils.terminal import show


def run(resolved: ResolvedConfig) -> int:
    config = resolved.config
    for key in ("output", "coco_results"):
        require_writable(key, getattr(config, key))
    samples: Dataset
    if config.run is None and config.artifact is None:
        trained, samples = _pretrained_with_data(config)
        model, origin = sources.on_backend(config, trained), trained.origin
        task = stored_task(trained.task)
    else:
        model, origin = sources.runnable(resolved)
        resolved = sources.with_inherited(resolved, model.card.settings)
        config = resolved.config
        task, (_, val_set, *_) = task_and_data(resolved, model.card.task, origin)
        samples = () if val_set is None else val_set
    write_results = task.eval_results_writer(samples)
    if config.coco_results and not write_results:
        raise ConfigError(
            "coco_results= needs a detector and its data's ids.", "Use data with boxes."
        )
    size, workers = model.card.fixed_batch or config.data.batch_size, config.data.workers
    with Loader(samples, size, collate=task.collate, workers=workers) as loader:
        totals = Scorer(task).tally(model.task_outputs, loader.eval_batches())
    val = plain(totals.metrics(task))
    show(f"{origin}: {format_metrics(val)}")
    if table := class_table(val):
        show(table.render())
    if config.output:
        write_json(config.output, val)
    if config.coco_results and write_results:
        show(write_results(totals.tallies, config.coco_results))
    return 0


def _pretrained_with_data(config: Config) -> tuple[sources.Trained, Dataset]:
    """Here the data says how many classes there are, and perhaps what the input is."""
    weights = sources.required_weights(config)
    if config.data.is_text:
        texts, setup = text_models.text_data(config, weights, weights.classes)
        return sources.from_text_weights(config, weights, texts.classes, setup), texts.val
    known = {"classes": weights.classes, "num_classes": config.model.num_classes}
    data = sources.data_for(config, weights, **known)
    return sources.from_weights(config, weights, data.preprocessing, len(data.classes)), data.val
