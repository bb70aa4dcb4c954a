"""PaddleClas 2.4.0, the last release whose package holds the training engine, on all threads."""

import importlib
import importlib.util
import itertools
import os
import sys
from pathlib import Path
from typing import Any

import paddle

from benchmarks.trainers.recipe import BATCH, EPOCHS, LR, MOMENTUM, SIZE, WEIGHT_DECAY, WORKERS
from benchmarks.turns import Runner


def settings(photos: Path) -> dict[str, Any]:
    classes = sorted(folder for folder in photos.iterdir() if folder.is_dir())
    lines = [f"{file} {label}\n" for label, c in enumerate(classes) for file in c.glob("*.jpg")]
    Path("list.txt").write_text("".join(lines))
    statistics = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    transforms = [
        {"DecodeImage": {"to_rgb": True, "channel_first": False}},
        {"RandCropImage": {"size": SIZE}},
        {"RandFlipImage": {"flip_code": 1}},
        {"NormalizeImage": {"scale": 1 / 255, "order": "", **statistics}},
    ]
    files = {"image_root": "/", "cls_label_path": "list.txt", "transform_ops": transforms}
    order = {"batch_size": BATCH, "drop_last": True, "shuffle": True}
    return {
        "Global": {
            "checkpoints": None,
            "pretrained_model": None,
            "output_dir": "output",
            "device": "cpu",
            "epochs": EPOCHS,
            "save_interval": EPOCHS,
            "eval_during_train": False,
            "print_batch_step": 20,
            "use_visualdl": False,
        },
        "Arch": {"name": "ResNet18", "class_num": len(classes)},
        "Loss": {"Train": [{"CELoss": {"weight": 1.0}}]},
        "Optimizer": {
            "name": "Momentum",
            "momentum": MOMENTUM,
            "lr": {"name": "Cosine", "learning_rate": LR},
            "regularizer": {"name": "L2", "coeff": WEIGHT_DECAY},
        },
        "DataLoader": {
            "Train": {
                "dataset": {"name": "ImageNetDataset", **files},
                "sampler": {"name": "DistributedBatchSampler", **order},
                "loader": {"num_workers": WORKERS, "use_shared_memory": True},
            }
        },
        "profiler_options": None,
    }


def main(address: str, photos: str) -> None:
    paddle.base.core.set_num_threads(len(os.sched_getaffinity(0)))
    # Its training code imports itself as `ppcls`, as in a clone.
    package = importlib.util.find_spec("paddleclas")
    assert package is not None
    assert package.origin is not None
    sys.path.append(str(Path(package.origin).parent))
    config = importlib.import_module("ppcls.utils.config").AttrDict(settings(Path(photos)))
    config["Global"] = type(config)(config["Global"])
    engine = importlib.import_module("ppcls.engine.engine").Engine(config)
    loop, steps, runners = (
        importlib.import_module("ppcls.engine.train.train"),
        itertools.count(1),
        [],
    )

    def after_step(*_: object) -> None:
        if (step := next(steps)) == 2:
            runners.append(Runner(address))
        elif step > 2:
            runners[0].count(BATCH)

    # It has no callbacks. This takes the place of its bookkeeping, which fails on Paddle 3.
    vars(loop).update(update_loss=after_step, log_info=lambda *_: None)
    engine.train()


if __name__ == "__main__":
    main(*sys.argv[1:])
