import colorsys

import numpy as np
import pytest
from PIL import Image

from tests.data.helpers import collate, load
from unitrain.data import AugmentConfig, Loader, Preprocessing
from unitrain.data.images.augment import Augmentation

PIXELS = np.random.default_rng(0).integers(1, 256, size=(12, 16, 3), dtype=np.uint8)


def draws(pixels, count, size=None, **settings):
    """Augmented copies of an image, in levels and with channels last."""
    channels = 3 if pixels.ndim == 3 else 1
    plain = Preprocessing(size or pixels.shape[:2], channels, (0,) * channels, (1,) * channels)
    config, random = AugmentConfig(**settings), np.random.default_rng(0)
    inputs = [
        Augmentation(config, plain, random).apply(Image.fromarray(pixels)) for _ in range(count)
    ]
    return np.rint(np.array(inputs) * 255).transpose(0, 2, 3, 1)


def test_flip_mirrors_with_its_probability():
    results = draws(PIXELS, 400, flip=0.25)
    mirrored = (results == PIXELS[:, ::-1]).all(axis=(1, 2, 3))
    assert mirrored.mean() == pytest.approx(0.25, abs=0.06)
    assert (results[~mirrored] == PIXELS).all()


def test_pad_and_crop_gives_every_shift_and_nothing_else():
    padded = np.pad(PIXELS, ((2, 2), (2, 2), (0, 0))).astype(np.float32)
    shifts = {padded[y : y + 12, x : x + 16].tobytes() for y in range(5) for x in range(5)}
    assert {result.tobytes() for result in draws(PIXELS, 200, crop="pad", crop_padding=2)} == shifts


def test_random_resized_crop_keeps_the_asked_area_and_a_mild_aspect():
    y, x = np.mgrid[:200, :200]
    coordinates = np.dstack([x, y, x]).astype(np.uint8)
    results = draws(coordinates, 200, (64, 64), crop="random_resized", crop_area=(0.2, 0.5))
    width, height, _ = (results[:, -1, -1] - results[:, 0, 0]).T * 64 / 63
    area, aspect = width * height / 200**2, width / height
    assert (area.min(), area.max()) == pytest.approx((0.2, 0.5), abs=0.02)
    assert (aspect.min(), aspect.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.04)
    assert np.ptp(results[:, 0, 0, :2], axis=0).min() > 80


def test_jitter_scales_brightness_by_up_to_its_amount():
    levels = draws(np.full((4, 4, 3), 100, np.uint8), 300, jitter=0.4)
    assert (levels.min(), levels.max()) == pytest.approx((60, 140), abs=2)


def test_hue_turns_both_ways_by_up_to_its_amount():
    colours = draws(np.full((1, 1, 3), (255, 0, 0), np.uint8), 200, hue=0.1)[:, 0, 0]
    turns = [(colorsys.rgb_to_hsv(*colour)[0] + 0.5) % 1 - 0.5 for colour in colours]
    assert (min(turns), max(turns)) == pytest.approx((-0.1, 0.1), abs=0.01)


def test_erasing_changes_one_rectangle_of_bounded_area():
    for result in draws(np.full((40, 40, 3), 100, np.uint8), 50, erase=1):
        changed = (result != 100).any(axis=2)
        assert changed.sum() == changed.any(axis=0).sum() * changed.any(axis=1).sum()
        assert 0.015 < changed.mean() < 0.35


@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., 0]], ids=["colour", "grey"])
def test_rand_augment_at_full_strength_includes_the_textbook_operations(pixels):
    results = draws(pixels, 300, rand_augment=1, rand_augment_magnitude=10)
    rotated = np.asarray(Image.fromarray(pixels).rotate(30, Image.BILINEAR))
    for expected in (pixels, 255 - pixels, pixels & 0xF0, rotated, pixels * 0.1):
        errors = np.abs(results - np.atleast_3d(expected)).max(axis=(1, 2, 3))
        assert errors.min() <= 1


def test_rand_augment_grows_with_its_magnitude():
    weak, medium, strong = (
        np.abs(draws(PIXELS, 100, rand_augment=2, rand_augment_magnitude=level) - PIXELS).mean()
        for level in (0, 3, 10)
    )
    assert weak < 3 < medium < strong


@pytest.mark.parametrize(
    ("settings", "share_blended"),
    [({"mixup": 1}, 1), ({"cutmix": 1}, 0), ({"mixup": 1, "cutmix": 1}, 0.5)],
)
def test_a_mixed_label_gives_each_class_its_share_of_the_pixels(tmp_path, settings, share_blended):
    levels = np.arange(8, dtype=np.uint8) * 30
    images = np.broadcast_to(levels[:, None, None], (8, 10, 14))
    np.savez(tmp_path / "d.npz", x_train=images, y_train=range(8), x_val=images, y_val=range(8))
    splits = load("numpy", tmp_path, augment=AugmentConfig(**settings))
    batches = list(Loader(splits.train, 8, collate=collate).train_batches(0, 20))
    pixels = np.concatenate([batch["image"] for batch in batches]).reshape(160, -1) * 255
    labels = np.concatenate([batch["label"] for batch in batches])

    assert labels.dtype == np.float32
    np.testing.assert_allclose(labels.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(labels @ levels, pixels.mean(axis=1), atol=1e-3)
    assert ((labels > 0).sum(axis=1) == 2).mean() > 0.9
    assert (np.ptp(pixels, axis=1) == 0).mean() == pytest.approx(share_blended, abs=0.1)
    assert splits.val[3]["label"] == 3


def test_mixup_loses_no_image_from_the_batch(tmp_path):
    images = np.zeros((8, 2, 2), np.uint8)
    np.savez(tmp_path / "d.npz", x_train=images, y_train=range(8), x_val=images, y_val=range(8))
    dataset = load("numpy", tmp_path, augment=AugmentConfig(mixup=0.2)).train
    for batch in Loader(dataset, 8, collate=collate).train_batches(0, 10):
        assert sorted(batch["label"].argmax(axis=1)) == list(range(8))
