"""A corpus: tokenised once into the cache, in bounded memory, and then memory-mapped."""

import bisect
import functools
import hashlib
import itertools
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unitrain.data.dataset import Sample
from unitrain.data.text.datasets import TokenDataset
from unitrain.data.text.labelled import KNOWN_COLUMNS
from unitrain.data.text.records import (
    JSON_LINES_SUFFIXES,
    TABLE_SUFFIXES,
    Complain,
    Record,
    RecordError,
    as_record,
    not_json,
    read_records,
)
from unitrain.data.text.tokenizer import Tokenizer
from unitrain.errors import DataError
from unitrain.utils.cache import cached
from unitrain.utils.text import stream_text

logger = logging.getLogger(__name__)

_FORMAT = 1
_CHUNK, _CONTEXT = 2**16, 2**11
"""In characters. A token does not depend on text that is more than half the context away."""
_BATCH = 2**19


@dataclass(frozen=True)
class Corpus:
    """In `folder`, `tokens` has the ids, and `lines` (token, file, line) for each new line."""

    folder: Path
    files: tuple[Path, ...]
    size: int
    sha256: str


class CorpusDataset(TokenDataset):
    """Some of a corpus's rows. Only the last row of the corpus may be shorter than `length`."""

    def __init__(self, corpus: Corpus, rows: NDArray[np.int64], length: int) -> None:
        self._corpus = corpus
        self._rows = rows
        self._length = length
        self._buckets = np.full(len(rows), length, np.int64)
        self.lengths = np.minimum(length, corpus.size - rows * length)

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


def open_corpus(
    files: Sequence[Path], tokenizer: Tokenizer, column: str, complain: Complain
) -> Corpus:
    """Files, and the records of a table, are joined with the end token between them."""
    try:
        states = [(str(x.resolve()), x.stat().st_size, x.stat().st_mtime_ns) for x in files]
    except OSError as error:
        cause = f"{error.filename} cannot be read: {error.strerror}."
        raise DataError(cause, "Check the path.") from None
    identity = ascii((_FORMAT, states, tokenizer.digest, column))
    problems: list[DataError] | None = None

    def create(folder: Path) -> None:
        nonlocal problems
        logger.info("Tokenising %.1f MB into the cache.", sum(x[1] for x in states) / 1e6)
        found = problems = []

        def note(problem: DataError) -> None:
            complain(problem)
            found.append(problem)

        size, digest = _write(folder, _documents(files, column, note), tokenizer)
        skipped = [(problem.cause, problem.remedy) for problem in found]
        index = {"size": size, "sha256": digest, "skipped": skipped}
        (folder / "index.json").write_text(json.dumps(index))

    folder = cached(f"corpora/{hashlib.sha256(identity.encode()).hexdigest()[:24]}", create)
    try:
        index = json.loads((folder / "index.json").read_text())
        if (folder / "tokens").stat().st_size != 4 * index["size"]:
            raise ValueError("its size is wrong")
    except (OSError, ValueError) as error:
        raise DataError(f"{folder} is damaged: {error}.", "Delete it, and run again.") from None
    for cause, remedy in index["skipped"] if problems is None else ():
        complain(DataError(cause, remedy))
    return Corpus(folder, tuple(files), index["size"], index["sha256"])


@dataclass(frozen=True)
class _Chunk:
    file: int
    line: int
    """Of a record. 0 in a plain file, whose lines are counted."""
    text: str
    context: str | None
    """The text just before it. None where a document begins."""


def _documents(files: Sequence[Path], column: str, complain: Complain) -> Iterator[_Chunk]:
    for number, path in enumerate(files):
        if path.suffix.lower() not in TABLE_SUFFIXES:
            yield from _chunks(number, 0, stream_text(path, _CHUNK))
            continue
        for record in _records(path, column, complain):
            try:
                if column not in record.fields:
                    remedy = "Set data.text_column, or data.on_error=skip to go on without it."
                    reason = f"there is no {column}. The keys are {', '.join(record.fields)}"
                    raise RecordError(path, record.line, reason, remedy)
                # An empty record loses no text, and exports of line-based corpora are full of them.
                text = record.text(record.fields[column], column)
            except RecordError as error:
                complain(error)
                continue
            pieces = (text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK))
            yield from _chunks(number, record.line, pieces)


def _records(path: Path, column: str, complain: Complain) -> Iterator[Record]:
    if path.suffix.lower() not in JSON_LINES_SUFFIXES:
        yield from read_records(path, complain, {*KNOWN_COLUMNS, column}, [column])
        return
    for line, text in enumerate(stream_text(path), 1):
        if text.strip():
            try:
                value = json.loads(text)
            except (ValueError, RecursionError) as error:
                complain(RecordError(path, line, not_json(error)))
                continue
            if record := as_record(path, line, value, complain):
                yield record


def _chunks(file: int, line: int, pieces: Iterable[str]) -> Iterator[_Chunk]:
    context = None
    for piece in pieces:
        yield _Chunk(file, line, piece, context)
        context = ((context or "") + piece)[-_CONTEXT:]


def _write(folder: Path, chunks: Iterator[_Chunk], tokenizer: Tokenizer) -> tuple[int, str]:
    each_token = [[index] for index in range(tokenizer.vocab_size)]
    newlines = np.array([text.count("\n") for text in tokenizer.pipeline.decode_batch(each_token)])
    size, line, digest = 0, 1, hashlib.sha256()
    folder.mkdir()
    with (folder / "tokens").open("wb") as tokens, (folder / "lines").open("wb") as lines:
        for chunk, begins, found in _token_runs(chunks, tokenizer):
            separator = list(tokenizer.end_ids[:1]) if begins and size else []
            ids = np.array(separator + found, np.int32)
            if begins:
                line = chunk.line or 1
                lines.write(np.array([size, chunk.file, line], np.int64).data)
            if not chunk.line and len(breaks := np.flatnonzero(newlines[ids])):
                numbers = line + newlines[ids[breaks]].cumsum()
                marks = [size + breaks + 1, np.full_like(breaks, chunk.file), numbers]
                lines.write(np.stack(marks, axis=1).astype(np.int64).data)
                line = int(numbers[-1])
            tokens.write(ids.data)
            digest.update(ids.data)
            size += len(ids)
    return size, digest.hexdigest()


def _token_runs(
    chunks: Iterator[_Chunk], tokenizer: Tokenizer
) -> Iterator[tuple[_Chunk, bool, list[int]]]:
    """Yield the ids that each whole document would get, in runs, and whether a run is its first.

    No place to cut a text is safe for every tokenizer. So each chunk is tokenised together with
    the end of the one before, and the two are joined in the middle of that, if they agree there.
    """
    last, begins, text, ids, done = None, False, "", list[int](), 0
    for chunk, context_ids, window_ids in _encoded(chunks, tokenizer):
        shared = len(context_ids) // 2
        if chunk.context is None or last is None:
            if last:
                yield last, begins, ids[done:]
            last, begins, text, ids, done = chunk, True, chunk.text, window_ids, 0
        elif ids[max(done, len(ids) - shared) :] == context_ids[len(context_ids) - shared :]:
            yield last, begins, ids[done : len(ids) - shared]
            begins, text, ids = False, chunk.context + chunk.text, window_ids
            done = len(context_ids) - shared
        else:
            text += chunk.text
            ids = tokenizer.encode(text, special_tokens=False)
    if last:
        yield last, begins, ids[done:]


def _encoded(
    chunks: Iterator[_Chunk], tokenizer: Tokenizer
) -> Iterator[tuple[_Chunk, list[int], list[int]]]:
    """Tokenise many chunks at a time, which uses all cores."""
    while batch := list(_take(chunks)):
        texts = [(x.context or "") + extra for x in batch for extra in ("", x.text)]
        found = tokenizer.pipeline.encode_batch_fast(texts, add_special_tokens=False)
        for chunk, context, window in zip(batch, found[::2], found[1::2], strict=True):
            yield chunk, context.ids, window.ids


def _take(chunks: Iterator[_Chunk]) -> Iterator[_Chunk]:
    size = 0
    for chunk in itertools.islice(chunks, 4096):
        yield chunk
        if (size := size + len(chunk.text)) >= _BATCH:
            return
