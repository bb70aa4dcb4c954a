"""A model's tokenizer, with its chat template and its end tokens."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unitrain.data.dataset import Sample
from unitrain.data.text.auto_tokenizer import TokenizerSettings, build_pipeline
from unitrain.data.text.chat_template import CHOOSE_ONE, Message, chosen_source, render
from unitrain.data.text.tokenizer_files import (
    CONFIG,
    GENERATION_CONFIG,
    TEMPLATE,
    TOKENIZER_FILES,
    damaged,
    json_of,
    read_tokenizer_files,
    to_json,
)
from unitrain.errors import ConfigError, require

MARKER = "ANSWER7f3c9e"
"""Stands in for a message, to show where a template puts it."""


class Tokenizer:
    """Gives the ids that transformers' `AutoTokenizer` gives for the same files.

    Args:
        files: Each file's text by its name. Written to a folder, they load in transformers.
    """

    def __init__(self, files: Mapping[str, str]) -> None:
        # They may come from a stored file, and an export writes them out under these names.
        for name, text in files.items():
            if name not in TOKENIZER_FILES or not isinstance(text, str):
                raise damaged(repr(name), "it is not one of a tokenizer's text files")
        self.files = dict(files)
        self._settings = TokenizerSettings(files)

    @classmethod
    def from_folder(cls, path: str | Path) -> Tokenizer:
        """Read a model's folder. `has_tokenizer` tells whether there is anything to read."""
        return cls(read_tokenizer_files(Path(path)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.files,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tokenizer) and self.files == other.files

    def __hash__(self) -> int:
        return hash(self.digest)

    @functools.cached_property
    def digest(self) -> str:
        """The SHA-256 of its files."""
        return hashlib.sha256(ascii(sorted(self.files.items())).encode()).hexdigest()

    @functools.cached_property
    def pipeline(self) -> Any:
        """The `tokenizers.Tokenizer`. It neither pads nor truncates."""
        return build_pipeline(self.files, self._settings)

    @functools.cached_property
    def vocab_size(self) -> int:
        """One more than the greatest id. A model may have more embeddings than this."""
        return int(max(self.pipeline.get_vocab().values())) + 1

    @functools.cached_property
    def eos_id(self) -> int | None:
        """The id of the end-of-sequence token, if there is one."""
        return self._named_id("eos_token")

    @functools.cached_property
    def pad_id(self) -> int:
        """The id of the padding token. Without one, the first of `end_ids`, or 0."""
        own = self._named_id("pad_token")
        return next(iter(self.end_ids), 0) if own is None else own

    @functools.cached_property
    def end_ids(self) -> tuple[int, ...]:
        """The tokens at which generation stops."""
        stated = json_of(self.files, GENERATION_CONFIG).get("eos_token_id")
        found = [self.eos_id, *(stated if isinstance(stated, list) else [stated])]
        return tuple(dict.fromkeys(each for each in found if isinstance(each, int)))

    def encode(self, text: str, pair: str | None = None, special_tokens: bool = True) -> list[int]:
        """Return the ids, with those that the model wants around a text if `special_tokens`."""
        return list(self.pipeline.encode(text, pair, add_special_tokens=special_tokens).ids)

    def encode_samples(
        self, texts: Sequence[Sequence[str]], max_length: int
    ) -> list[tuple[Sample, int]]:
        """Return a classifier's inputs for each text or pair, with its length before truncation.

        The special tokens stay, and of a pair, the longer text is cut first.
        """
        inputs = [each[0] if len(each) == 1 else tuple(each) for each in texts]
        # GPT-2 would add the embedding of token 1 to the second text.
        has_types = self._settings.family not in ("gpt2", "llama", "qwen2")
        samples = []
        for encoding in self.pipeline.encode_batch_fast(inputs):
            kept = _kept(encoding, max_length) if len(encoding) > max_length else slice(None)
            sample = {
                "input_ids": np.array(encoding.ids, np.int32)[kept],
                "token_type_ids": np.array(encoding.type_ids, np.int32)[kept] * np.int32(has_types),
            }
            samples.append((sample, len(encoding)))
        return samples

    def decode(self, ids: Iterable[int], special_tokens: bool = False) -> str:
        """Return the text, without tokens such as the end token unless `special_tokens`."""
        return str(self.pipeline.decode(list(map(int, ids)), not special_tokens))

    def stream_decoder(self, prompt_ids: Iterable[int] = ()) -> StreamDecoder:
        """Return a decoder for the tokens that are generated after this prompt."""
        return StreamDecoder(self.pipeline, prompt_ids)

    @functools.cached_property
    def chat_template(self) -> str | None:
        """The Jinja source of the chat template, if there is one."""
        found = self.files.get(TEMPLATE) or self._settings.get("chat_template", None)
        if isinstance(found, list):
            found = {each.get("name"): each.get("template") for each in found}
        found = found.get("default") if isinstance(found, dict) else found
        return str(found) if found else None

    @property
    def has_chat_template(self) -> bool:
        """Whether `chat_text` can be called."""
        return self.chat_template is not None

    def chat_text(
        self, messages: Sequence[Message], add_generation_prompt: bool = True, tools: Any = None
    ) -> str:
        """Apply the chat template to dicts of `role` and `content`.

        With `add_generation_prompt`, the text ends where the assistant's answer starts.
        """
        if self.chat_template is None:
            raise ConfigError("The model has no chat template.", CHOOSE_ONE)
        return render(
            self.chat_template,
            messages,
            add_generation_prompt=add_generation_prompt,
            tools=tools,
            **self._settings.named_tokens,
        )

    def chat_ids(
        self, messages: Sequence[Message], add_generation_prompt: bool = True
    ) -> list[int]:
        """Return the token ids of `chat_text`."""
        return self.encode(self.chat_text(messages, add_generation_prompt), special_tokens=False)

    def with_chat_template(self, choice: str | Path | None) -> Tokenizer:
        """Return a tokenizer with that template, whose `end_ids` hold its end-of-turn token.

        Args:
            choice: chatml, plain or a Jinja file. None keeps the model's own template.
        """
        chosen = self
        if choice is not None:
            config = json_of(self.files, CONFIG)
            config.pop("chat_template", None)
            chosen = self._with({TEMPLATE: chosen_source(str(choice)), CONFIG: to_json(config)})
        if (end := chosen._end_of_turn()) in chosen.end_ids:
            return chosen
        generation = {
            **json_of(self.files, GENERATION_CONFIG),
            "eos_token_id": [*self.end_ids, end],
        }
        return chosen._with({GENERATION_CONFIG: to_json(generation)})

    def _with(self, files: Mapping[str, str]) -> Tokenizer:
        changed = Tokenizer({**self.files, **files})
        changed.pipeline = self.pipeline
        return changed

    def _end_of_turn(self) -> int:
        chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": MARKER}]
        pieces = self.chat_text(chat, add_generation_prompt=False).split(MARKER)
        if len(pieces) != 2:
            cause = f"The chat template writes an answer {len(pieces) - 1} times, and not once."
            raise ConfigError(cause, CHOOSE_ONE)
        ending, added = pieces[1].lstrip(), self.pipeline.get_added_tokens_decoder()
        found = [
            (len(token.content), index)
            for index, token in added.items()
            if token.content.strip() and ending.startswith(token.content)
        ]
        if not found:
            raise ConfigError(
                f"The chat template ends an answer with {pieces[1][:40]!r}, which is not a "
                "special token of this model, so generation would not stop.",
                CHOOSE_ONE,
            )
        return int(max(found)[1])

    def _named_id(self, name: str) -> int | None:
        text = self._settings.named_tokens.get(name)
        return None if text is None else self.pipeline.token_to_id(text)


class StreamDecoder:
    """Text from tokens that arrive one by one. The prompt decides the first token's spacing."""

    def __init__(self, pipeline: Any, prompt_ids: Iterable[int]) -> None:
        from tokenizers.decoders import DecodeStream

        self._pipeline = pipeline
        self._stream = DecodeStream(list(map(int, prompt_ids)), skip_special_tokens=True)

    def step(self, token: int) -> str:
        """Return the new text, which is empty while a character is incomplete."""
        return self._stream.step(self._pipeline, int(token)) or ""


def _kept(encoding: Any, max_length: int) -> Any:
    """Truncate as `longest_first` does. That also builds every overflow, at a quadratic cost."""
    owners = np.array([-1 if each is None else each for each in encoding.sequence_ids])
    special = int((owners < 0).sum())
    room = max_length - special
    require(room > 0, "data.max_length", max_length, f"more than the {special} special tokens")
    short, long = sorted((np.flatnonzero(owners == each) for each in (0, 1)), key=len)
    share = min(len(short), room // 2)
    return np.sort(
        np.concatenate([np.flatnonzero(owners < 0), short[:share], long[: room - share]])
    )
