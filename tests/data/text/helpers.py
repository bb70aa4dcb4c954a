"""Tiny tokenizers, and chat templates in the styles of the model families."""

import json

from unitrain.data import DataConfig
from unitrain.data.text import load_text_data

PROSE = [
    "The café opened in 1999, and  it's still there.\n\nNobody knows why.",
    "What is 12345 + 678? Hello, World!   Tabs\tand trailing spaces  ",
    " 你好，世界。Ünïcödé ﬁ ｗｉｄｅ 👩‍🎨 e\u0301",
    "system user assistant think answer question good bad film",
]
SPECIAL = [
    *("<|endoftext|>", "<s>", "</s>", "<unk>", "<pad>", "<mask>", "<|im_start|>", "<|im_end|>"),
    *("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "[INST]", "[/INST]"),
]

LLAMA3 = """{{- bos_token }}
{%- set first = messages[0] if messages[0].role == 'system' else none %}
{{- '<|start_header_id|>system<|end_header_id|>\\n\\nYear: ' + strftime_now('%Y')[:2] + '\\n\\n' }}
{{- (first.content | trim if first else '') + '<|eot_id|>' }}
{%- for message in messages %}
    {%- if message.role == 'system' %}{% continue %}{% endif %}
    {{- '<|start_header_id|>' + message.role + '<|end_header_id|>\\n\\n' }}
    {{- message.content | trim + '<|eot_id|>' }}
{%- endfor %}
{{- '<|start_header_id|>assistant<|end_header_id|>\\n\\n' if add_generation_prompt }}"""
# The system message joins the last question, so earlier turns change as the chat grows.
MISTRAL = """{{- bos_token }}
{%- set turns = messages | rejectattr('role', 'eq', 'system') | list %}
{%- for message in turns %}
    {%- if (message.role == 'user') != (loop.index is odd) %}
        {{- raise_exception('Roles must alternate.') }}
    {%- elif message.role == 'user' %}
        {{- '[INST] ' }}
        {%- if loop.revindex <= 2 and messages[0].role == 'system' %}
            {{- messages[0].content + '\\n\\n' }}
        {%- endif %}
        {{- message.content + '[/INST]' }}
    {%- else %}{{ ' ' + message.content | trim + eos_token }}{% endif %}
{%- endfor %}"""
QWEN2 = """{%- if tools %}{{ '<|im_start|>tools\\n' + tools | tojson + '<|im_end|>\\n' }}{% endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.role == 'assistant' %}
        {%- generation %}
            {{- message.content }}
            {%- for call in message.tool_calls %}{{ '<call>' + call | tojson }}{% endfor %}
            {{- '<|im_end|>' }}
        {%- endgeneration %}
    {%- else %}{{ message.content + '<|im_end|>' }}{% endif %}
    {{- '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""
# Only the last answer keeps its reasoning, and it gets an empty block if it has none.
QWEN3 = """{%- for message in messages %}
    {%- set parts = message.content.split('</think>') %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.role == 'assistant' and loop.last %}
        {%- set thought = parts[0].replace('<think>', '').strip() if parts | length > 1 else '' %}
        {{- '<think>\\n' + thought + '\\n</think>\\n\\n' }}
    {%- endif %}
    {{- parts[-1].lstrip('\\n') + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""


def trained(kind):
    """Return a `tokenizers.Tokenizer` that has learnt PROSE."""
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

    options = {"vocab_size": 420, "special_tokens": SPECIAL, "show_progress": False}
    if kind == "wordpiece":
        options["special_tokens"] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(**options)
    elif kind == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options
        )
    elif kind == "unigram":
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **options)
    else:
        tokenizer = Tokenizer(models.BPE(byte_fallback=True, fuse_unk=True))
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
        trainer = trainers.BpeTrainer(max_token_length=6, **options)
    tokenizer.train_from_iterator(PROSE, trainer)
    return tokenizer


def write_tokenizer(folder, kind, model_type, *, as_json=True, **config):
    folder.mkdir(exist_ok=True)
    tokenizer = trained(kind)
    if as_json:
        # As in all-MiniLM-L6-v2's file.
        tokenizer.enable_truncation(8)
        tokenizer.enable_padding(length=8, pad_token=tokenizer.id_to_token(0))
        tokenizer.save(str(folder / "tokenizer.json"))
    else:
        tokenizer.model.save(str(folder))
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def auto_tokenizer(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def write(path, content, encoding="utf-8"):
    """A list is written as JSON Lines."""
    if isinstance(content, list):
        content = "".join(f"{json.dumps(record)}\n" for record in content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode(encoding))
    return path


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(texts)]
    return [{"role": "system", "content": system}] * bool(system) + turns


def load(name, root, tokenizer, *, classes=None, **settings):
    """Unless told otherwise, a file's samples are all in `val`."""
    config = DataConfig(name, root, **{"val_fraction": 1, **settings})
    return load_text_data(config, tokenizer, seed=0, classes=classes)
