"""unitrain's Trainer, with its usual events and checks."""

import sys
from pathlib import Path

from benchmarks.trainers.recipe import BATCH, EPOCHS, LR, MOMENTUM, SIZE, WEIGHT_DECAY, WORKERS
from benchmarks.turns import Runner
from unitrain import Callback, RunState, Trainer, data, models, optim


class Turns(Callback):
    def __init__(self, address: str) -> None:
        self._address = address

    def on_step(self, run: RunState) -> None:
        if run.progress.step == 2:
            self._runner = Runner(self._address)
        elif run.progress.step > 2:
            self._runner.count(BATCH)


def main(address: str, photos: str, backend: str) -> None:
    augment = data.AugmentConfig(crop="random_resized", flip=0.5)
    config = data.DataConfig("folder", Path(photos), size=SIZE, augment=augment)
    splits = data.load_data(config, seed=0)
    trainer = Trainer(
        models.resnet18(len(splits.classes)),
        optim.Momentum(LR, MOMENTUM, weight_decay=WEIGHT_DECAY),
        backend=backend,
        callbacks=[Turns(address)],
    )
    trainer.fit(splits.train, epochs=EPOCHS, batch_size=BATCH, workers=WORKERS)


if __name__ == "__main__":
    main(*sys.argv[1:])
