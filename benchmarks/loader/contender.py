"""One way of loading, in a process of its own."""

import itertools
import sys
from collections.abc import Iterator
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.turns import Runner
from unitrain import Classification, data
from unitrain.data.images.decode import decode_photo
from unitrain.data.shared_pickle import MappingCache, SharedPickle, receive

BATCH, SIZE, EPOCHS = 32, 224, 10_000
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# What a loader has loaded ahead during a pause must not count, so these batches are not timed.
# The queues of mindspore.dataset hold about 34, and ours 2 for each worker.
SETTLE, SETTLE_MINDSPORE = 10, 45


def with_unitrain(root: Path, workers: int, cache: bool = False) -> Iterator[Any]:
    augment = data.AugmentConfig(crop="random_resized", flip=0.5)
    config = data.DataConfig("folder", root, val_every=200, size=SIZE, cache=cache, augment=augment)
    train = data.load_data(config, seed=0).train
    with data.Loader(train, BATCH, collate=Classification().collate, workers=workers) as loader:
        for batch in loader.train_batches(0, EPOCHS * loader.steps_per_epoch):
            yield batch["image"]


def with_cache(root: Path, workers: int) -> Iterator[Any]:
    # The first two epochs fill it.
    return itertools.islice(with_unitrain(root, workers, cache=True), 2 * _steps_in(root), None)


def _steps_in(root: Path) -> int:
    return len(list(root.glob("*/*.jpg"))) // BATCH


def with_mindspore(root: Path, workers: int) -> Iterator[Any]:
    """The pipeline of MindSpore's own ResNet example, with its fused decoding and cropping."""
    from mindspore import dataset
    from mindspore.dataset import vision

    transforms = [
        vision.RandomCropDecodeResize(SIZE),
        vision.RandomHorizontalFlip(),
        vision.Normalize([255 * x for x in MEAN], [255 * x for x in STD]),
        vision.HWC2CHW(),
    ]
    images = dataset.ImageFolderDataset(str(root), num_parallel_workers=workers, shuffle=True)
    images = images.map(transforms, "image", num_parallel_workers=workers)
    batches = images.batch(BATCH, drop_remainder=True).repeat(EPOCHS)
    for image, _ in batches.create_tuple_iterator(num_epochs=1, output_numpy=True, do_copy=False):
        yield image


def decoding_alone(root: Path, workers: int) -> Iterator[Any]:
    for file in itertools.cycle(sorted(root.glob("*/*.jpg"))):
        decode_photo(file)
        yield np.zeros(1)


def passing_on(root: Path, workers: int) -> Iterator[Any]:
    """The parent's share of the work: receiving a batch that is ready, and letting it go."""
    parcel, (ours, theirs) = SharedPickle(), Pipe()
    mappings = MappingCache(1)
    parcel.store(np.ones((BATCH, 3, SIZE, SIZE), np.float32))
    while True:
        parcel.send(theirs)
        yield receive(ours, mappings=mappings)


def main(address: str, root: str, way: str, workers: str) -> None:
    batches = globals()[way](Path(root), int(workers))
    next(batches)
    settle = SETTLE_MINDSPORE if way == "with_mindspore" else SETTLE + 2 * int(workers)
    runner = Runner(address, settle=settle)
    for images in batches:
        # One read of each page, as any consumer must make.
        images.reshape(-1)[::1024].sum()
        runner.count(len(images))


if __name__ == "__main__":
    main(*sys.argv[1:])
