"""Finding the assistant's tokens in a rendered conversation."""

import bisect
import contextlib
from collections.abc import Iterator

import numpy as np

from unitrain.data.dataset import Sample
from unitrain.data.text.buckets import IGNORED
from unitrain.data.text.conversations import Conversation
from unitrain.data.text.tokenizer import MARKER, Tokenizer
from unitrain.errors import DataError


def encode_conversation(conversation: Conversation, tokenizer: Tokenizer, limit: int) -> Sample:
    """Return `apply_chat_template`'s ids, and labels for each answer and its end-of-turn token.

    Each answer takes a rendering, so those after the first to pass `limit` tokens get no labels.
    """
    text = tokenizer.chat_text(conversation.messages, False, conversation.tools)
    encoding = tokenizer.pipeline.encode(text, add_special_tokens=False)
    ids, ends = np.array(encoding.ids, np.int32), [end for _, end in encoding.offsets]
    labels = np.full_like(ids, IGNORED)
    for turn, message in enumerate(conversation.messages):
        if message["role"] != "assistant" or message.get("weight") == 0:
            continue
        start, end = _span(conversation, turn, text, tokenizer)
        # The end-of-turn token holds the first character after the answer that is not a space.
        last = bisect.bisect_right(ends, len(text) - len(text[end:].lstrip()))
        if last == len(ids) or ids[last] not in tokenizer.end_ids:
            raise _not_located(turn, "no end-of-turn token follows it")
        answer = slice(bisect.bisect_right(ends, start), last + 1)
        labels[answer] = ids[answer]
        if last >= limit:
            break
    # Nothing predicts a first token, and in a packed row the sample before it must not.
    labels[:1] = IGNORED
    return {"input_ids": ids, "labels": labels}


def left_out_parts(conversation: Conversation, tokenizer: Tokenizer) -> Iterator[str]:
    """What the template does not write. Some know no system message, and many no tools."""
    messages, tools = conversation.messages, conversation.tools
    if not tools and all(m["role"] in ("user", "assistant") and len(m) == 2 for m in messages):
        return
    text = tokenizer.chat_text(messages, False, tools)
    if tools and text == tokenizer.chat_text(messages, False):
        yield "the tools"
    for turn, message in enumerate(messages):
        changed = list(messages)
        if message.get("tool_calls"):
            changed[turn] = {"role": message["role"], "content": message["content"]}
        elif message["role"] not in ("user", "assistant"):
            changed[turn] = {**message, "content": MARKER}
        else:
            continue
        with contextlib.suppress(DataError):
            if text == tokenizer.chat_text(changed, False, tools):
                yield "tool calls" if message.get("tool_calls") else f"a {message['role']} message"


def _span(
    conversation: Conversation, turn: int, text: str, tokenizer: Tokenizer
) -> tuple[int, int]:
    """An answer is what changes when a marker takes its place.

    Rendering ever longer beginnings would not do: some templates write the last turn differently.
    """
    messages, tools = conversation.messages, conversation.tools
    marked = [*messages[:turn], {"role": "assistant", "content": MARKER}, *messages[turn + 1 :]]
    pieces = tokenizer.chat_text(marked, False, tools).split(MARKER)
    if len(pieces) != 2:
        raise _not_located(turn, f"the template writes it {len(pieces) - 1} times")
    before, after = pieces
    end = len(text) - len(after)
    # What follows the generation prompt is the model's to write, such as Qwen3's think block.
    prompt = _generation_prompt(conversation, turn, tokenizer)
    # Mistral's templates have no such prompt, and leave the space before an answer to the model.
    for head in (prompt, before.rstrip(" ")):
        if head is not None and len(head) <= end and text.startswith(head) and text.endswith(after):
            return len(head), end
    raise _not_located(turn, "the text around it depends on it")


def _generation_prompt(conversation: Conversation, turn: int, tokenizer: Tokenizer) -> str | None:
    earlier, tools = conversation.messages[:turn], conversation.tools
    try:
        prompt, plain = (tokenizer.chat_text(earlier, add, tools) for add in (True, False))
    except DataError:  # It may refuse the beginning of a conversation that it accepts.
        return None
    return None if prompt == plain else prompt


def _not_located(turn: int, reason: str) -> DataError:
    return DataError(
        f"The answer in message {turn + 1} cannot be located in the rendered chat: {reason}.",
        "Choose another data.chat_template, such as plain.",
    )
