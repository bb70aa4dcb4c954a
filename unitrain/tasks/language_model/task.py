"""Predicting the next token, of a corpus or of an assistant's answers."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from unitrain import ops
from unitrain.data import Batch, Sample
from unitrain.data.text import IGNORED, Tokenizer
from unitrain.errors import ConfigError, DataError, require
from unitrain.models.text.calling import causal_logits
from unitrain.models.text.decoder import Decoder
from unitrain.nn import Module
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.tasks.predictions import Predictions
from unitrain.tasks.task import TaskSetup
from unitrain.tasks.text import TextTask, stored_text_settings
from unitrain.utils import html
from unitrain.utils.html import Html

# Given all the logits, the loss works on this many at a time.
_CHUNK = 2**24


class LanguageModel(TextTask):
    """Causal language modelling: the model predicts each next token.

    Samples are dicts of `input_ids` and, to count only some of the tokens, `labels`.

    As in `transformers`, labels are not shifted, and -100 counts for nothing. The loss is the mean
    over the tokens that count. The model takes `input_ids`, and returns logits for each token.

    Args:
        tokenizer: Checkpoints and exports carry it.
        packed: Samples have `position_ids` too, which start at 0 for each text of a row.
    """

    registered_name = "language_model"
    data_kinds = ("chat", "corpus")
    text_model_kind = "causal"
    model_noun, model_role = "language model", "predicts the next token"
    targets_noun = "conversations or plain text"

    def __init__(
        self,
        tokenizer: Tokenizer | None = None,
        *,
        max_length: int | None = None,
        max_positions: int | None = None,
        packed: bool = False,
    ) -> None:
        self.tokenizer, self.max_length, self.max_positions = tokenizer, max_length, max_positions
        self.packed = packed
        self.inputs = ("input_ids", "position_ids") if packed else ("input_ids",)

    def collate(self, samples: Sequence[Sample]) -> Batch:
        batch = self.padded(samples)
        if "position_ids" in batch and not self.packed:
            raise DataError(
                "The samples are packed, but the model takes no position_ids to tell them apart.",
                "Set data.pack=false, or in a script use LanguageModel(packed=True).",
            )
        rows, length = batch["input_ids"].shape
        if self.packed and "position_ids" not in batch:
            batch["position_ids"] = np.tile(np.arange(length, dtype=np.int32), (rows, 1))
        every_token = np.where(batch["attention_mask"], batch["input_ids"], np.int32(IGNORED))
        following = batch.pop("labels", every_token)[:, 1:]
        if self.packed:
            following = np.where(batch["position_ids"][:, 1:], following, np.int32(IGNORED))
        return batch | {"targets": np.pad(following, [(0, 0), (0, 1)], constant_values=IGNORED)}

    def predict(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"logits": causal_logits(model, **inputs)}

    def training_outputs(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if not isinstance(model, Decoder) or getattr(model.lm_head, "has_lora", False):
            return self.predict(model, inputs)
        hidden = model.hidden_states(inputs["input_ids"], inputs.get("position_ids"))
        return {"hidden": hidden, "weight": model.output_weight}

    def loss(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, Operand]:
        targets = batch["targets"].reshape(-1)
        count = (targets != IGNORED).astype("float32").sum()
        if "hidden" in outputs:
            hidden = outputs["hidden"].flatten(0, 1)
            return ops.linear_cross_entropy(hidden, outputs["weight"], targets), count
        logits = outputs["logits"].flatten(0, 1)
        rows = max(_CHUNK // logits.shape[1], 1)
        parts = zip(ops.split(logits, rows), ops.split(targets, rows), strict=True)
        sums = [ops.cross_entropy(*part, reduction="sum", ignore_index=IGNORED) for part in parts]
        return sum(sums[1:], sums[0]), count

    def device_targets(self) -> Sequence[str]:
        return ("targets",)

    def metrics_of_loss(self, loss: float, count: float) -> dict[str, Any]:
        # JSON holds no infinity.
        limit = math.floor(math.log(sys.float_info.max))
        return {"perplexity": math.exp(min(loss, limit)), "tokens": round(count)}

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "packed": self.packed}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> LanguageModel:
        return cls(**stored_text_settings(description), packed=description["packed"])

    @classmethod
    def from_setup(cls, setup: TaskSetup) -> LanguageModel:
        text, smoothing = setup.text, setup.label_smoothing
        assert text is not None
        require(not smoothing, "train.label_smoothing", smoothing, "0 for a language model")
        return cls(
            text.tokenizer,
            max_length=text.max_length,
            max_positions=text.max_positions,
            packed=text.packed,
        )

    @classmethod
    def default_settings(cls, data: str, has_lora: bool) -> dict[str, Any]:
        return {
            "optimizer": {"name": "adamw", "lr": 2e-4 if has_lora else 2e-5, "weight_decay": 0.0},
            "schedule": {"name": "cosine", "warmup_ratio": 0.05},
            # Without recomputation, even a model of 135M keeps 2 GB for each 1,000 tokens.
            "train": {"epochs": 1 if data == "corpus" else 3, "clip_norm": 1.0, "recompute": True},
            # It keeps the value of every node.
            "compare": {"batch_size": 1},
        }

    def require_predictable(self) -> None:
        raise ConfigError(
            "A language model generates text, and predict is for other models.",
            "Use `unitrain generate`, with prompt=TEXT or input=FILE.",
        )

    def report_sections(
        self, predictions: Iterable[Predictions], metrics: Mapping[str, Any], available: int
    ) -> list[Html]:
        """The model is not run again, since the best weights would be a second copy of it."""
        rows = [
            ("Validation rows", f"{metrics['count']:,}"),
            ("Tokens that the loss counts", f"{metrics['tokens']:,}"),
            ("Loss for each token", f"{metrics['loss']:.4f}"),
            ("Perplexity", f"{metrics['perplexity']:.4g}"),
            ("Longest row, in tokens", self.max_length or "not limited"),
        ]
        note = html.note("To read what the model writes, run: unitrain generate run=FOLDER")
        return [html.section("Language model", html.table((), rows), note)]

    def sanity_first_loss(
        self, loss: float, predict: Callable[[], Mapping[str, Array]]
    ) -> tuple[str, str | None]:
        chance = math.log(size := predict()["logits"].shape[-1])
        seen = f"{loss:.4g}; guessing among {size:,} tokens gives {chance:.4g}."
        remedy = "Check that the tokenizer is the model's own."
        return seen, remedy if loss > chance + 1 else None
