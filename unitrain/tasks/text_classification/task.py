"""One class for each text, or for each pair of texts."""

from __future__ import annotations

import copy
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unitrain.data import Batch, DataConfig, Sample
from unitrain.data.text import Tokenizer, read_predict_texts
from unitrain.errors import CheckpointError, DataError, require
from unitrain.models.text.calling import classifier_logits
from unitrain.nn import Module
from unitrain.ops.tensors import Tensor
from unitrain.tasks.class_weights import ClassWeights
from unitrain.tasks.classification.report import Mistake, caption_of, mistake_sections
from unitrain.tasks.classification.scoring import Classifier
from unitrain.tasks.functions import Loss, Metric
from unitrain.tasks.predictions import PredictInput, Prediction, Predictions
from unitrain.tasks.task import TaskSetup
from unitrain.tasks.text import TextTask, stored_text_settings
from unitrain.utils.html import Html, tag

log = logging.getLogger(__name__)

_SHOWN_CHARACTERS = 300


class TextClassification(Classifier, TextTask):
    """Classification of texts, or of pairs of texts.

    Samples are dicts of `input_ids`, `label` and, for pairs, `token_type_ids`.

    Args:
        tokenizer: Checkpoints and exports carry it, and `predict` needs it.
        columns: The names of the one or two columns in which `predict` looks for texts.
        loss: As in `Classification`, and so are `metrics` and `class_weights`.
    """

    registered_name = "text_classification"
    data_kinds = ("text",)
    text_model_kind = "classifier"
    inputs = ("input_ids", "attention_mask", "token_type_ids")
    model_noun, model_role = "text classifier", "classifies texts"
    targets_noun = "labelled texts"

    def __init__(
        self,
        classes: Sequence[str] = (),
        tokenizer: Tokenizer | None = None,
        label_smoothing: float = 0.0,
        *,
        max_length: int | None = None,
        max_positions: int | None = None,
        columns: Sequence[str] = (),
        loss: Loss | None = None,
        metrics: Mapping[str, Metric] | None = None,
        class_weights: ClassWeights = None,
    ) -> None:
        super().__init__(classes, label_smoothing, loss, metrics, class_weights)
        self.tokenizer, self.max_length, self.max_positions = tokenizer, max_length, max_positions
        self.columns = tuple(columns)

    def collate(self, samples: Sequence[Sample]) -> Batch:
        theirs = getattr(samples[0], "classes", self.classes)
        if theirs != self.classes and sorted(theirs) == sorted(self.classes):
            raise DataError(
                "The task and the data have their classes in different orders.",
                "Pass the same classes= to load_text_data as to the model and the task.",
            )
        batch = self.padded(samples)
        batch.setdefault("token_type_ids", np.zeros_like(batch["input_ids"]))
        return batch | {"label": self._checked(batch["label"])}

    def predict(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"logits": classifier_logits(model, inputs)}

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "classes": list(self.classes), "columns": list(self.columns)}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> TextClassification:
        own = {key: description[key] for key in ("classes", "label_smoothing", "columns")}
        weights = description.get("class_weights")
        return cls(**own, **stored_text_settings(description), class_weights=weights)

    @classmethod
    def from_setup(cls, setup: TaskSetup) -> TextClassification:
        text = setup.text
        assert text is not None
        return cls(
            setup.classes,
            text.tokenizer,
            setup.label_smoothing,
            max_length=text.max_length,
            max_positions=text.max_positions,
            columns=text.columns,
            class_weights=cls._class_weights_of(setup),
        )

    @classmethod
    def default_settings(cls, data: str, has_lora: bool) -> dict[str, Any]:
        lr = 5e-4 if has_lora else 5e-5
        return {
            "optimizer": {"name": "adamw", "lr": lr, "decay_vectors": False},
            "schedule": {"name": "cosine", "warmup_ratio": 0.1},
            # Without recomputation, BERT-base needs many gigabytes for a batch of long texts.
            "train": {"epochs": 3, "clip_norm": 1.0, "recompute": True},
        }

    def with_data_settings(self, data: DataConfig) -> TextClassification:
        task, most = copy.copy(self), self.max_positions or sys.maxsize
        require(
            (data.max_length or 0) <= most, "data.max_length", data.max_length, f"at most {most}"
        )
        task.max_length = data.max_length or self.max_length
        task.columns = data.text_column or self.columns
        return task

    def data_arguments(self) -> dict[str, Any]:
        return {**super().data_arguments(), "classes": self.classes}

    def require_predictable(self) -> None:
        if self.tokenizer is None:
            raise CheckpointError(
                "The model does not say how a text becomes its input.",
                "Train it with task=TextClassification(classes, tokenizer).",
            )

    def read_predict_inputs(self, path: Path) -> Iterator[PredictInput | Prediction]:
        assert self.tokenizer is not None
        if path.is_dir():
            raise DataError(
                f"{path} is a folder.", "Name a table, or a file with a text on each line."
            )
        limit, truncated, tabs = self.max_length or self.max_positions or sys.maxsize, 0, 0
        for each in read_predict_texts(path, self.columns):
            if each.error:
                yield Prediction(path, error=each.error, line=each.line)
                continue
            ((sample, length),) = self.tokenizer.encode_samples([each.texts], limit)
            truncated += length > limit
            tabs += not self.columns and "\t" in each.texts[0]
            yield PredictInput(path, sample, each.line)
        if tabs:
            log.warning(
                f"{tabs} text(s) of {path} hold a tab, and were read as one text each. For pairs, "
                "add data=text data.text_column=[first,second]."
            )
        if truncated:
            log.warning("%d text(s) of %s were truncated to %d tokens.", truncated, path, limit)

    def collate_predict_inputs(self, samples: Sequence[PredictInput]) -> Batch:
        return self.padded([sample.arrays for sample in samples])

    def report_sections(
        self, predictions: Iterable[Predictions], metrics: Mapping[str, Any], available: int
    ) -> list[Html]:
        return mistake_sections(predictions, self.classes, available, self._figure)

    def _figure(self, mistake: Mistake) -> Html:
        ids = mistake.sample["input_ids"][mistake.sample["attention_mask"] > 0].tolist()
        text = self.tokenizer.decode(ids) if self.tokenizer else ""
        shown = text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS)
        return tag("figure", tag("div", shown), caption_of(mistake, self.classes), class_="wide")
