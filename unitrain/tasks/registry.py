"""Tasks by name, so that a checkpoint or an export can bring its own back without naming code."""

import importlib.metadata
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from unitrain.errors import CheckpointError, require
from unitrain.tasks.class_weights import ClassWeights
from unitrain.tasks.classification.task import Classification
from unitrain.tasks.detection.task import Detection
from unitrain.tasks.language_model.task import LanguageModel
from unitrain.tasks.multi_label.task import MultiLabelClassification
from unitrain.tasks.segmentation.task import Segmentation
from unitrain.tasks.task import Task
from unitrain.tasks.text_classification.task import TextClassification

T = TypeVar("T", bound=type[Task])

SHIPPED: tuple[type[Task], ...] = (
    Classification,
    Detection,
    TextClassification,
    LanguageModel,
    MultiLabelClassification,
    Segmentation,
)
"""The first is the default."""
SETTINGS = {task.registered_name: task.settings_schema for task in SHIPPED if task.settings_schema}
"""The sections that they add to the settings."""
EXAMPLE = "Supervised(loss)"

_registered = {task.registered_name: task for task in SHIPPED}


def register_task(name: str) -> Callable[[T], T]:
    """Decorate a task's class, so that `from_description` restores what was stored as `name`."""

    def register(task: T) -> T:
        # Compared by dotted name, since a notebook defines the same class again and again.
        holder = _registered.get(name, task)
        require(repr(holder) == repr(task), "A task's name", name, f"another than {holder}'s")
        task.registered_name, _registered[name] = name, task
        return task

    return register


def task_class(name: object) -> type[Task] | None:
    """An installed package is imported only if it has an entry point of that name."""
    if (name := str(name)) not in _registered:
        for entry in importlib.metadata.entry_points(group="unitrain.tasks", name=name):
            register_task(name)(entry.load())
    return _registered.get(name)


def default_task(label_smoothing: float = 0.0, class_weights: ClassWeights = None) -> Task:
    return Classification(label_smoothing=label_smoothing, class_weights=class_weights)


def stored_task(description: Mapping[str, Any]) -> Task:
    name = description.get("name")
    if (task := task_class(name)) is None:
        raise CheckpointError(
            f"The model's task is {name}, and not {' or '.join(_registered)}.",
            "Name it as task._target_=, and for eval and export its data._target_= too; "
            "a stored file never names code.",
        )
    try:
        return task.from_description(description)
    except (KeyError, TypeError) as error:
        raise CheckpointError(
            f"The task {name} cannot be restored from its description: {error!r}.",
            "Its from_description must read what its describe stores.",
        ) from error
