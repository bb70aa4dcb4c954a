"""Tiles and random crops."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.segmentation.scenes import GREYS, labels, save
from unitrain import Segmentation
from unitrain.data import AugmentConfig, DataConfig, Loader, Preprocessing, load_data
from unitrain.data.dataset import labels_of
from unitrain.data.images.masks import images
from unitrain.data.images.masks.tiles import tile_count, tile_of
from unitrain.errors import ConfigError

WILD = AugmentConfig(scale=0.5, rotate=180, translate=0.2, flip=0.5, vertical_flip=0.5)


def load(augment=WILD, size=(96, 128), **settings):
    """Each image is its own mask."""
    for seed, split in enumerate(("train", "val")):
        for folder in ("images", "masks"):
            save(f"set/{folder}/{split}/a.png", GREYS[labels(seed, size)])
    plain = {"channels": 1, "mean": (0.0,), "std": (1.0,), "size": 32}
    return load_data(DataConfig("masks", "set", augment=augment, **plain, **settings), seed=0)


@pytest.mark.parametrize("size", [(1, 1), (7, 40), (16, 12), (17, 13), (100, 61)])
def test_every_pixel_is_owned_once_by_a_tile_that_sees_it(size):
    preprocessing = Preprocessing((12, 16), 1, (0.0,), (1 / 255,), resize="tile")
    pixels = np.random.default_rng(0).integers(256, size=size[::-1], dtype=np.uint8)
    owners = np.zeros(pixels.shape, int)
    for number in range(tile_count(size, preprocessing)):
        tile = tile_of(size, preprocessing, number)
        owners[tile.owned] += 1
        np.testing.assert_array_equal(tile.input(pixels)[0][tile.inner], pixels[tile.owned])
    assert (owners == 1).all()


@pytest.mark.parametrize("resize", ["tile", "squash", "letterbox"])
def test_a_crops_mask_moves_with_its_image(resize):
    train = load(resize=resize).train
    for seed in range(30):
        sample = train.augmented(0, np.random.default_rng(seed))
        image, mask = sample["image"][0] * 255, sample["mask"]
        # Only at an edge is the image between two levels.
        pure = (np.abs(image[..., None] - GREYS).min(2) < 0.5) & (mask >= 0)
        assert pure.any()
        assert np.mean(np.abs(image - GREYS[mask])[pure] < 0.5) > 0.98


def test_plain_crops_are_exact_and_reach_every_pixel():
    save("set/images/train/a.png", places := np.arange(240, dtype=np.uint8).reshape(12, 20))
    save("set/masks/train/a.png", places // 120)
    config = DataConfig("masks", "set", val_fraction=0, size=8, mean=(0.0,), std=(1 / 255,))
    train, seen = load_data(config, seed=0).train, set()
    for seed in range(100):
        sample = train.augmented(0, np.random.default_rng(seed))
        top, left = divmod(int(sample["image"][0, 0, 0]), 20)
        np.testing.assert_array_equal(sample["image"][0], places[top : top + 8, left : left + 8])
        np.testing.assert_array_equal(sample["mask"], sample["image"][0] // 120)
        seen |= set(sample["image"].ravel().tolist())
    assert len(seen) == 240


def test_an_epoch_has_crops_for_the_area_and_decodes_each_image_once(monkeypatch):
    monkeypatch.setenv("UNITRAIN_CACHE", str(Path("cache").absolute()))
    splits, decoded = load(), []
    decode = images.decode_mask
    monkeypatch.setattr(images, "decode_mask", lambda path: decoded.append(path) or decode(path))

    def batches(dataset, first):
        loader = Loader(dataset, 4, collate=Segmentation(splits.classes).collate, seed=3)
        return [(batch["image"], batch["mask"]) for batch in loader.train_batches(first, 6)]

    assert (len(splits.train), labels_of(splits.train)) == (12, None)
    whole = batches(splits.train, 0)
    assert len(decoded) == 1
    assert len({image.tobytes() for batch, _ in whole for image in batch}) > 12
    on_disk = replace(splits.train, cached=True)
    for copy in (pickle.loads(pickle.dumps(splits.train)), on_disk, on_disk):
        np.testing.assert_equal(batches(copy, 4), whole[4:])
    assert len(decoded) == 3


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("masks", {"augment": AugmentConfig(mixup=0.2)}),
        ("masks", {"augment": AugmentConfig(mosaic=1)}),
        ("masks", {"resize": "crop"}),
        ("folder", {"resize": "tile"}),
        ("folder", {"mask_ignore": (255,)}),
        ("voc", {"augment": AugmentConfig(vertical_flip=0.5)}),
    ],
)
def test_a_setting_of_other_data_is_refused(name, settings):
    with pytest.raises(ConfigError, match=f"does not apply to data={name}"):
        DataConfig(name, "set", **settings)
