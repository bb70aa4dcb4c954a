"""The shipped tasks, which a checkpoint or an export can bring back without any code."""

from collections.abc import Mapping
from typing import Any

from unitrain.errors import CheckpointError
from unitrain.tasks.classification.task import Classification
from unitrain.tasks.detection.task import Detection

ImageTask = Classification | Detection


def is_shipped(description: Mapping[str, Any]) -> bool:
    return Classification.describes(description) or Detection.describes(description)


def stored_task(description: Mapping[str, Any]) -> ImageTask:
    for kind in (Classification, Detection):
        if kind.describes(description):
            return kind.from_description(description)
    raise CheckpointError(
        f"The model's task is {description.get('name')}, and not classification or detection.",
        "eval and export take it as task._target_=, with its data._target_=; a stored "
        "file never names code. predict only classifies images and finds boxes.",
    )
