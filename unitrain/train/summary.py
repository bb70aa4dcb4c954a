"""The content of summary.json."""

import logging
from typing import Any

from unitrain.distributed.group import Group
from unitrain.tasks import Task
from unitrain.train.loop import Loop

log = logging.getLogger(__name__)


def summary_of(loop: Loop, task: Task, group: Group) -> dict[str, Any]:
    run, progress = loop.run, loop.run.progress
    loaders = filter(None, (loop.train_loader, loop.val_loader))
    own = {file: why for loader in loaders for file, why in loader.skipped.items()}
    skipped = {file: why for each in group.gather(own) for file, why in each.items()}
    for file in sorted(skipped.keys() - own.keys()):
        log.warning("Skipped %s: %s.", file, skipped[file])
    return {
        "backend": run.backend,
        "device": run.device,
        "processes": run.world,
        "steps": progress.step,
        "finished": progress.step == run.total_steps or loop.out_of_patience,
        "classes": task.describe().get("classes"),
        "images_per_second": progress.images_per_second,
        "best_step": progress.best_step,
        "val": progress.best_val,
        "score": task.score(progress.best_val) if progress.best_val else None,
        "last_val": progress.val,
        "skipped_updates": progress.skipped_updates,
        "skipped_files": skipped,
    }
