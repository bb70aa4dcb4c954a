"""Tokenising a text of any size piece by piece, with the ids that it would get as a whole."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from unitrain.data.text.tokenizer import Tokenizer

CHUNK_SIZE = 2**16
"""In characters, as are the next two."""
_CONTEXT = 2**11
"""A token is taken not to depend on text that is more than half of this away."""
_BATCH = 2**19


@dataclass(frozen=True)
class Chunk:
    file: int
    line: int
    """Of a record. 0 in a plain file, whose lines are counted."""
    text: str
    context: str | None
    """The text just before it. None where a document begins."""


def chunks_of(file: int, line: int, pieces: Iterable[str]) -> Iterator[Chunk]:
    context = None
    for piece in pieces:
        yield Chunk(file, line, piece, context)
        context = ((context or "") + piece)[-_CONTEXT:]


def token_runs(
    chunks: Iterator[Chunk], tokenizer: Tokenizer
) -> Iterator[tuple[Chunk, bool, list[int]]]:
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
    chunks: Iterator[Chunk], tokenizer: Tokenizer
) -> Iterator[tuple[Chunk, list[int], list[int]]]:
    """Tokenise many chunks at a time, which uses all cores."""
    while batch := list(_take(chunks)):
        texts = [(x.context or "") + extra for x in batch for extra in ("", x.text)]
        found = tokenizer.pipeline.encode_batch_fast(texts, add_special_tokens=False)
        for chunk, context, window in zip(batch, found[::2], found[1::2], strict=True):
            yield chunk, context.ids, window.ids


def _take(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    size = 0
    for chunk in itertools.islice(chunks, 4096):
        yield chunk
        if (size := size + len(chunk.text)) >= _BATCH:
            return
