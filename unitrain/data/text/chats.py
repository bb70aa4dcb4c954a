"""`data=chat`: from conversations to samples whose labels are the answers."""

import numpy as np
from numpy.typing import NDArray

from unitrain.data.text.answers import encode_conversation, left_out_parts
from unitrain.data.text.buckets import IGNORED
from unitrain.data.text.conversations import Conversation, read_conversations
from unitrain.data.text.datasets import SampleDataset
from unitrain.data.text.reading import Reading
from unitrain.data.text.tokenizer import Tokenizer
from unitrain.errors import DataError


def load_chats(reading: Reading, tokenizer: Tokenizer) -> list[SampleDataset]:
    found = reading.records(lambda path: read_conversations(path, reading.complain))
    train, val = reading.divide(*found)
    first = _encoded(train, reading, tokenizer)
    return [first, first if reading.validates_on_train else _encoded(val, reading, tokenizer)]


def _encoded(chats: list[Conversation], reading: Reading, tokenizer: Tokenizer) -> SampleDataset:
    encoded, names, most = [], [], reading.max_length
    for chat in chats:
        try:
            sample = encode_conversation(chat, tokenizer, most)
            left_out = sorted(set(left_out_parts(chat, tokenizer)))
        except DataError as error:
            cause = f"{chat.name}: {error.cause[0].lower()}{error.cause[1:]}"
            reading.complain(DataError(cause, error.remedy))
            continue
        if left_out:
            cause = f"{chat.name}: the chat template leaves out {' and '.join(left_out)}."
            reading.warn(DataError(cause, "To train on that too, set another data.chat_template."))
        if problem := _lacks_answer(chat, sample["labels"], most):
            reading.warn(problem)
        else:
            encoded.append(
                ({key: ids[:most] for key, ids in sample.items()}, len(sample["labels"]))
            )
            names.append(chat.name)
    if chats and not encoded:
        raise DataError(
            f"None of {len(chats)} conversations, from {chats[0].name} on, "
            f"has an answer within {most} tokens.",
            "Raise data.max_length, or run `unitrain check-data` to list every problem.",
        )
    return SampleDataset(encoded, names, most)


def _lacks_answer(chat: Conversation, labels: NDArray[np.int32], most: int) -> DataError | None:
    counted = np.flatnonzero(labels != IGNORED)
    answers = (message for message in chat.messages if message["role"] == "assistant")
    if not len(counted) or not all(x["content"].strip() or x.get("tool_calls") for x in answers):
        reason = "an answer is empty" if len(counted) else "every answer has the weight 0"
        return DataError(
            f"{chat.name} is left out: {reason}.", "Give such samples an answer, or remove them."
        )
    if counted[0] >= most:
        return DataError(
            f"{chat.name} is left out: it has no answer left, since that starts at token "
            f"{counted[0] + 1} and data.max_length is {most}.",
            "Raise data.max_length to keep samples with long prompts.",
        )
    return None
