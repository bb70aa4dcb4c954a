"""Conversations, from records in the forms `messages`, ShareGPT and Alpaca."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unitrain.data.tables.records import Complain, Record, RecordError, column_key, read_records

logger = logging.getLogger(__name__)

_TURNS = ("messages", "conversations", "conversation")
_QUESTIONS = ("instruction", "prompt", "question", "query")
_ANSWERS = ("output", "response", "completion", "answer")
_CONTEXTS = ("input", "context")
CHAT_KEYS = {
    *_TURNS,
    *_QUESTIONS,
    *_ANSWERS,
    *_CONTEXTS,
    "system",
    "system_prompt",
    "history",
    "tools",
}
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model"), "assistant"),
    "system": "system",
    "developer": "developer",
    "tool": "tool",
    "observation": "tool",
}


@dataclass(frozen=True, slots=True)
class Conversation:
    name: str
    messages: list[dict[str, Any]]
    tools: Any = None


def read_conversations(path: Path, complain: Complain) -> list[Conversation]:
    conversations, unused = [], set()
    for record in read_records(path, complain, CHAT_KEYS):
        unused |= record.fields.keys() - CHAT_KEYS - {""}
        try:
            conversation = conversation_of(record)
            if not any(message["role"] == "assistant" for message in conversation.messages):
                keys = ", ".join(record.fields)
                raise record.error(f"there is no answer by the assistant. The keys are {keys}")
            conversations.append(conversation)
        except RecordError as error:
            complain(error)
    if unused:
        logger.info("Not used in %s: %s.", path, ", ".join(sorted(unused)[:20]))
    return conversations


def conversation_of(record: Record) -> Conversation:
    """The conversation may end in a question."""
    if key := _one_key(record, _TURNS):
        turns = _list(record, key)
        messages = [_message(record, turn, number) for number, turn in enumerate(turns, 1)]
    else:
        messages = _alpaca(record)
    if not messages:
        raise record.error("the conversation is empty")
    key = _one_key(record, ("system", "system_prompt"))
    if key and (system := record.text(record.fields[key], key)).strip():
        first = {"role": "system", "content": system}
        if messages[0]["role"] != "system":
            messages.insert(0, first)
        elif messages[0] != first:
            raise record.error(f"{key} and the first message are two different system messages")
    return Conversation(record.name, messages, _list(record, "tools") or None)


def _alpaca(record: Record) -> list[dict[str, Any]]:
    question, context, answer = (_one_key(record, x) for x in (_QUESTIONS, _CONTEXTS, _ANSWERS))
    if not question and not context:
        raise record.error(
            "there is neither messages, conversations nor instruction. "
            f"The keys are {', '.join(key[:30] for key in record.fields)}"
        )
    turns = []
    for pair in _list(record, "history"):
        if not isinstance(pair, list) or len(pair) != 2:
            raise record.error("history must be a list of [question, answer] pairs")
        turns += [record.text(text, "history") for text in pair]
    parts = [record.text(record.fields[key], key) for key in (question, context) if key]
    if not "".join(parts).strip():
        raise record.error(f"{question or context} is empty")
    # LLaMA-Factory and ms-swift join the two in this way.
    turns.append("\n".join(part for part in parts if part.strip()))
    if answer:
        turns.append(record.text(record.fields[answer], answer))
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]


def _message(record: Record, turn: Any, number: int) -> dict[str, Any]:
    what = f"message {number}"
    if not isinstance(turn, dict):
        raise record.error(f"{what} is not an object with a role and a content")
    fields = {column_key(key): value for key, value in turn.items()}
    role = fields.pop("role", None) or fields.pop("from", None)
    if (known := _ROLES.get(str(role).strip().lower())) is None:
        raise record.error(f"{what} has the role {role!r}, and not system, user, assistant or tool")
    if not {"content", "value", "tool_calls"} & fields.keys():
        raise record.error(f"{what} has no content")
    content = fields.pop("content" if "content" in fields else "value", None)
    if isinstance(content, list):
        if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
            raise record.error(f"{what} has a part that is not text")
        content = "".join(record.text(part.get("text"), what) for part in content)
    if (content is None and known != "assistant") or (known == "user" and not str(content).strip()):
        raise record.error(f"{what} has no content")
    others = {key: value for key, value in fields.items() if value is not None}
    record.text(json.dumps(others, ensure_ascii=False) if others else "", what)
    return {"role": known, "content": record.text(content, what), **others}


def _one_key(record: Record, keys: tuple[str, ...]) -> str | None:
    """A file that was joined from several has all their keys, and most are empty."""
    present = [key for key in keys if key in record.fields]
    filled = [key for key in present if record.fields[key] not in (None, "", [])]
    if len(filled) > 1:
        raise record.error(f"there are both {filled[0]} and {filled[1]}, and only one can be used")
    return next(iter(filled if keys is _TURNS else filled or present), None)


def _list(record: Record, key: str) -> list[Any]:
    """A table's cell holds a list as JSON."""
    value = record.fields.get(key) or []
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise record.error(f"{key} is text that is not a list in JSON") from None
    if not isinstance(value, list):
        raise record.error(f"{key} is not a list")
    return value
