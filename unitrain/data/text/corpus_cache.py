"""A corpus's tokens, written once into the cache in bounded memory."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unitrain.data.tables.records import (
    TABLE_SUFFIXES,
    Complain,
    Record,
    RecordError,
    stream_records,
)
from unitrain.data.text.chunks import CHUNK_SIZE, Chunk, chunks_of, token_runs
from unitrain.data.text.columns import KNOWN_COLUMNS
from unitrain.data.text.tokenizer import Tokenizer
from unitrain.errors import DataError
from unitrain.utils.cache import cached
from unitrain.utils.text import stream_text

logger = logging.getLogger(__name__)

_FORMAT = 1


@dataclass(frozen=True)
class Corpus:
    """In `folder`, `tokens` has the ids, and `lines` (token, file, line) for each new line."""

    folder: Path
    files: tuple[Path, ...]
    size: int
    sha256: str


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


def _documents(files: Sequence[Path], column: str, complain: Complain) -> Iterator[Chunk]:
    for number, path in enumerate(files):
        if path.suffix.lower() not in TABLE_SUFFIXES:
            yield from chunks_of(number, 0, stream_text(path, CHUNK_SIZE))
            continue
        for record in stream_records(path, complain, {*KNOWN_COLUMNS, column}, [column]):
            try:
                text = _text_of(record, column)
            except RecordError as error:
                complain(error)
                continue
            pieces = (text[start : start + CHUNK_SIZE] for start in range(0, len(text), CHUNK_SIZE))
            yield from chunks_of(number, record.line, pieces)


def _text_of(record: Record, column: str) -> str:
    """It may be empty: that loses no text, and corpora that were saved by lines have many such."""
    if record.fields.get(column) is None:
        keys = list(record.fields)
        remedy = "Set data.text_column, or data.on_error=skip to go on without it."
        raise RecordError(
            record.path, record.line, f"there is no {column}. The keys are {keys}", remedy
        )
    return record.text(record.fields[column], column)


def _write(folder: Path, chunks: Iterator[Chunk], tokenizer: Tokenizer) -> tuple[int, str]:
    each_token = [[index] for index in range(tokenizer.vocab_size)]
    newlines = np.array([text.count("\n") for text in tokenizer.pipeline.decode_batch(each_token)])
    size, line, digest = 0, 1, hashlib.sha256()
    folder.mkdir()
    with (folder / "tokens").open("wb") as tokens, (folder / "lines").open("wb") as lines:
        for chunk, begins, found in token_runs(chunks, tokenizer):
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
