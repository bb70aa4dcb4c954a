"""A text classifier's head: whether its weights are kept, and how it is recorded."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unitrain.errors import CheckpointError
from unitrain.models.formats import transformers_models
from unitrain.models.head import keeps_head
from unitrain.models.import_info import ImportInfo
from unitrain.models.weights import Weights

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeadRequest:
    """The arguments of `build_text_model` that concern the head."""

    weights: Weights
    num_classes: int | None
    classes: Sequence[str] | None
    may_reset: bool

    @property
    def info(self) -> ImportInfo:
        return self.weights.imported or ImportInfo()

    @property
    def config(self) -> dict[str, Any]:
        return self.info.config or {}

    @property
    def is_from_classifier(self) -> bool:
        """A tagger's last layer has the same name as a classifier's, and another meaning."""
        named = self.config.get("architectures")
        return not named or any(name.endswith("ForSequenceClassification") for name in named)

    @property
    def count(self) -> int:
        """The number of classes of the model to build."""
        own = self.info.num_classes or transformers_models.class_count(self.config)
        return self.num_classes or len(self.classes or ()) or own

    def keeps(self, theirs: int) -> bool:
        """`theirs` is the number of classes that the weights have learnt, or 0."""
        source = self.weights.source
        if not theirs and not self.may_reset:
            raise CheckpointError(
                f"{source} has no trained head.", "Fine-tune it first, which gives it one."
            )
        if not theirs:
            logger.info("%s has no classifier, so one for %d classes is added.", source, self.count)
            return False
        return keeps_head(theirs, self.count, self.weights, self.classes, self.may_reset)

    def recorded(
        self, config: Mapping[str, Any], head: Collection[str], is_new: bool
    ) -> dict[str, Any]:
        """Return the fields of the built model's `ImportInfo`."""
        names = self.classes or (None if is_new else self.weights.classes)
        names = names or [f"LABEL_{index}" for index in range(self.count)]
        config = transformers_models.with_classes(config, names)
        if is_new:
            config.pop("problem_type", None)
        return {
            "config": config,
            "head": tuple(dict.fromkeys([*head, *self.info.head])),
            "num_classes": self.count,
            "head_is_new": is_new,
        }
