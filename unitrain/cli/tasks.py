"""Which shipped task the settings come to, for a new model or for a trained one."""

from collections.abc import Mapping, Sequence
from typing import Any

from unitrain.config.loading import ResolvedConfig
from unitrain.config.schema import Config
from unitrain.data import Dataset, Preprocessing
from unitrain.errors import ConfigError
from unitrain.models import Weights
from unitrain.models.catalog import MODELS
from unitrain.models.formats.model_configs import task_of
from unitrain.models.text.families import is_text_model
from unitrain.tasks.registry import SETTINGS, SHIPPED, stored_task
from unitrain.tasks.task import Task, TaskSetup, TextSetup


def shipped_task(config: Config, weights: Weights | None = None) -> type[Task]:
    """A shipped model or a library's decides the task. For any other, shipped data does."""
    is_own = "model" in config.replaced
    if not is_own and config.model.name in MODELS:
        name = MODELS[config.model.name].task
    elif not is_own and weights and weights.config and not is_text_model(weights.config):
        name = task_of(weights.config)
    else:
        return task_of_data(config)
    return next(task for task in SHIPPED if task.registered_name == name)


def task_name_of_data(config: Config) -> str | None:
    """None where the model or the data is the user's own, and so is left as it is."""
    return (
        None if config.replaced.keys() & {"model", "data"} else task_of_data(config).registered_name
    )


def task_of_data(config: Config) -> type[Task]:
    return next(task for task in SHIPPED if config.data.name in task.data_kinds)


def require_suitable_data(config: Config, task: type[Task], model: str) -> None:
    name, kinds = config.data.name, task.data_kinds
    if "data" in config.replaced or config.task is not None or not kinds or name in kinds:
        return
    found, remedy = f"no {task.targets_noun}", f"data={_listed(kinds, 'or')}, with data.root="
    # The default task comes of leaving model= out, so there the model is the likelier mistake.
    if task is SHIPPED[0]:
        other = task_of_data(config)
        named = (
            f"model={key}" for key, each in MODELS.items() if each.task == other.registered_name
        )
        example = next(named, "one that model.pretrained= names")
        found, remedy = other.targets_noun, f"a {other.model_noun}, such as {example}"
    raise ConfigError(f"data={name} has {found}, and {model} {task.model_role}.", f"Use {remedy}.")


def new_task(
    config: Config,
    classes: Sequence[str],
    preprocessing: Preprocessing | None,
    weights: Weights | None,
    train: Dataset | None,
    text: TextSetup | None = None,
    task: type[Task] | None = None,
) -> Task:
    task = task or shipped_task(config, weights)
    task = next((x for x in SHIPPED if x.takes_over(task.registered_name, train, weights)), task)
    require_own_settings(config, task)
    settings = config.task_settings.get(task.registered_name)
    count, smoothing = config.model.num_classes, config.train.label_smoothing
    if config.train.class_weights is not None and not task.takes_class_weights:
        raise ConfigError(
            f"train.class_weights does not apply to a {task.model_noun}.", "Leave it out."
        )
    setup = TaskSetup(settings, classes, count, preprocessing, smoothing, weights, train, text)
    return task.from_setup(setup._replace(class_weights=config.train.class_weights))


def trained_task(resolved: ResolvedConfig, description: Mapping[str, Any]) -> Task:
    """Bring a stored task back, with the settings that may change after training."""
    task = stored_task(description)
    require_own_settings(resolved.config, type(task))
    for name, settings in resolved.config.task_settings.items():
        if type(settings) is task.settings_schema:
            keys = resolved.stated.get(name, {})
            return task.with_stated_settings({key: getattr(settings, key) for key in keys})
    return task


def require_own_settings(config: Config, task: type[Task]) -> None:
    for other in (other for other in SHIPPED if not issubclass(task, other)):
        name, keys = (
            other.registered_name,
            [k for k in other.output_options if k not in task.output_options],
        )
        changed = name in SETTINGS and config.task_settings[name] != SETTINGS[name]()
        if changed or any(getattr(config, key) for key in keys):
            listed = _listed([f"{name}.*"] * (name in SETTINGS) + [f"{k}=" for k in keys], "and")
            raise ConfigError(
                f"{listed} are for {other.model_noun}s, and this is a {task.model_noun}.",
                "Leave them out.",
            )


def _listed(words: Sequence[str], last: str) -> str:
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
