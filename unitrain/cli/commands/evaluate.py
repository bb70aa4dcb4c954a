"""`eval`: validate a checkpoint or pretrained weights."""

from unitrain.backend import load_backend
from unitrain.cli import sources
from unitrain.config.loading import Loaded
from unitrain.data import Loader, load_data
from unitrain.errors import ConfigError
from unitrain.files import write_json
from unitrain.graph.function import compile
from unitrain.tasks import Classification
from unitrain.train.display import format_metrics
from unitrain.train.evaluation import evaluate


def run(loaded: Loaded) -> int:
    config = loaded.config
    if config.run is None:
        weights = sources.required_weights(config)
        data = sources.data_for(
            config, weights, classes=weights.classes, num_classes=config.model.num_classes
        )
        trained = sources.from_weights(config, weights, data.preprocessing, len(data.classes))
        task = Classification.from_description(trained.task)
    else:
        trained = sources.from_run(loaded)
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
    predict = compile(trained.model, load_backend(config.backend, config.device), config.mode)
    size, workers = graph.fixed_batch or config.data.batch_size, config.data.workers
    with Loader(data.val, size, collate=task.collate, workers=workers) as loader:
        val = evaluate(predict, task, loader.eval_batches())
    print(f"{trained.origin}: {format_metrics(val)}")
    if config.output:
        write_json(config.output, val)
    return 0
