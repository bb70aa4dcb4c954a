"""The `check-data` command: read everything, and report every problem at once."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from unitrain.data.config import DataConfig
from unitrain.data.images.decode import UnreadableImageError
from unitrain.data.images.examples import Examples
from unitrain.data.images.kind import ImageKind
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.images.splits import kind_of, load_data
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
    kind, report.inventory = kind_of(config), splits.inventory
    train, train_digests = _readable(kind, splits.train.examples, report)
    val, val_digests = _readable(kind, splits.val.examples, report)
    held_out = [] if splits.val.examples is splits.train.examples else [(val, val_digests)]
    report.problems += _duplicates([(train, train_digests), *held_out])
    report.unit = kind.unit
    counts = [kind.checked_counts(split, len(splits.classes)).tolist() for split in (train, val)]
    report.counts = list(zip(splits.classes, *counts, strict=True))
    for key, name, count in zip(("train", "val"), ("training", "validation"), counts, strict=True):
        if not any(count):
            remedy = f"To train on this data, add some, or name that split with data.{key}=."
            report.problems.append(DataError(f"There are no {name} {kind.unit}.", remedy))
    if train:
        kind.draw(replace(splits.train, examples=train), splits.classes, seed, picture)
        report.picture = picture
    return report


def _readable(
    kind: ImageKind, examples: Examples, report: DataReport
) -> tuple[Examples, list[bytes]]:
    """Report the images that cannot be decoded. Return the rest, with digests of their pixels."""
    from tqdm import tqdm  # Slow to import, and workers and --help import this package.

    results: list[bytes | DataError] = []
    with tqdm(total=len(examples), unit="image", leave=False, disable=None) as progress:
        for chunk in _inspect_all(kind, examples):
            results += chunk
            progress.update(len(chunk))
    report.problems += [result for result in results if isinstance(result, DataError)]
    is_readable = np.array([isinstance(result, bytes) for result in results], bool)
    return examples.select(is_readable), [result for result in results if isinstance(result, bytes)]


def _inspect_all(kind: ImageKind, examples: Examples) -> Iterator[list[bytes | DataError]]:
    inspect, starts = partial(_inspect, kind, examples), range(0, len(examples), _IMAGES_PER_TASK)
    if workers := kind.config.workers:
        with closing(WorkerPool(inspect, workers)) as pool:
            yield from pool.map(starts)
    else:
        yield from map(inspect, starts)


def _inspect(
    kind: ImageKind, examples: Examples, start: int, _allocate: object = None
) -> list[bytes | DataError]:
    results: list[bytes | DataError] = []
    for row in examples.rows[start : start + _IMAGES_PER_TASK].tolist():
        try:
            results.append(kind.inspect(examples, row))
        except UnreadableImageError as error:
            results.append(UnreadableImageError(examples.images.name(row), error.reason))
        except DataError as error:
            results.append(error)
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
