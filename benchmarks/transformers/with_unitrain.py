"""The step that the Trainer takes, without recomputation, as the other contenders take theirs."""

from pathlib import Path

import numpy as np

import unitrain
from benchmarks.step.workload import Batch, Step, read_batch
from benchmarks.transformers.workload import CLASSES, LORA_RANK, LR, WEIGHT_DECAY, Workload
from unitrain import models, nn, tasks


def _model_and_task(workload: Workload, folder: Path) -> tuple[nn.Module, unitrain.Task]:
    if workload.source is None:
        weights = models.read_weights(str(folder), "vit_small")
        _, channels, height, width = workload.batch_shape
        shape = channels, height, width
        config = models.ModelConfig("vit_small")
        model = models.build_model(config, num_classes=CLASSES, input_shape=shape, weights=weights)
        return model, unitrain.Classification()
    model, tokenizer = models.load_text_model(str(folder))
    if workload.is_decoder:
        return model, tasks.LanguageModel(tokenizer)
    return model, tasks.TextClassification([str(label) for label in range(CLASSES)], tokenizer)


def _samples(batch: Batch) -> list[dict[str, object]]:
    names = {"pixel_values": "image", "labels": "label"}
    rows = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    for row in rows:
        if "attention_mask" in row:
            row["input_ids"] = row["input_ids"][np.flatnonzero(row.pop("attention_mask"))]
    return [{names.get(name, name): x for name, x in row.items()} for row in rows]


def make_step(workload: Workload, folder: Path, backend: str) -> Step:
    loaded = unitrain.load_backend(backend)
    model, task = _model_and_task(workload, folder)
    if workload.lora:
        nn.add_lora(model, LORA_RANK)
    optimizer = unitrain.optim.AdamW(LR, weight_decay=WEIGHT_DECAY)
    step = unitrain.TrainStep(model, task, optimizer, loaded)
    collated = task.collate(_samples(read_batch(folder)))
    return lambda batch: float(step(collated).loss)
