"""`data=corpus`: rows of a memory-mapped file of tokens."""

import bisect
import functools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unitrain.data.dataset import Sample
from unitrain.data.tables.records import column_key
from unitrain.data.text.corpus_cache import Corpus, open_corpus
from unitrain.data.text.datasets import TokenDataset
from unitrain.data.text.layout import listed
from unitrain.data.text.reading import Reading
from unitrain.data.text.tokenizer import Tokenizer
from unitrain.errors import DataError


class CorpusDataset(TokenDataset):
    """Some of a corpus's rows. Only the last row of the corpus may be shorter than `length`."""

    def __init__(self, corpus: Corpus, rows: NDArray[np.int64], length: int) -> None:
        self._corpus = corpus
        self._rows = rows
        self._length = length
        self._buckets = np.full(len(rows), length, np.int64)
        self.full_lengths = np.minimum(length, corpus.size - rows * length)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker maps the file for itself."""
        return type(self), (self._corpus, self._rows, self._length)

    def name_of(self, index: int) -> str:
        marks = np.memmap(self._corpus.folder / "lines", np.int64, "r").reshape(-1, 3)
        start = self._rows[index] * self._length
        _, file, line = marks[bisect.bisect_right(marks, start, key=lambda mark: mark[0]) - 1]
        return f"{self._corpus.files[file]}, line {line}"

    def digest(self) -> bytes:
        return f"{self._corpus.sha256} {self._length}".encode() + self._rows.tobytes()

    @functools.cached_property
    def _tokens(self) -> NDArray[np.int32]:
        return np.memmap(self._corpus.folder / "tokens", np.int32, "r")

    def _sample(self, index: int) -> Sample:
        start = self._rows[index] * self._length
        ids = np.array(self._tokens[start : start + self._length])
        return {"input_ids": ids, "labels": ids.copy()}


def load_corpus(reading: Reading, tokenizer: Tokenizer) -> list[CorpusDataset]:
    config, length = reading.config, reading.max_length
    column = column_key(config.text_column[0]) if config.text_column else "text"

    def opened(files: list[Path]) -> tuple[Corpus, NDArray[np.int64]]:
        corpus = open_corpus(files, tokenizer, column, reading.complain)
        if corpus.size < 2:
            raise DataError(f"{listed(files)} has less than two tokens.", "Check data.root.")
        # A last row of one token would have no target.
        return corpus, np.arange((corpus.size + length - 2) // length, dtype=np.int64)

    corpus, rows = opened(reading.train_files or reading.val_files)
    if not reading.val_files:
        splits = [(corpus, rows[marks]) for marks in reading.hold_out(np.zeros_like(rows))]
    elif not reading.train_files:
        splits = [(corpus, rows[:0]), (corpus, rows)]
    else:
        splits = [(corpus, rows), opened(reading.val_files)]
    return [CorpusDataset(corpus, rows[: config.limit], length) for corpus, rows in splits]
