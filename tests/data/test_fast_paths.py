"""What makes loading fast must not change what is loaded."""

import copy
import io
import os
from contextlib import closing
from dataclasses import replace
from multiprocessing import Pipe

import numpy as np
import pytest
from PIL import Image, ImageOps

from unitrain.data import AugmentConfig, DataConfig, Loader, decode_image, load_data
from unitrain.data.images.augment import Augmentation
from unitrain.data.images.decode import UnreadableImageError, decode_photo
from unitrain.data.shared_pickle import SharedPickle, receive
from unitrain.tasks import Classification
from unitrain.utils.seeding import generator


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


def noise(width, height, seed=0):
    return Image.fromarray(
        np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)
    )


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_the_top_rows_of_a_jpeg_are_decoded_alone_and_are_pillows(tmp_path, subsampling):
    noise(37, 50).save(file := tmp_path / "a.jpg", subsampling=subsampling)
    with Image.open(file) as image:
        expected = np.asarray(image)
    for rows in range(1, 51):
        photo = decode_photo(file, rows_needed=lambda width, height, rows=rows: rows)
        assert (len(photo.pixels), photo.size) == (rows if rows < 48 else 50, (37, 50))
        np.testing.assert_array_equal(photo.pixels[:rows], expected[:rows])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_damage_counts_the_same_whichever_rows_are_needed(tmp_path, options):
    noise(40, 64).save(saved := io.BytesIO(), "JPEG", **options)
    whole, file, refused = saved.getvalue(), tmp_path / "a.jpg", set()

    def top_rows(**how):
        try:
            return decode_photo(file, **how).pixels[:20].tobytes()
        except UnreadableImageError as error:
            refused.add(error.reason)
            return error.reason

    for place in [*range(100, len(whole), 97), len(whole) - 2]:
        head, tail = whole[:place], whole[place + 2 :]
        for rest in (b"", bytes(500), b"\xff\xd9", b"\x5a\x5a" + tail, b"\xff\xc0" + tail):
            file.write_bytes(head + rest)
            assert top_rows(rows_needed=lambda width, height: 20) == top_rows()
    assert any("truncated" in reason for reason in refused)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("stored_as", ["<", ">", "XMP"])
def test_only_an_upright_jpeg_takes_the_fast_path(tmp_path, orientation, stored_as):
    exif = Image.Exif()
    exif.endian, exif[0x0112] = stored_as, orientation
    if stored_as == "XMP":
        payload = b'http://ns.adobe.com/xap/1.0/\0<a tiff:Orientation="%d"/>' % orientation
    else:
        payload = exif.tobytes()
    noise(24, 16).save(saved := io.BytesIO(), "JPEG")
    segment = b"\xff\xe1" + (len(payload) + 2).to_bytes(2, "big") + payload
    (file := tmp_path / "a.jpg").write_bytes(saved.getvalue()[:2] + segment + saved.getvalue()[2:])
    pixels = decode_photo(file, rows_needed=lambda width, height: 4).pixels
    with Image.open(file) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(pixels, expected[:4] if orientation == 1 else expected)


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


@pytest.mark.parametrize(("size", "workers"), [(12, 0), (160, 1)])
def test_batches_are_those_of_decoding_each_photo_whole_and_stacking(photos, size, workers):
    for number, file in enumerate(sorted(photos.glob("b/*.jpg"))):
        noise(45, 60, number).save(file)
    augment = AugmentConfig(crop="random_resized", flip=0.5)
    config = DataConfig("folder", photos, size=size, channels=3, augment=augment)
    train = load_data(config, seed=0).train
    preprocessing = train.preprocessing
    mean, std = np.array([preprocessing.mean, preprocessing.std])[..., None, None]
    levels = replace(preprocessing, mean=(0,) * 3, std=(1 / 255,) * 3)

    def plain(index, epoch):
        random = generator(0, "augment", epoch, index)
        with Image.open(train.name_of(index)) as image:
            values = Augmentation(augment, levels, random).apply(image)
        return values * np.float32(1 / (255 * std)) + np.float32(-mean / std)

    with Loader(train, 8, collate=Classification().collate, workers=workers) as loader:
        for epoch, batch in enumerate(loader.train_batches(0, 10)):
            order = generator(0, "shuffle", epoch).permutation(8)
            np.testing.assert_array_equal(batch["image"], [plain(index, epoch) for index in order])
            batch["image"][:] = 0  # It must not show when the memory is used again.


@pytest.mark.parametrize("copied", [False, True])
def test_a_collate_that_changes_the_samples_is_obeyed(photos, copied):
    def collate(samples):
        if copied:
            samples = copy.deepcopy(samples)
            samples[0]["image"] *= -1
        else:
            samples[0]["image"] = -samples[0]["image"]
        return Classification().collate(samples)

    config = DataConfig("folder", photos, size=32, augment=AugmentConfig(flip=0.5))
    train = load_data(config, seed=0).train
    plain, changed = (
        next(Loader(train, 4, collate=each).train_batches(0, 1))["image"]
        for each in (Classification().collate, collate)
    )
    np.testing.assert_array_equal(changed, [-plain[0], *plain[1:]])


def test_a_substitute_for_a_broken_photo_is_written_into_its_row(photos):
    config = DataConfig("folder", photos, size=32, on_error="skip", augment=AugmentConfig(flip=0.5))
    train = load_data(config, seed=0).train
    os.truncate(train.name_of(3), 100)

    def stack(samples):
        return {"image": np.stack([sample["image"] for sample in samples])}

    loaders = [Loader(train, 8, collate=each) for each in (stack, Classification().collate)]
    copied, in_place = (next(loader.train_batches(0, 1))["image"] for loader in loaders)
    np.testing.assert_array_equal(in_place, copied)
    assert list(loaders[1].skipped) == [train.name_of(3)]


def test_an_allocated_array_is_sent_without_a_copy():
    ours, theirs = Pipe()
    with ours, theirs, closing(SharedPickle()) as parcel:
        images = parcel.allocate((2, 3))
        parcel.store({"label": np.arange(2), "image": images})
        images[...] = 7
        parcel.send(theirs)
        batch = receive(ours)
    assert (batch["label"].tolist(), batch["image"].tolist()) == ([0, 1], [[7] * 3] * 2)


def test_memory_is_used_again_only_once_its_batch_is_dropped(photos):
    expected = list(batches(photos, 24, size=160))
    kept = {}
    for step, images in enumerate(batches(photos, 24, workers=1, size=160)):
        np.testing.assert_array_equal(images, expected[step])
        if step % 3 == 0:
            kept[step] = images[1:]
    for step, rows in kept.items():
        np.testing.assert_array_equal(rows, expected[step][1:])
