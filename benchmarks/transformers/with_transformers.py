"""The step as users of `transformers` and `peft` write it, in eager PyTorch."""

from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.step.workload import Batch, Step
from benchmarks.transformers.workload import LORA_RANK, LR, WEIGHT_DECAY, Workload


def make_step(workload: Workload, folder: Path) -> Step:
    model: Any = getattr(transformers, workload.auto_class).from_pretrained(folder).train()
    if workload.lora:
        import peft

        lora = peft.LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear")
        model = peft.get_peft_model(model, lora)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    # The fused kernel is the default of transformers' Trainer.
    optimizer = torch.optim.AdamW(trained, LR, weight_decay=WEIGHT_DECAY, fused=True)

    def step(batch: Batch) -> float:
        inputs: dict[str, Any] = {name: torch.from_numpy(x) for name, x in batch.items()}
        if workload.is_decoder:
            inputs |= {"labels": inputs["input_ids"], "use_cache": False}
        loss = model(**inputs).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.detach())

    return step
