"""What the tasks on text share."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from unitrain.data import Batch, Sample
from unitrain.data.text import Tokenizer, collate_tokens
from unitrain.tasks.task import Task


class TextTask(Task):
    inputs_noun = "texts"

    tokenizer: Tokenizer | None
    max_length: int | None
    """Longer texts were cut to this many tokens in training."""
    max_positions: int | None
    """The most tokens that the model takes."""

    @property
    def free_input_axes(self) -> Mapping[str, Mapping[int, str]]:  # type: ignore[override]
        """Every input has the free length `L` on its second axis."""
        return {name: {1: "L"} for name in self.inputs}

    def padded(self, samples: Sequence[Sample]) -> Batch:
        """Pad the samples' tokens to a length bucket, and add `attention_mask`."""
        pad_id = self.tokenizer.pad_id if self.tokenizer else 0
        # Data for evaluation may have longer rows than the training had.
        fits = max(len(sample["input_ids"]) for sample in samples) <= (self.max_length or 0)
        limit = self.max_length if fits else self.max_positions
        return collate_tokens(samples, pad_id, limit or sys.maxsize)

    def count_tokens(self, batch: Batch) -> int:
        return int(batch["attention_mask"].sum())

    def describe(self) -> dict[str, Any]:
        return {
            **super().describe(),
            "max_length": self.max_length,
            "max_positions": self.max_positions,
            "tokenizer": self.tokenizer and dict(self.tokenizer.files),
        }

    def data_arguments(self) -> dict[str, Any]:
        return {"tokenizer": self.tokenizer, "max_positions": self.max_positions}


def stored_text_settings(description: Mapping[str, Any]) -> dict[str, Any]:
    files = description["tokenizer"]
    limits = {key: description[key] for key in ("max_length", "max_positions")}
    return {"tokenizer": Tokenizer(files) if files else None, **limits}
