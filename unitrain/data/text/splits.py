"""From a config and a tokenizer to the training and validation datasets."""

import collections
import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from unitrain.data.config import DataConfig
from unitrain.data.dataset import Sample
from unitrain.data.selection import balanced_subset, hold_out_every, hold_out_fraction
from unitrain.data.text.answers import encode_conversation, left_out_parts
from unitrain.data.text.buckets import IGNORED
from unitrain.data.text.conversations import Conversation, read_conversations
from unitrain.data.text.corpus import CorpusDataset, open_corpus
from unitrain.data.text.datasets import PackedDataset, SampleDataset, TokenDataset
from unitrain.data.text.labelled import LabelledText, class_name, read_labelled, sorted_classes
from unitrain.data.text.layout import find_splits, listed
from unitrain.data.text.records import column_key
from unitrain.data.text.tokenizer import Tokenizer
from unitrain.errors import ConfigError, DataError, require

logger = logging.getLogger(__name__)

T = TypeVar("T")
_Part = tuple[SampleDataset | CorpusDataset, NDArray[np.int64]]
"""A split, and its lengths before truncation."""

_DEFAULT_LENGTHS = {"text": 128, "chat": 512, "corpus": 512}
_TEXTS_AT_ONCE = 1024
_MOST_LOGGED = 10
_SAME = "the training samples"


@dataclass(frozen=True)
class TextSplits:
    train: TokenDataset
    """Empty if the data has only a validation split."""
    val: TokenDataset
    classes: tuple[str, ...]
    """Empty for chats and corpora."""
    fingerprint: str
    """A digest of the tokens, labels and split, which stays the same when the data is moved."""
    tokenizer: Tokenizer
    """With the chat template in use."""
    max_length: int
    is_pair: bool
    columns: tuple[str, ...]
    """The one or two columns that hold labelled texts, for `read_predict_texts`."""


@dataclass
class SplitFacts:
    """What a run logs about a split, and what `check-data` adds to."""

    source: str
    samples: SampleDataset | CorpusDataset
    """Before packing."""
    full_lengths: NDArray[np.int64]
    """Before truncation."""

    @property
    def is_train(self) -> bool:
        """Whether this is a validation split that holds the training samples."""
        return self.source == _SAME

    @property
    def truncated(self) -> int:
        return int((self.full_lengths > self.samples.lengths).sum())


def load_text_data(
    config: DataConfig,
    tokenizer: Tokenizer,
    *,
    seed: int,
    classes: Sequence[str] | None = None,
    max_positions: int | None = None,
) -> TextSplits:
    """Read, check and tokenise `data=text`, `data=chat` or `data=corpus`.

    Args:
        config: Which data, and how to cut it.
        tokenizer: The model's.
        seed: Splits data that has no validation split.
        classes: A trained model's classes. Labels are numbered to follow them by name.
        max_positions: The most tokens that the model takes.
    """
    counts: collections.Counter[str] = collections.Counter()

    def warn(problem: DataError) -> None:
        counts[problem.remedy] += 1
        if counts[problem.remedy] <= _MOST_LOGGED:
            logger.warning("%s", problem.cause)

    def complain(problem: DataError) -> None:
        if config.on_error == "stop":
            raise problem
        warn(DataError(f"Skipped {problem.cause}", ""))

    reader = SplitReader(config, tokenizer, seed, max_positions, complain, warn)
    splits = reader.read(classes)
    for remedy, count in counts.items():
        remedy = remedy or f"{count} bad record(s) were skipped."
        logger.warning(
            "%s%s", remedy, f" `unitrain check-data` lists all {count}." * (count > _MOST_LOGGED)
        )
    for (name, facts), dataset in zip(
        reader.facts.items(), (splits.train, splits.val), strict=True
    ):
        if config.name == "corpus":
            size = f"{len(dataset)} rows, {facts.full_lengths.sum()} tokens"
        else:
            packed = f" in {len(dataset)} rows" if config.pack else ""
            cut = f"{facts.truncated} truncated to {splits.max_length} tokens"
            size = f"{len(facts.samples)} samples{packed}, {cut}"
        logger.info("%s: %s, from %s.", name, size, facts.source)
    return splits


@dataclass
class SplitReader:
    config: DataConfig
    tokenizer: Tokenizer
    seed: int
    max_positions: int | None
    complain: Callable[[DataError], None]
    """Takes each bad record. If it returns, the record is left out."""
    warn: Callable[[DataError], None]
    """Takes what is doubtful, and stops no run."""
    facts: dict[str, SplitFacts] = field(default_factory=dict)
    """Of train and of val, once they are read."""

    def __post_init__(self) -> None:
        config, most = self.config, self.max_positions
        require(config.is_text, "data.name", config.name, "text, chat or corpus for a text model")
        default = _DEFAULT_LENGTHS[config.name]
        self._length = config.max_length or min(default, most or default)
        if most and self._length > most:
            raise ConfigError(
                f"data.max_length is {self._length}, and the model takes {most} tokens at most.",
                f"Set it to {most} or less.",
            )
        self._classes: tuple[str, ...] = ()
        self._columns: tuple[str, ...] = ()

    def read(self, classes: Sequence[str] | None = None) -> TextSplits:
        config = self.config
        self._train_files, self._val_files = find_splits(config)
        self._sources = [listed(self._train_files), listed(self._val_files)]
        if config.name == "text":
            parts = self._read_texts(classes)
        else:
            parts = self._read_chats() if config.name == "chat" else self._read_corpus()
        datasets: list[TokenDataset] = []
        for name, source, (samples, lengths) in zip(
            ("train", "val"), self._sources, parts, strict=True
        ):
            self.facts[name] = SplitFacts(source, samples, lengths)
            if config.pack and isinstance(samples, SampleDataset):
                datasets.append(PackedDataset(samples, self._length))
            else:
                datasets.append(samples)
        train, val = datasets
        digest = hashlib.sha256(ascii((self._classes, len(train), len(val))).encode())
        digest.update(train.digest() + val.digest())
        return TextSplits(
            train=train,
            val=val,
            classes=self._classes,
            fingerprint=digest.hexdigest()[:32],
            tokenizer=self.tokenizer,
            max_length=self._length,
            is_pair=len(self._columns) == 2,
            columns=self._columns,
        )

    def _read_texts(self, classes: Sequence[str] | None) -> list[_Part]:
        names = None if classes is None else [class_name(str(name)) for name in classes]
        found = [self._labelled(files, names) for files in (self._train_files, self._val_files)]
        if names is None:
            names = list(sorted_classes(text.label for texts in found for text in texts))
            self._check_classes(names, *found)
        self._classes = tuple(names if classes is None else classes)
        numbers = {name: number for number, name in enumerate(names)}
        parts: list[_Part] = []
        for texts in self._divide(*found, lambda text: numbers[text.label]):
            encoded = [
                each
                for start in range(0, len(texts), _TEXTS_AT_ONCE)
                for each in self.tokenizer.encode_samples(
                    [text.texts for text in texts[start : start + _TEXTS_AT_ONCE]], self._length
                )
            ]
            for text, (sample, _) in zip(texts, encoded, strict=True):
                sample["label"] = numbers[text.label]
            parts.append(self._part(encoded, [text.name for text in texts]))
        return parts

    def _labelled(self, files: list[Path], classes: list[str] | None) -> list[LabelledText]:
        texts: list[LabelledText] = []
        for path in files:
            found, columns = read_labelled(path, self.config, self.complain)
            if columns is None:
                continue
            if not self._columns:
                self._columns = columns.texts
                unused = f" Not used: {', '.join(columns.unused)}." if columns.unused else ""
                texts_in = " and ".join(columns.texts)
                logger.info("Text is in %s, and labels in %s.%s", texts_in, columns.label, unused)
            elif len(columns.texts) != len(self._columns):
                raise DataError(
                    f"{path} has its text in {list(columns.texts)}, and an earlier file in "
                    f"{list(self._columns)}.",
                    "Give all files the same columns, or set data.text_column.",
                )
            for text in found:
                if classes is None or text.label in classes:
                    texts.append(text)
                    continue
                some = ", ".join(classes[:8]) + ", ..." * (len(classes) > 8)
                self.complain(
                    DataError(
                        f"{text.name}: the label {text.label!r} is not a class of the model.",
                        f"Use its classes ({some}), or set data.on_error=skip.",
                    )
                )
        return _required(texts, files)

    def _check_classes(
        self, classes: list[str], train: list[LabelledText], val: list[LabelledText]
    ) -> None:
        if len(classes) < 2:
            raise DataError(
                f"{self.config.root} has one class, {classes[0]!r}, and two are needed.",
                "Check the labels and data.label_column.",
            )
        first = {text.label: text.name for text in reversed(train + val)}
        if len(classes) > max(20, len(train + val) / 2):
            cause = f"There are {len(classes)} classes for {len(train + val)} samples."
            self.warn(DataError(cause, "Check that data.label_column holds classes."))
        spellings: dict[str, str] = {}
        trained = {text.label for text in train}
        for name in classes:
            other = spellings.setdefault(re.sub(r"^0+(?=\d)", "", column_key(name)), name)
            if other != name:
                cause = f"{name!r} ({first[name]}) and {other!r} ({first[other]}) are two classes."
                self.warn(DataError(cause, "If they mean the same, spell them alike."))
            elif train and name not in trained:
                cause = f"{first[name]}: the class {name!r} has no training samples."
                self.warn(DataError(cause, "A model cannot learn such a class. Check the labels."))

    def _read_chats(self) -> list[_Part]:
        self.tokenizer = self.tokenizer.with_chat_template(self.config.chat_template)
        found = [self._conversations(files) for files in (self._train_files, self._val_files)]
        train, val = self._divide(*found, lambda _: 0)
        first = self._encode_chats(train)
        return [first, first if val == train else self._encode_chats(val)]

    def _conversations(self, files: list[Path]) -> list[Conversation]:
        conversations = []
        for path in files:
            found, unused = read_conversations(path, self.complain)
            conversations += found
            if unused:
                logger.info("Not used in %s: %s.", path, ", ".join(sorted(unused)[:20]))
        return _required(conversations, files)

    def _encode_chats(self, conversations: list[Conversation]) -> _Part:
        encoded, names = [], []
        for each in conversations:
            try:
                sample = encode_conversation(each, self.tokenizer)
                left_out = sorted(set(left_out_parts(each, self.tokenizer)))
            except DataError as error:
                cause = f"{each.name}: {error.cause[0].lower()}{error.cause[1:]}"
                self.complain(DataError(cause, error.remedy))
                continue
            if left_out:
                cause = f"{each.name}: the chat template leaves out {' and '.join(left_out)}."
                self.warn(DataError(cause, "To train on that too, set another data.chat_template."))
            cut = {key: tokens[: self._length] for key, tokens in sample.items()}
            if problem := self._lacks_answer(each, sample["labels"]):
                self.warn(problem)
            else:
                encoded.append((cut, len(sample["labels"])))
                names.append(each.name)
        if conversations and not encoded:
            raise DataError(
                f"None of {len(conversations)} conversations, from {conversations[0].name} on, "
                f"has an answer within {self._length} tokens.",
                "Raise data.max_length, or run `unitrain check-data` to list every problem.",
            )
        return self._part(encoded, names)

    def _lacks_answer(self, chat: Conversation, labels: NDArray[np.int32]) -> DataError | None:
        counted = np.flatnonzero(labels != IGNORED)
        if not len(counted) or any(
            message["role"] == "assistant"
            and not (message["content"].strip() or message.get("tool_calls"))
            for message in chat.messages
        ):
            cause = f"{chat.name} is left out: an answer is empty, or none has any weight."
            return DataError(cause, "Write the missing answers, or remove those samples.")
        if counted[0] >= self._length:
            return DataError(
                f"{chat.name} is left out: it has no answer left, since that starts at token "
                f"{counted[0] + 1} and data.max_length is {self._length}.",
                "Raise data.max_length to keep samples with long prompts.",
            )
        return None

    def _read_corpus(self) -> list[_Part]:
        column = column_key((self.config.text_column or ["text"])[0])
        found = []
        for files in filter(None, (self._train_files, self._val_files)):
            corpus = open_corpus(files, self.tokenizer, column, self.complain)
            # A last row of one token would have no target.
            rows = np.arange((corpus.size + self._length - 2) // self._length, dtype=np.int64)
            if not len(rows):
                raise DataError(f"{listed(files)} has less than two tokens.", "Check data.root.")
            found.append((corpus, rows))
        train, val = found[0][1], found[-1][1]
        if self._val_files:
            self._warn_of_val_every()
            train = train if self._train_files else train[:0]
        else:
            kept, held = self._hold_out(np.zeros_like(train))
            train, val = train[kept], train[held]
        datasets = [
            CorpusDataset(corpus, rows[: self.config.limit], self._length)
            for corpus, rows in ((found[0][0], train), (found[-1][0], val))
        ]
        return [(dataset, dataset.lengths) for dataset in datasets]

    def _divide(self, train: list[T], val: list[T], label_of: Callable[[T], int]) -> list[list[T]]:
        def labels(items: list[T]) -> NDArray[np.int64]:
            return np.array(list(map(label_of, items)), np.int64)

        splits = [train, val]
        if val:
            self._warn_of_val_every()
        else:
            splits = [[train[i] for i in np.flatnonzero(x)] for x in self._hold_out(labels(train))]
        if limit := self.config.limit:
            splits = [[each[i] for i in balanced_subset(labels(each), limit)] for each in splits]
        return splits

    def _hold_out(self, labels: NDArray[np.int64]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Mark the samples for training and for validation, of data that has one split."""
        config, source = self.config, self._sources[0]
        if not config.val_every and not config.val_fraction:
            logger.warning("data.val_fraction is 0, so validation is on the training samples.")
            self._sources[1] = _SAME
            return np.ones(len(labels), bool), np.ones(len(labels), bool)
        if config.val_every:
            held = hold_out_every(labels, config.val_every)
        else:
            held = hold_out_fraction(labels, config.val_fraction, self.seed)
            # A corpus gives its end: the neighbours of random rows would be trained on.
            held = np.sort(held) if config.name == "corpus" else held
        if not held.any():
            raise DataError(
                f"{source} is too small to hold anything out for validation.",
                "Add data, give it a validation file, or set data.val_fraction=0.",
            )
        self._sources[1] = source if held.all() else f"a held-out part of {source}"
        return ~held, held

    def _warn_of_val_every(self) -> None:
        if self.config.val_every:
            logger.warning("data.val_every has no effect: the data has a validation split.")

    def _part(self, encoded: list[tuple[Sample, int]], names: list[str]) -> _Part:
        dataset = SampleDataset([sample for sample, _ in encoded], names, self._length)
        return dataset, np.array([length for _, length in encoded], np.int64)


def _required(samples: list[T], files: list[Path]) -> list[T]:
    if files and not samples:
        raise DataError(f"{listed(files)} has no usable samples.", "Check the file and data.root.")
    return samples
