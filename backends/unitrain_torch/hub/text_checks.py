"""What a text model of transformers is tried for before it is imported."""

from typing import Any

import torch

from unitrain.errors import CheckpointError

# Far above rounding, and far below what a token that should be unseen does to the logits.
_TOLERANCE = 1e-4


def require_right_padding(model: Any, source: str) -> None:
    ids, pad = _sample(model), model.config.pad_token_id or 0
    padded = torch.nn.functional.pad(ids, (0, 3), value=pad)
    mask = torch.nn.functional.pad(torch.ones_like(ids), (0, 3))
    alone = _logits(model, input_ids=ids, attention_mask=torch.ones_like(ids))
    if not _agree(alone, _logits(model, input_ids=padded, attention_mask=mask)):
        raise CheckpointError(
            f"The results of {source} change when its input is padded on the right.",
            "Use another model: batches are padded on that side.",
        )


def require_causal(model: Any, source: str) -> None:
    ids = _sample(model)
    if not _agree(_logits(model, input_ids=ids[:, :4]), _logits(model, input_ids=ids)[:, :4]):
        raise CheckpointError(
            f"{source} looks at later tokens, so it cannot learn to predict the next one.",
            "Use it with data=text, or take a decoder such as Llama, Qwen or GPT-2.",
        )


def keeps_packed_samples_apart(model: Any) -> bool:
    ids = _sample(model)
    positions = torch.arange(ids.shape[1])[None] % 4
    try:
        packed = _logits(model, input_ids=ids, position_ids=positions)
    except (TypeError, ValueError):
        return False
    return _agree(_logits(model, input_ids=ids[:, 4:]), packed[:, 4:])


def _sample(model: Any) -> Any:
    words = model.get_input_embeddings().weight.shape[0]
    ids = [i for i in range(words // 2, words // 2 + 9) if i != model.config.pad_token_id]
    return torch.tensor([ids[:8]]) % words


def _logits(model: Any, **inputs: Any) -> Any:
    with torch.no_grad():
        return model.eval()(**inputs).logits


def _agree(a: Any, b: Any) -> bool:
    return bool((a - b).abs().max() <= _TOLERANCE * a.abs().max())
