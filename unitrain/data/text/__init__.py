"""Labelled texts, conversations and corpora, as token ids."""

from unitrain.data.text.buckets import IGNORED, collate_tokens
from unitrain.data.text.check import TextReport, check_text_data
from unitrain.data.text.datasets import TokenDataset
from unitrain.data.text.inputs import PredictText, Prompt, read_predict_texts, read_prompts
from unitrain.data.text.splits import TextSplits, load_text_data
from unitrain.data.text.tokenizer import StreamDecoder, Tokenizer
from unitrain.data.text.tokenizer_files import TOKENIZER_FILES, has_tokenizer

__all__ = [
    "IGNORED",
    "TOKENIZER_FILES",
    "PredictText",
    "Prompt",
    "StreamDecoder",
    "TextReport",
    "TextSplits",
    "TokenDataset",
    "Tokenizer",
    "check_text_data",
    "collate_tokens",
    "has_tokenizer",
    "load_text_data",
    "read_predict_texts",
    "read_prompts",
]
