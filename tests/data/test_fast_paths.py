"""What makes loading fast must not change what is loaded."""

import os

import numpy as np
import pytest
from PIL import Image

from unitrain.data import AugmentConfig, DataConfig, Loader, decode_image, load_data
from unitrain.data.images.decode import UnreadableImageError, decode_photo
from unitrain.tasks import Classification


def ramp(width, height, blue=90):
    x, y = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    return Image.fromarray(np.dstack([x, y, np.full_like(x, blue)]).astype(np.uint8))


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
def test_a_jpeg_has_pillows_pixels_and_a_cut_one_is_refused(tmp_path, options):
    file = tmp_path / "a.jpg"
    ramp(67, 45).save(file, **options)
    with Image.open(file) as expected:
        np.testing.assert_array_equal(decode_image(file), expected)
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(UnreadableImageError):
        decode_image(file)


def test_a_large_photo_is_decoded_smaller_and_keeps_its_upright_size(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    ramp(801, 400).save(tmp_path / "a.jpg", exif=exif)
    photo = decode_photo(tmp_path / "a.jpg", least_side=100)
    assert (photo.pixels.shape, photo.size) == ((201, 100, 3), (400, 801))


def batches(root, steps=2, workers=0, size=32, **settings):
    augment = AugmentConfig(crop="random_resized", flip=0.5)
    config = DataConfig("folder", root, size=size, channels=3, augment=augment, **settings)
    train = load_data(config, seed=0).train
    with Loader(train, 4, collate=Classification().collate, workers=workers) as loader:
        yield from (batch["image"] for batch in loader.train_batches(0, steps))


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("UNITRAIN_CACHE", str(tmp_path / "cache"))
    for number in range(10):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        image = ramp(40 + number, 50, 20 * number)
        image.convert("RGB" if number else "L").save(folder / f"{number}.jpg")
    return tmp_path / "photos"


def test_the_cache_gives_the_same_batches_and_follows_changes(photos, tmp_path):
    def assert_same():
        np.testing.assert_array_equal(list(batches(photos, cache=True)), list(batches(photos)))

    assert_same()
    entries = list((tmp_path / "cache/photos").glob("*/*"))
    assert len(entries) == 8
    os.truncate(entries[0], 100)
    assert_same()
    for file in photos.glob("a/*.jpg"):
        ramp(60, 30, 255).save(file)
    assert_same()


def test_memory_is_used_again_only_once_its_batch_is_dropped(photos):
    expected = list(batches(photos, 24, size=160))
    kept = {}
    for step, images in enumerate(batches(photos, 24, workers=1, size=160)):
        np.testing.assert_array_equal(images, expected[step])
        if step % 3 == 0:
            kept[step] = images[1:]
    for step, rows in kept.items():
        np.testing.assert_array_equal(rows, expected[step][1:])
