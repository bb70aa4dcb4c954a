from pathlib import Path

import numpy as np
import pytest

from tests.detection.scenes import Picture, load, pictures, write_voc
from unitrain import Detection
from unitrain.data import AugmentConfig, DataConfig, Loader
from unitrain.data.batching import Shard
from unitrain.errors import ConfigError

MOVES = {"scale": 0.5, "translate": 0.2, "flip": 0.5}


def training_set(made, **augment):
    write_voc(Path("data"), "train", made)
    return load(
        "voc", "data", size=96, width=128, val_fraction=0, augment=AugmentConfig(**augment)
    ).train


def colour_of(sample, label):
    """The grey of the padding counts as a little of every colour, so take it away."""
    return sample["image"][2 - label] - sample["image"].min(0) > 0.5


@pytest.mark.parametrize("rotate", [0, 40])
def test_a_box_follows_its_object(rotate):
    dataset = training_set(
        [Picture("a.png", (160, 90), [[50, 25, 90, 60, 0]])], rotate=rotate, **MOVES
    )
    for seed in range(20):
        sample = dataset.augmented(0, np.random.default_rng(seed))
        rows, columns = np.nonzero(sample["image"][2] > 0.5)
        drawn = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        np.testing.assert_allclose(sample["boxes"][0], drawn, atol=1.5 if rotate else 1)


def test_a_mosaics_boxes_cover_their_colours():
    dataset, counts, covered, seen = training_set(pictures(6), mosaic=1.0, **MOVES), [], 0, 0
    for seed in range(20):
        sample = dataset.augmented(seed % 6, np.random.default_rng(seed))
        counts.append(len(sample["boxes"]))
        for box, label in zip(sample["boxes"].round().astype(int), sample["labels"], strict=True):
            inside = colour_of(sample, label)[box[1] : box[3], box[0] : box[2]]
            assert inside[1:-1, 1:-1].all()
            covered += inside.sum()
        seen += sum(colour_of(sample, label).sum() for label in range(3))
    assert max(counts) > 4
    # Slivers at the edges lose their boxes.
    assert 0.9 < covered / seen <= 1


def test_hsv_changes_colours_and_no_box():
    dataset = training_set([Picture("a.png", (128, 96), [[8, 8, 90, 60, 0]])], jitter=0.4, hue=0.1)
    samples = [dataset.augmented(0, np.random.default_rng(seed)) for seed in range(20)]
    red, green, blue = np.array([sample["image"][:, 30, 30] for sample in samples]).T
    assert 0.6 <= blue.min() < 0.8
    assert (red > green).any()
    assert (green > red).any()
    assert (blue > np.maximum(red, green)).all()
    assert all(np.allclose(sample["boxes"], [8, 8, 90, 60]) for sample in samples)


def test_batches_depend_on_neither_workers_nor_ranks():
    dataset = training_set(pictures(8), mosaic=0.7, jitter=0.3, **MOVES)

    def batch(**settings):
        with Loader(dataset, 4, collate=Detection("abc").collate, **settings) as loader:
            return next(loader.train_batches(3, 4))

    whole = batch()
    np.testing.assert_equal(batch(workers=1), whole)
    np.testing.assert_equal(batch(shard=Shard(1, 2)), {name: x[2:] for name, x in whole.items()})
    assert not np.array_equal(batch(seed=1)["image"], whole["image"])


@pytest.mark.parametrize(("name", "key"), [("folder", "mosaic"), ("coco", "mixup")])
def test_a_transform_of_the_other_task_is_refused(name, key):
    with pytest.raises(ConfigError, match=f"augment.{key} does not apply to data={name}"):
        DataConfig(name, augment=AugmentConfig(**{key: 0.5}))
