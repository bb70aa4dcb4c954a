"""`import`: save a training's model in one file, for a machine that has no PyTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from unitrain.cli import sources, text_models
from unitrain.cli.assembly import data_and_task, input_shape, model_for
from unitrain.config.loading import ResolvedConfig
from unitrain.config.schema import Config
from unitrain.data import Loader, Preprocessing
from unitrain.data.images.input_defaults import with_overrides
from unitrain.data.iterables import examples_of
from unitrain.errors import ConfigError
from unitrain.graph.tracer import Tracer
from unitrain.interop import ImportedModule
from unitrain.models import Weights
from unitrain.models.adapting import adapt_for_inference
from unitrain.models.catalog import InputShape
from unitrain.models.formats.imported_file import write_file
from unitrain.models.head import head_classes
from unitrain.models.imported import update_info
from unitrain.models.text.calling import capture_calls
from unitrain.models.text.pretrained import tokenizer_of
from unitrain.nn.modes import keeping_modes
from unitrain.ops.spec import Spec, as_array
from unitrain.ops.tensors import Tensor
from unitrain.tasks import Task
from unitrain.tasks.registry import default_task
from unitrain.utils.files import require_writable
from unitrain.utils.terminal import show

_IMPORTED = "Imported the model, checked it against PyTorch, and saved it"


class _Problem(NamedTuple):
    """What the model is built for."""

    task: Task
    classes: Sequence[str]
    num_classes: int | None
    preprocessing: Preprocessing | None
    shape: InputShape | None
    inputs: dict[str, Spec]


def run(resolved: ResolvedConfig) -> int:
    path = _output(resolved.config)
    weights = sources.pretrained_weights(resolved.config)
    resolved = resolved._replace(config=sources.with_model_of(resolved.config, weights))
    if weights and text_models.has_text_model(weights) and "model" not in resolved.config.replaced:
        return _import_text_model(resolved.config, weights, path)
    problem = (_of_data if sources.names_data(resolved) else _of_settings)(resolved, weights)
    model = model_for(resolved, weights, problem.classes, problem.num_classes, problem.shape)
    if isinstance(model, ImportedModule):
        _capture(model, problem)
        done = _IMPORTED
    elif "model" in resolved.config.replaced:
        raise ConfigError(
            "model._target_ gives no PyTorch model, so there is nothing to import.",
            "Train it with these settings as they are.",
        )
    else:
        done = f"The shipped {resolved.config.model.name} needs no import. Saved its weights"
    write_file(path, model, problem.classes, problem.preprocessing)
    return _report(done, path)


def _report(done: str, path: Path) -> int:
    show(f"{done} as {path}.\nWith or without PyTorch, train it with model.pretrained={path}.")
    return 0


def _import_text_model(config: Config, weights: Weights, path: Path) -> int:
    has_texts = config.data.is_text and config.data.root
    classes = text_models.text_data(config, weights)[0].classes if has_texts else ()
    model = text_models.text_model(config, weights, classes)
    if not isinstance(model, ImportedModule):
        raise ConfigError(
            f"{weights.source} is the shipped model={config.model.name}, which needs no PyTorch.",
            "Copy its folder, and give that as model.pretrained=.",
        )
    adapt_for_inference(model, config.model, weights)
    capture_calls(model)
    write_file(path, model, classes or weights.classes or (), None, tokenizer_of(weights))
    return _report(_IMPORTED, path)


def _output(config: Config) -> Path:
    if not config.model.pretrained and "model" not in config.replaced:
        raise ConfigError(
            "There is no model to import.", "Give model.pretrained= or model._target_=."
        )
    if config.output is None or config.output.suffix != ".safetensors":
        raise ConfigError(
            f"import writes a .safetensors file, and output is {config.output or 'not set'}.",
            "Give output=NAME.safetensors.",
        )
    require_writable("output", config.output)
    return config.output


def _of_data(resolved: ResolvedConfig, weights: Weights | None) -> _Problem:
    config = resolved.config
    data, task = data_and_task(resolved, weights)
    batch = next(Loader(examples_of(data.train), 2, collate=task.collate).eval_batches())[0]
    inputs = {name: Spec.of(as_array(batch[name])) for name in task.inputs}
    count = config.model.num_classes or len(data.classes) or None
    shape = input_shape(config, weights, data, task)
    return _Problem(task, data.classes, count, data.preprocessing, shape, inputs)


def _of_settings(resolved: ResolvedConfig, weights: Weights | None) -> _Problem:
    """The data is often only on the other machine."""
    config, count = resolved.config, resolved.config.model.num_classes
    preprocessing = weights.preprocessing if weights else None
    if preprocessing:
        preprocessing = with_overrides(preprocessing, config.data)
        shape = preprocessing.input_shape
    elif size := config.data.size:
        shape = config.data.channels or 3, size, config.data.width or size
    else:
        raise ConfigError(
            "Nothing says what input the model takes.",
            "Give the training's data=, or data.size= and data.channels=.",
        )
    classes: Sequence[str] = ()
    if count is None and weights and "model" not in config.replaced:
        count, classes = head_classes(config.model, weights), weights.classes or ()
    task = default_task()
    return _Problem(
        task, classes, count, preprocessing, shape, {"image": Spec((2, *shape), "float32")}
    )


def _capture(model: ImportedModule, problem: _Problem) -> None:
    """The importer captures and checks a call when it is first traced."""

    def predict(**inputs: Tensor) -> dict[str, Tensor]:
        return problem.task.predict(model, inputs)

    Tracer(model.variables()).trace(predict, problem.inputs)
    with keeping_modes(model):
        Tracer(model.eval().variables()).trace(predict, problem.inputs)
    update_info(model, num_classes=problem.num_classes, input_shape=problem.shape, file=None)
