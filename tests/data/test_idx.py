import gzip
import hashlib
import struct

import numpy as np
import pytest

from tests.data.helpers import idx_bytes, idx_files, load, pixels_of, write_files
from unitrain.data.images.formats import fashion_mnist
from unitrain.errors import DataError

PIXELS = np.random.default_rng(0).integers(256, size=(4, 5, 7), dtype=np.uint8)
LABELS = [2, 0, 1, 1]
FILES = idx_files(PIXELS, LABELS)
TRAIN_IMAGES = "train-images-idx3-ubyte.gz"


def assert_holds_the_arrays(dataset):
    np.testing.assert_array_equal([pixels_of(dataset[i])[0] for i in range(4)], PIXELS)
    assert [dataset[i]["label"] for i in range(len(dataset))] == LABELS


@pytest.mark.parametrize(
    "files",
    [
        FILES,
        {name: gzip.decompress(content) for name, content in FILES.items()},
        {n[:-3].replace("-idx", ".idx"): gzip.decompress(c) for n, c in FILES.items()},
    ],
    ids=["gzipped", "unzipped by a browser", "dotted"],
)
def test_idx_files_give_their_pixels_and_labels(tmp_path, files):
    splits = load("idx", write_files(tmp_path, files))
    assert_holds_the_arrays(splits.train)
    assert_holds_the_arrays(splits.val)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FILES[TRAIN_IMAGES][:-20], "cannot be read"),
        (idx_bytes(PIXELS)[:-1], "does not hold the array"),
        (idx_bytes(PIXELS[:3]), "has 3 images, but .* has 4 labels"),
        (b"<html>Not found</html>", "not an IDX file"),
        (struct.pack(">4I", 0x803, 2**31, 2**10, 2**10), "the limit is 200 GB"),
    ],
    ids=["cut gzip", "cut array", "too few", "html", "vast"],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, content, message):
    with pytest.raises(DataError, match=f"{TRAIN_IMAGES}.* {message}"):
        load("idx", write_files(tmp_path, {**FILES, TRAIN_IMAGES: content}))


def test_the_sample_is_balanced_and_small():
    splits = load("sample", None)
    assert np.bincount(splits.train.examples.labels).tolist() == [350] * 10
    assert np.bincount(splits.val.examples.labels).tolist() == [100] * 10
    assert sum(file.stat().st_size for file in fashion_mnist.SAMPLE.iterdir()) <= 2_000_000


@pytest.mark.skipif(not fashion_mnist.DEBIAN_COPY.exists(), reason="no dataset-fashion-mnist")
def test_debians_copy_is_found_and_begins_like_the_sample():
    full, sample = load("fashion_mnist", None), load("sample", None)
    assert (len(full.train), len(full.val)) == (60_000, 10_000)
    assert full.classes[full.train[0]["label"]] == "Ankle boot"
    for index in range(100):
        np.testing.assert_equal(sample.train[index], full.train[index])


@pytest.fixture
def mirror(server, monkeypatch, tmp_path):
    folder, url = server
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
    monkeypatch.setattr(fashion_mnist, "DEBIAN_COPY", tmp_path / "absent")
    monkeypatch.setattr(fashion_mnist, "URL", url)
    monkeypatch.setattr(fashion_mnist, "CHECKSUMS", checksums)
    return write_files(folder, FILES)


def test_fashion_mnist_is_downloaded_once(mirror):
    assert_holds_the_arrays(load("fashion_mnist", None).train)
    (mirror / TRAIN_IMAGES).unlink()
    assert_holds_the_arrays(load("fashion_mnist", None).train)


def test_data_root_is_used_without_a_download(mirror, cache):
    assert_holds_the_arrays(load("fashion_mnist", mirror).train)
    assert not list(cache.iterdir())


def test_a_failed_download_is_explained_and_not_kept(mirror):
    (mirror / TRAIN_IMAGES).unlink()
    with pytest.raises(DataError, match=r"(?s)cannot be downloaded.*404.*data\.root"):
        load("fashion_mnist", None)
    (mirror / TRAIN_IMAGES).write_bytes(b"a proxy's login page")
    with pytest.raises(DataError, match="expected checksum"):
        load("fashion_mnist", None)
    write_files(mirror, FILES)
    assert_holds_the_arrays(load("fashion_mnist", None).train)
