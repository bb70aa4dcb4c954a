"""The files that `predict` and `generate` take as input."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unitrain.data.tables.columns import keys_of
from unitrain.data.tables.records import (
    TABLE_SUFFIXES,
    Record,
    RecordError,
    column_key,
    read_records,
    require_text_file,
)
from unitrain.data.text.columns import KNOWN_COLUMNS, find_text_columns, texts_of
from unitrain.data.text.conversations import CHAT_KEYS, conversation_of
from unitrain.errors import DataError
from unitrain.utils.text import read_text

logger = logging.getLogger(__name__)

Prompt = str | list[dict[str, Any]]
"""A raw prompt, or the messages of a conversation."""


@dataclass(frozen=True)
class PredictText:
    """One input of a text classifier, with its line in the file, or the reason why it is bad."""

    line: int
    texts: tuple[str, ...] = ()
    """One text or a pair. Empty if there is an error."""
    error: str | None = None


def read_predict_texts(path: str | Path, columns: Sequence[str]) -> list[PredictText]:
    """Read a table, with or without labels, or plain text with a text on each line.

    Args:
        path: The file. In plain text, a tab separates the two texts of a pair.
        columns: Those that the model was trained on. A table that lacks them may have usual ones.
    """
    path, columns = Path(path), tuple(map(column_key, columns)) or ("text",)
    results: list[PredictText] = []

    def failed(error: DataError) -> None:
        assert isinstance(error, RecordError)
        results.append(PredictText(error.line, error=error.reason))

    if (lines := _plain_lines(path, {*columns, *KNOWN_COLUMNS})) is not None:
        for line, text in lines:
            texts = tuple(text.split("\t")) if len(columns) == 2 else (text,)
            if len(texts) == len(columns):
                results.append(PredictText(line, texts))
            else:
                failed(RecordError(path, line, "a pair needs two texts with one tab between them"))
    elif records := read_records(path, failed, {*columns, *KNOWN_COLUMNS}, columns):
        columns = _text_columns(path, keys_of(records), columns)
        for record in records:
            try:
                results.append(PredictText(record.line, texts_of(record, columns)))
            except RecordError as error:
                failed(error)
    if not results:
        raise DataError(f"{path} has no texts.", "Check the file.")
    return sorted(results, key=lambda result: result.line)


def read_prompts(path: str | Path) -> list[Prompt]:
    """Read plain lines, or records with `prompt`, `messages`, ShareGPT or Alpaca.

    A final answer of the assistant is dropped, so that a validation file serves as it is.
    """
    path = Path(path)
    prompts: list[Prompt]
    if (lines := _plain_lines(path, CHAT_KEYS)) is not None:
        prompts = [text for _, text in lines]
    else:
        try:
            prompts = list(map(_prompt, read_records(path, _raise, {*CHAT_KEYS, "text"})))
        except RecordError as error:
            raise DataError(error.cause, "Correct the file.") from None
    if not prompts:
        raise DataError(f"{path} has no prompts.", "Check the file.")
    return prompts


def _raise(error: DataError) -> None:
    raise error


def _plain_lines(path: Path, names: set[str]) -> list[tuple[int, str]] | None:
    """None for a table. Excel saves one as .txt, with tabs."""
    require_text_file(path)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return None
    text = read_text(path)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    header = lines[0][1].split("\t") if lines else []
    has_header = len(header) > 1 and any(column_key(cell) in names for cell in header)
    is_numbered = any(map(str.isdecimal, names)) and all("\t" in line for _, line in lines)
    return None if has_header or is_numbered or re.match(r'\s*(\[\s*)?\{\s*"', text) else lines


def _text_columns(path: Path, keys: list[str], trained: tuple[str, ...]) -> tuple[str, ...]:
    if set(trained) <= set(keys):
        return trained
    try:
        if len(found := find_text_columns(path, keys)) == len(trained):
            return found
    except DataError:
        pass
    raise DataError(
        f"{path} has no column {' and '.join(trained)}. "
        f"Its columns are {', '.join(repr(key[:30]) for key in keys[:20])}.",
        "Add data=text data.text_column=NAME, or give a .txt file with a text on each line.",
    )


def _prompt(record: Record) -> Prompt:
    fields = record.fields
    if "text" in fields and not CHAT_KEYS & fields.keys():
        return texts_of(record, ["text"])[0]
    conversation = conversation_of(record)
    messages = conversation.messages
    if conversation.tools:
        logger.warning("%s: the tools are not passed to the chat template.", record.name)
    if messages[-1]["role"] == "assistant":
        messages.pop()
    if not messages:
        raise record.error("there is nothing to answer")
    is_raw = len(messages) == 1 and messages[0]["content"] == fields.get("prompt")
    return str(fields["prompt"]) if is_raw else messages
