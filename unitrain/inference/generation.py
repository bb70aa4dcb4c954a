"""Continuing prompts with a language model."""

import collections
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from unitrain.backend import Backend
from unitrain.data.text import Prompt, Tokenizer
from unitrain.errors import ConfigError, DataError, ModelError
from unitrain.graph.function import Mode
from unitrain.inference.generation_cache import CachedSteps
from unitrain.inference.generation_config import GenerateConfig
from unitrain.inference.generation_sampling import choose_token
from unitrain.inference.generation_steps import Steps, UncachedSteps
from unitrain.models.imported import info_of
from unitrain.models.text.bert import BertClassifier
from unitrain.models.text.decoder import Decoder
from unitrain.models.text.families import max_positions
from unitrain.nn import Module
from unitrain.nn.modes import keeping_modes
from unitrain.utils.seeding import generator

log = logging.getLogger(__name__)

Finish = Literal["end_token", "max_tokens", "max_positions"]
OnToken = Callable[[int, int], None]
"""Gets the index of a prompt, and each of its new tokens as soon as that is chosen."""


@dataclass(frozen=True)
class Completion:
    """What was generated for one prompt."""

    ids: list[int]
    """The new tokens, with the end token if there is one."""
    text: str
    """Without special tokens. It is empty if there is no tokenizer."""
    finish: Finish
    """Why it ended: an end token, `max_tokens`, or the model's longest sequence."""


class Generator:
    """Generates text with a language model.

    Keeps its compiled programs from call to call. The model may be trained in between.

    Args:
        model: A `Decoder`, an imported language model, or any module that takes `input_ids` of
            shape (batch, length) and gives the logits of each next token.
        tokenizer: Without one, prompts must be token ids.
        end_ids: Unset: those of the tokenizer and of the model's config.json.
    """

    def __init__(
        self,
        model: Module,
        tokenizer: Tokenizer | None,
        backend: Backend | str,
        mode: Mode = "graph",
        *,
        end_ids: Collection[int] | None = None,
    ) -> None:
        config = info_of(model).config or {}
        if isinstance(model, BertClassifier) or info_of(model).num_classes:
            raise ModelError("A classifier cannot generate text.", "Use predict for it.")
        if end_ids is None:
            stated = config.get("eos_token_id")
            end_ids = stated if isinstance(stated, list) else [] if stated is None else [stated]
            end_ids = [*end_ids, *(tokenizer.end_ids if tokenizer else ())]
        self.model, self.tokenizer, self.end_ids = model, tokenizer, frozenset(end_ids)
        self.max_positions: int | None = max_positions(config)
        self._vocab_size: int | None = config.get("vocab_size")
        self._steps: Steps
        if isinstance(model, Decoder):
            self.max_positions = model.config.max_position_embeddings
            self._vocab_size = model.config.vocab_size
            self._steps = CachedSteps(model, backend, mode)
        else:
            log.info(
                "Only the shipped decoder has a key-value cache. This model reads the whole text "
                "again for each token, so it gets slower as the text grows."
            )
            self._steps = UncachedSteps(model, backend, mode, self.max_positions)

    def encode(self, prompt: Prompt | Sequence[int], chat: bool | None = None) -> list[int]:
        """Return the tokens of a text or of a list of messages. Token ids stay as they are."""
        if not isinstance(prompt, str) and not any(isinstance(x, dict) for x in prompt):
            return [int(token) for token in np.asarray(prompt)]
        if self.tokenizer is None:
            raise ConfigError("A prompt is text, and there is no tokenizer.", "Give token ids.")
        has_template = self.tokenizer.has_chat_template
        if isinstance(prompt, str) and not (has_template if chat is None else chat):
            return self.tokenizer.encode(prompt)
        if chat is False:
            raise ConfigError(
                "A prompt is a conversation, and generate.chat is false.", "Leave that out."
            )
        if not has_template:
            raise ConfigError(
                "The model has no chat template, so it takes only text to continue.",
                "Give plain prompts without generate.chat=true, or fine-tune it with data=chat.",
            )
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self.tokenizer.chat_ids([m for m in messages if isinstance(m, dict)])

    def generate(
        self,
        prompts: Sequence[Prompt | Sequence[int]],
        config: GenerateConfig | None = None,
        *,
        seed: int = 0,
        on_token: OnToken | None = None,
    ) -> Iterator[Completion]:
        """Check all prompts, and return their completions in order, each batch as it is needed.

        A prompt's random numbers depend on `seed`, on its tokens, and on how often the same prompt
        came before it, so that repeating one gives several samples.
        """
        if isinstance(prompts, str):
            raise ConfigError("generate got one string.", "Give a list of prompts.")
        config = config or GenerateConfig()
        rows, repeats = [], collections.Counter[tuple[int, ...]]()
        for index, prompt in enumerate(prompts):
            ids = tuple(self.encode(prompt, config.chat))
            self._require_usable(ids, "The prompt" if len(prompts) == 1 else f"Prompt {index + 1}")
            rows.append(_Row(index, ids, generator(seed, "generate", repeats[ids], *ids)))
            repeats[ids] += 1
        return self._completions(rows, config, on_token)

    def _require_usable(self, ids: Sequence[int], name: str) -> None:
        if not ids:
            raise DataError(f"{name} has no tokens.", "Give some text to continue.")
        if self.max_positions and len(ids) >= self.max_positions:
            raise DataError(
                f"{name} has {len(ids)} tokens, and the model takes {self.max_positions} in all.",
                "Shorten it, to leave room for the answer.",
            )
        if min(ids) < 0 or (self._vocab_size and max(ids) >= self._vocab_size):
            raise DataError(
                f"{name} has token ids from {min(ids)} to {max(ids)}, outside the model's "
                f"vocabulary of {self._vocab_size}.",
                "Use the tokenizer that belongs to the model.",
            )

    def _completions(
        self, rows: list["_Row"], config: GenerateConfig, on_token: OnToken | None
    ) -> Iterator[Completion]:
        # One batch size and one length serve all batches, so that they share their programs.
        size = min(config.batch_size, len(rows)) or 1
        length = max((len(row.prompt) for row in rows), default=0) + config.max_tokens
        length = min(length, self.max_positions or length)
        for batch in (rows[first : first + size] for first in range(0, len(rows), size)):
            with keeping_modes(self.model):
                self.model.eval()
                self._run(batch, size, length, config, on_token)
            yield from map(self._completion, batch)

    def _run(
        self,
        rows: list["_Row"],
        size: int,
        length: int,
        config: GenerateConfig,
        on_token: OnToken | None,
    ) -> None:
        fillers = [[0]] * (size - len(rows))
        logits = self._steps.start([*(row.prompt for row in rows), *fillers], length)
        while True:
            tokens, is_active = np.zeros(size, np.int32), np.zeros(size, bool)
            for place, row in enumerate(rows):
                if row.finish is None:
                    token = choose_token(logits[place], config.temperature, config.top_p, row.rng)
                    row.new.append(token)
                    row.finish = self._finish(row, config)
                    tokens[place], is_active[place] = token, row.finish is None
                    if on_token:
                        on_token(row.index, token)
            if not is_active.any():
                return
            logits = self._steps.advance(tokens, is_active)

    def _finish(self, row: "_Row", config: GenerateConfig) -> Finish | None:
        if row.new[-1] in self.end_ids:
            return "end_token"
        if len(row.new) == config.max_tokens:
            return "max_tokens"
        return "max_positions" if len(row.prompt) + len(row.new) == self.max_positions else None

    def _completion(self, row: "_Row") -> Completion:
        assert row.finish is not None
        if self.tokenizer is None:
            return Completion(row.new, "", row.finish)
        new, decode = row.new[:-1] if row.finish == "end_token" else row.new, self.tokenizer.decode
        # On its own, the first token might lose the space before it.
        before, whole = decode(row.prompt), decode([*row.prompt, *new])
        text = whole[len(before) :] if whole.startswith(before) else decode(new)
        return Completion(row.new, text, row.finish)


class _Row:
    def __init__(self, index: int, prompt: Sequence[int], rng: np.random.Generator) -> None:
        self.index, self.prompt, self.rng = index, prompt, rng
        self.new: list[int] = []
        self.finish: Finish | None = None
