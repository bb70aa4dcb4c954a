"""From a config and a tokenizer to the training and validation datasets."""

import collections
import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from unitrain.data.config import DataConfig
from unitrain.data.inventory import Inventory
from unitrain.data.text.chats import load_chats
from unitrain.data.text.corpus import load_corpus
from unitrain.data.text.datasets import PackedDataset, TokenDataset
from unitrain.data.text.labelled import load_labelled
from unitrain.data.text.reading import Reading
from unitrain.data.text.tokenizer import Tokenizer
from unitrain.errors import DataError

logger = logging.getLogger(__name__)

_MOST_LOGGED = 10


@dataclass(frozen=True)
class TextSplits:
    """What `load_text_data` returns: both datasets of token ids, and how they were made."""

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
    inventory: Inventory = field(default_factory=Inventory)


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
        warn(DataError(f"Skipped {problem.cause}", "Bad records are left out."))

    reading = Reading(config, seed, max_positions, complain, warn)
    splits = read_splits(reading, tokenizer, classes)
    for remedy, count in counts.items():
        more = f" There are {count} in all, which `unitrain check-data` lists."
        logger.warning("%s%s", remedy, more if count > _MOST_LOGGED else "")
    for name, dataset in (("train", splits.train), ("val", splits.val)):
        is_cut = (dataset.full_lengths > reading.max_length).any()
        if dataset and (is_cut or config.pack or config.name == "corpus"):
            logger.info("%s: %s.", name, _size(dataset, reading))
    if not reading.train_files:
        logger.info("No file is named for training. To divide a file, set data.root to that file.")
    return splits


def read_splits(
    reading: Reading, tokenizer: Tokenizer, classes: Sequence[str] | None = None
) -> TextSplits:
    config = reading.config
    datasets: Sequence[TokenDataset]
    names: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    if config.name == "text":
        datasets, names, columns = load_labelled(reading, tokenizer, classes)
    elif config.name == "chat":
        tokenizer = tokenizer.with_chat_template(config.chat_template)
        datasets = chats = load_chats(reading, tokenizer)
        if config.pack:
            datasets = [PackedDataset(each, reading.max_length) for each in chats]
    else:
        datasets = load_corpus(reading, tokenizer)
    train, val = datasets
    train.classes = val.classes = names
    digest = hashlib.sha256(ascii((names, len(train), len(val))).encode())
    digest.update(train.digest() + val.digest())
    return TextSplits(
        train=train,
        val=val,
        classes=names,
        fingerprint=digest.hexdigest()[:32],
        tokenizer=tokenizer,
        max_length=reading.max_length,
        is_pair=len(columns) == 2,
        columns=columns,
        inventory=Inventory(reading.sources),
    )


def _size(dataset: TokenDataset, reading: Reading) -> str:
    lengths, most = dataset.full_lengths, reading.max_length
    if reading.config.name == "corpus":
        return f"{len(dataset)} rows, {lengths.sum()} tokens"
    packed = f" in {len(dataset)} rows" if reading.config.pack else ""
    return f"{len(lengths)} samples{packed}, {(lengths > most).sum()} truncated to {most} tokens"
