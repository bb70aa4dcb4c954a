"""What a pretrained detector's head has learnt that holds for other classes too."""

import logging
import re
from collections.abc import Mapping, Sequence

import numpy as np

from unitrain.errors import CheckpointError
from unitrain.models.vision.coco import VOC_SYNONYMS
from unitrain.models.vision.yolov5 import ANCHORS_PER_CELL, class_count
from unitrain.models.weights import Weights
from unitrain.ops.spec import Array, Shape
from unitrain.ops.variables import Variable

logger = logging.getLogger(__name__)

# An anchor's rows are the box's four, the objectness, and then one for each class.
_SHARED = 5


def carry_over(
    head: Mapping[str, Variable], weights: Weights, count: int, classes: Sequence[str]
) -> None:
    """Keep the rows of boxes, objectness and known classes. `Module.init` draws the others."""
    known = {_key(name): index for index, name in enumerate(weights.classes or ())}
    kept = {new: known[_key(name)] for new, name in enumerate(classes) if _key(name) in known}
    rows = {row: row for row in range(_SHARED)}
    rows |= {_SHARED + new: _SHARED + old for new, old in kept.items()}
    theirs = class_count(weights.state["head.0.weight"].shape)
    for name, variable in head.items():
        learnt, shape = weights.state.get(name), variable.shape[1:]
        if learnt is None or learnt.shape != (ANCHORS_PER_CELL * (_SHARED + theirs), *shape):
            raise CheckpointError(
                f"In {weights.source}, {name} is missing or misshapen.", "Copy or save it again."
            )
        _start_from(variable, learnt.reshape(ANCHORS_PER_CELL, -1, *shape), rows)
    logger.info(
        "%s has other classes. The head keeps its boxes, its objectness and its anchors, "
        "and %d of the %d classes%s.",
        *(weights.source, len(kept), count),
        f" ({', '.join(classes[index] for index in kept)})" * bool(kept),
    )


def _start_from(variable: Variable, learnt: Array, rows: Mapping[int, int]) -> None:
    draw = variable.initializer
    assert draw is not None

    def initial(shape: Shape, rng: np.random.Generator) -> Array:
        by_anchor = np.array(draw(shape, rng)).reshape(ANCHORS_PER_CELL, -1, *shape[1:])
        by_anchor[:, list(rows)] = learnt[:, list(rows.values())]
        return by_anchor.reshape(shape)

    variable.reset(initial)


def _key(name: str) -> str:
    plain = re.sub(r"[\s_-]", "", name.casefold())
    return VOC_SYNONYMS.get(plain, plain)
