"""Compare the logits of published models with those of transformers. It downloads them.

python -m tests.text.published paddle [MODEL ...]
"""

import sys

import numpy as np

import unitrain
from unitrain.models import load_text_model
from unitrain.models.imported import info_of
from unitrain.models.text.calling import causal_logits, classifier_logits

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M",
]
TEXTS = [
    "The keeper climbed the stairs each night to light the lamp, and wrote the weather in a book.",
    "My card has not arrived.",
]


def compared(source, backend):
    """A new head is scaled up, so that its logits are not tiny, and given to both models."""
    import torch
    import transformers

    ours, tokenizer = load_text_model(source)
    rows, info = [tokenizer.encode(text) for text in TEXTS], info_of(ours)
    mask = np.array([np.arange(len(rows[0])) < len(row) for row in rows], np.int32)
    ids = np.full_like(mask, tokenizer.pad_id)
    ids[mask == 1] = np.concatenate(rows)
    auto = "SequenceClassification" if info.num_classes else "CausalLM"
    theirs = getattr(transformers, f"AutoModelFor{auto}").from_pretrained(source, dtype="float32")
    for name in info.head:
        ours.parameters()[name].set(value := 10 * ours.parameters()[name].numpy())
        theirs.get_parameter(name).data = torch.tensor(value)
    with torch.no_grad():
        expected, exact = (
            theirs.to(dtype)(torch.tensor(ids), attention_mask=torch.tensor(mask)).logits.numpy()
            for dtype in (torch.float32, torch.float64)
        )

    def forward(ids, mask):
        if info.num_classes:
            return classifier_logits(ours, {"input_ids": ids, "attention_mask": mask})
        return causal_logits(ours, ids)

    ours.eval()
    logits = unitrain.compile(forward, backend)(ids, mask).numpy()
    counted = ... if info.num_classes else mask == 1
    largest, difference, own = (
        np.abs(x[counted]).max() for x in (expected, logits - expected, exact - expected)
    )
    return (
        f"logits of up to {largest:.3g} differ by {difference:.1e}; "
        f"in float64, those of transformers change by {own:.1e}"
    )


if __name__ == "__main__":
    backend = unitrain.load_backend(sys.argv[1])
    for source in sys.argv[2:] or MODELS:
        print(f"{source}: {compared(source, backend)}", flush=True)
