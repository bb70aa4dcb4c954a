"""What transformers and peft compute for the batches of a run."""

import json
from pathlib import Path

import numpy as np
import peft
import torch
import transformers

from unitrain.cli.assembly import assemble
from unitrain.config.loading import load_config
from unitrain.data import Loader


def language_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def with_adapters(folder, **options):
    base = json.loads(Path(folder, "adapter_config.json").read_text())["base_model_name_or_path"]
    return peft.PeftModel.from_pretrained(language_model(base), str(folder), **options)


def save_adapters(folder, model, **settings):
    """Save adapters whose B is not zero, so that a model which ignores them shows it."""
    torch.manual_seed(0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", **settings)
    adapted = peft.get_peft_model(model, config)
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.02)
    adapted.save_pretrained(folder)


def assembled(*words):
    return assemble(load_config(list(map(str, words))))


def loss_sum(model, batch):
    """Return transformers' own loss for a batch of ours, as a sum and a count."""
    ids = torch.tensor(batch["input_ids"]).long()
    labels = torch.tensor(np.roll(batch["targets"], 1, axis=1)).long()
    mask = torch.tensor(batch["attention_mask"])
    count = int((labels[:, 1:] != -100).sum())
    return model(input_ids=ids, attention_mask=mask, labels=labels).loss * count, count


def validation_loss(model, made):
    with torch.no_grad():
        batches = Loader(made.val, 1, collate=made.task.collate).eval_batches()
        sums = [loss_sum(model.eval(), batch) for batch, _ in batches]
    return float(sum(total for total, _ in sums)) / sum(count for _, count in sums)


def training_losses(model, made, steps):
    """Take the first steps of the run `made` with PyTorch's own AdamW."""
    config, trained = made.config, [p for p in model.parameters() if p.requires_grad]
    ours = made.optimizer
    optimizer = torch.optim.AdamW(trained, ours.lr, ours.betas, ours.eps, ours.weight_decay)
    loader = Loader(made.train, config.data.batch_size, collate=made.task.collate, seed=config.seed)
    total_steps, losses = config.train.steps or config.train.epochs * loader.steps_per_epoch, []
    for step, batch in enumerate(loader.train_batches(0, steps)):
        factor = made.schedule(step, loader.steps_per_epoch, total_steps)
        optimizer.param_groups[0]["lr"] = ours.lr * factor
        optimizer.zero_grad()
        total, count = loss_sum(model, batch)
        (total / count).backward()
        torch.nn.utils.clip_grad_norm_(trained, config.train.clip_norm)
        optimizer.step()
        losses.append(total.item() / count)
    return losses
