"""What every contender trains: one Hugging Face folder, on one batch, with AdamW.

Hand-written contenders import this too, so it imports nothing of unitrain.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.step.workload import Batch

LR, WEIGHT_DECAY, LORA_RANK, CLASSES = 2e-5, 0.01, 8, 10
SMOLLM2, MINILM = "HuggingFaceTB/SmolLM2-135M", "sentence-transformers/all-MiniLM-L6-v2"
VIT_SMALL = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}


class Workload(NamedTuple):
    auto_class: str
    """The class of `transformers` that loads it."""
    source: str | None
    """None stands for a ViT-small with random weights."""
    batch_shape: tuple[int, ...]
    lora: bool = False

    @property
    def is_decoder(self) -> bool:
        return self.auto_class == "AutoModelForCausalLM"


WORKLOADS = {
    "smollm2": Workload("AutoModelForCausalLM", SMOLLM2, (2, 256)),
    "smollm2_lora": Workload("AutoModelForCausalLM", SMOLLM2, (2, 256), lora=True),
    "minilm": Workload("AutoModelForSequenceClassification", MINILM, (32, 64)),
    "vit_small": Workload("AutoModelForImageClassification", None, (8, 3, 224, 224)),
}


def write_material(workload: Workload, folder: Path) -> None:
    """Save the model in float32 with its new head, so that all start from the same weights."""
    import torch
    import transformers

    torch.manual_seed(0)
    auto: Any = getattr(transformers, workload.auto_class)
    head = {} if workload.is_decoder else {"num_labels": CLASSES}
    rng, shape = np.random.default_rng(0), workload.batch_shape
    batch: Batch = {} if workload.is_decoder else {"labels": rng.integers(CLASSES, size=shape[0])}
    if workload.source is None:
        model = auto.from_config(transformers.ViTConfig.from_dict({**VIT_SMALL, **head}))
        batch["pixel_values"] = rng.standard_normal(shape, np.float32)
    else:
        model = auto.from_pretrained(workload.source, dtype=torch.float32, **head)
        transformers.AutoTokenizer.from_pretrained(workload.source).save_pretrained(folder)
        batch["input_ids"] = rng.integers(1000, model.config.vocab_size, shape)
    if workload.source == MINILM:
        # Rows of half to all of the length, as a bucket of real texts has them.
        lengths = rng.integers(shape[1] // 2, shape[1], (shape[0], 1), endpoint=True)
        batch["attention_mask"] = (np.arange(shape[1]) < lengths).astype(np.int64)
    model.save_pretrained(folder)
    np.savez(folder / "batch.npz", **batch)
