"""MindCV 0.3.0 in graph mode, through the calls that its own training script makes."""

import sys
from pathlib import Path
from typing import Any

import mindcv
import mindspore as ms

from benchmarks.trainers.recipe import BATCH, EPOCHS, LR, MOMENTUM, SIZE, WEIGHT_DECAY, WORKERS
from benchmarks.turns import Runner

Callback: Any = ms.train.Callback


class Turns(Callback):  # type: ignore[misc]
    def __init__(self, address: str) -> None:
        self._address = address

    def on_train_step_end(self, context: Any) -> None:
        state = context.original_args()
        # Graphs run in the background, and a turn must not end before its work.
        state.net_outputs.asnumpy()
        if state.cur_step_num == 2:
            self._runner = Runner(self._address)
        elif state.cur_step_num > 2:
            self._runner.count(BATCH)


def main(address: str, photos: str) -> None:
    ms.set_context(mode=ms.GRAPH_MODE)
    root = Path(photos)
    dataset = mindcv.create_dataset("", str(root.parent), root.name, num_parallel_workers=WORKERS)
    classes = dataset.num_classes()
    loader = mindcv.create_loader(
        dataset,
        BATCH,
        drop_remainder=True,
        is_training=True,
        num_classes=classes,
        transform=mindcv.create_transforms("imagenet", SIZE, is_training=True),
        num_parallel_workers=WORKERS,
    )
    network = mindcv.create_model("resnet18", num_classes=classes)
    optimizer = mindcv.create_optimizer(network, "momentum", LR, WEIGHT_DECAY, MOMENTUM)
    parts = network, mindcv.create_loss("CE"), optimizer
    trainer = mindcv.utils.create_trainer(*parts, {"accuracy"}, "O0", None, "fixed")
    trainer.train(EPOCHS, loader, callbacks=[Turns(address)], dataset_sink_mode=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
