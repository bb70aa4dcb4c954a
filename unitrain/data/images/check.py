"""The `check-data` command: read everything, and report every problem at once."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from unitrain.data.config import DataConfig
from unitrain.data.images.annotations import AnnotatedImages
from unitrain.data.images.batch_picture import draw_training_batch
from unitrain.data.images.decode import UnreadableImageError
from unitrain.data.images.examples import Examples, Integers
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.images.splits import load_data
from unitrain.data.report import DataReport
from unitrain.data.workers import WorkerPool
from unitrain.errors import DataError

_IMAGES_PER_TASK = 64


def check_data(
    config: DataConfig,
    *,
    seed: int,
    picture: Path,
    preprocessing: Preprocessing | None = None,
    num_classes: int | None = None,
) -> DataReport:
    """Decode every image, and draw a training batch. The other arguments are `load_data`'s."""
    report = DataReport()
    try:
        splits = load_data(
            config,
            seed=seed,
            preprocessing=preprocessing,
            num_classes=num_classes,
            complain=report.problems.append,
        )
    except DataError as error:
        report.problems.append(error)
        return report
    train, train_digests = _readable(splits.train.examples, config.workers, report)
    val, val_digests = _readable(splits.val.examples, config.workers, report)
    held_out = [] if splits.val.examples is splits.train.examples else [(val, val_digests)]
    report.problems += _duplicates([(train, train_digests), *held_out])
    report.unit = "boxes" if config.has_boxes else "images"
    counts = (np.bincount(_labels(split), minlength=len(splits.classes)) for split in (train, val))
    report.counts = list(zip(splits.classes, *(count.tolist() for count in counts), strict=True))
    if train:
        draw_training_batch(replace(splits.train, examples=train), splits.classes, seed, picture)
        report.picture = picture
    return report


def _labels(examples: Examples) -> Integers:
    if not isinstance(images := examples.images, AnnotatedImages):
        return examples.labels
    of_boxes = (images.boxes(row).labels for row in examples.rows.tolist())
    return np.concatenate([np.zeros(0, np.int64), *of_boxes])


def _readable(examples: Examples, workers: int, report: DataReport) -> tuple[Examples, list[bytes]]:
    """Report the images that cannot be decoded. Return the rest, with digests of their pixels."""
    from tqdm import tqdm  # Slow to import, and workers and --help import this package.

    results: list[bytes | DataError] = []
    with tqdm(total=len(examples), unit="image", leave=False, disable=None) as progress:
        for chunk in _inspect_all(examples, workers):
            results += chunk
            progress.update(len(chunk))
    report.problems += [result for result in results if isinstance(result, DataError)]
    is_readable = np.array([isinstance(result, bytes) for result in results], bool)
    return examples.select(is_readable), [result for result in results if isinstance(result, bytes)]


def _inspect_all(examples: Examples, workers: int) -> Iterator[list[bytes | DataError]]:
    inspect, starts = partial(_inspect, examples), range(0, len(examples), _IMAGES_PER_TASK)
    if workers:
        with closing(WorkerPool(inspect, workers)) as pool:
            yield from pool.map(starts)
    else:
        yield from map(inspect, starts)


def _inspect(examples: Examples, start: int) -> list[bytes | DataError]:
    results: list[bytes | DataError] = []
    for row in examples.rows[start : start + _IMAGES_PER_TASK].tolist():
        try:
            image = examples.images.read(row)
        except UnreadableImageError as error:
            results.append(UnreadableImageError(examples.images.name(row), error.reason))
        else:
            results.append(hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest())
    return results


def _duplicates(splits: Sequence[tuple[Examples, list[bytes]]]) -> Iterator[DataError]:
    """Pictures that are in both splits, or have two labels."""
    first_seen: dict[bytes, tuple[Examples, int]] = {}
    for examples, digests in splits:
        for index, digest in enumerate(digests):
            other, other_index = first_seen.setdefault(digest, (examples, index))
            if other is not examples:
                fault = "is in both training and validation"
                remedy = "Remove one of each pair: validation on training images flatters a model."
            elif other.labels[other_index] != examples.labels[index]:
                fault, remedy = "has two labels", "Remove the one of each pair that is mislabelled."
            else:
                continue
            first = other.images.name(int(other.rows[other_index]))
            second = examples.images.name(int(examples.rows[index]))
            yield DataError(f"The same picture {fault}: {first} and {second}.", remedy)
