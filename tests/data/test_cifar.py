import hashlib
import io
import os
import pickle
import shutil
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.data.helpers import contents, load, pixels_of, write_files, write_images
from unitrain.data.images.formats import cifar
from unitrain.errors import DataError

PLANES = np.random.default_rng(0).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)
LABELS = [2, 0, 1, 1, 0, 2]
NAMES = ("airplane", "automobile", "bird")
CIFAR10 = {**{f"data_batch_{i + 1}": slice(i, i + 1) for i in range(5)}, "test_batch": slice(5, 6)}
CIFAR100 = {"train": slice(0, 5), "test": slice(5, 6)}


def binary(batches, names_file, coarse_label=b""):
    records = [coarse_label + bytes([y]) + x.tobytes() for x, y in zip(PLANES, LABELS, strict=True)]
    files = {f"{name}.bin": b"".join(records[rows]) for name, rows in batches.items()}
    return {**files, names_file: "\n".join(NAMES).encode() + b"\n\n"}


def pickled(batches, names_file, prefix, dumps):
    files = {
        name: {b"data": PLANES[rows].reshape(-1, 3072), prefix + b"labels": LABELS[rows]}
        for name, rows in batches.items()
    }
    files[names_file] = {prefix + b"label_names": [name.encode() for name in NAMES]}
    return {name: dumps(content) for name, content in files.items()}


class Python2Pickler(pickle._Pickler):
    """Writes bytes as Python 2 wrote its strings, which is how the published files have them."""

    def save_string(self, content):
        self.write(pickle.BINSTRING + struct.pack("<i", len(content)) + content)

    dispatch = pickle._Pickler.dispatch | {bytes: save_string}

    @classmethod
    def dumps(cls, content):
        file = io.BytesIO()
        cls(file, protocol=2).dump(content)
        return file.getvalue()


def protocol(number):
    return partial(pickle.dumps, protocol=number)


VERSIONS = {
    "cifar10 binary": binary(CIFAR10, "batches.meta.txt"),
    "cifar100 binary": binary(CIFAR100, "fine_label_names.txt", coarse_label=b"\x13"),
    "cifar10 python 2": pickled(CIFAR10, "batches.meta", b"", Python2Pickler.dumps),
    "cifar100 python 2": pickled(CIFAR100, "meta", b"fine_", Python2Pickler.dumps),
    **{
        f"cifar10 protocol {n}": pickled(CIFAR10, "batches.meta", b"", protocol(n))
        for n in (2, 4, 5)
    },
}


def assert_holds_the_arrays(splits):
    samples = [splits.train[index] for index in range(5)] + [splits.val[0]]
    np.testing.assert_array_equal([pixels_of(sample) for sample in samples], PLANES)
    assert [sample["label"] for sample in samples] == LABELS
    assert splits.classes == NAMES


@pytest.mark.parametrize("version", VERSIONS)
def test_each_version_gives_its_pixels_labels_and_names(tmp_path, version):
    write_files(tmp_path / "cifar-batches", VERSIONS[version])
    assert_holds_the_arrays(load(version.split()[0], tmp_path))


def test_without_a_root_the_archive_is_downloaded_and_unpacked(server, tmp_path, monkeypatch):
    folder, url = server
    write_files(tmp_path / "cifar-10-batches-bin", VERSIONS["cifar10 binary"])
    archive = shutil.make_archive(
        folder / "cifar-10-binary", "gztar", tmp_path, "cifar-10-batches-bin"
    )
    checksum = hashlib.sha256(Path(archive).read_bytes()).hexdigest()
    monkeypatch.setattr(cifar, "URL", url)
    monkeypatch.setitem(cifar.CIFAR, "cifar10", replace(cifar.CIFAR["cifar10"], sha256=checksum))
    assert_holds_the_arrays(load("cifar10", None))


def test_a_copy_made_of_image_files_is_read_as_folders(tmp_path):
    write_images(tmp_path, {"train/bird/1.jpg": 1, "train/cat/1.jpg": 2, "test/cat/1.jpg": 3})
    assert contents(load("cifar10", tmp_path).val) == [(3, 1)]


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    files = {**VERSIONS["cifar10 protocol 4"], "test_batch": pickle.dumps({"data": MakesAFolder()})}
    with pytest.raises(DataError, match=r"test_batch is not .* it asks to run \w+\.mkdir"):
        load("cifar10", write_files(tmp_path, files))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("version", "name"),
    [("cifar10 binary", "data_batch_3.bin"), ("cifar10 python 2", "data_batch_3")],
)
def test_a_cut_or_missing_batch_is_refused_by_name(tmp_path, version, name):
    write_files(tmp_path, {**VERSIONS[version], name: VERSIONS[version][name][:-9]})
    with pytest.raises(DataError, match=f"{name} is not"):
        load("cifar10", tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(DataError, match=f"{name} is missing"):
        load("cifar10", tmp_path)
