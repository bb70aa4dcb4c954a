import gzip
import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.data.helpers import contents, load, write_image, write_images
from unitrain.errors import DataError

LEVELS = {"train/cat/1.png": 1, "train/玫瑰/1.png": 2, "val/玫瑰/1.png": 3}


@pytest.fixture
def folder(tmp_path):
    return write_images(tmp_path / "packed" / "pets", LEVELS)


def pack(folder, kind):
    return Path(shutil.make_archive(folder.parent.parent / "pets", kind, folder.parent))


def member(name, kind=tarfile.REGTYPE, link=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, link
    return info


def tar_of(path, members):
    with tarfile.open(path, "w") as archive:
        for info in members:
            archive.addfile(info, io.BytesIO())
    return path


def files_in(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"]


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])
def test_an_archive_reads_like_its_folder(folder, kind):
    write_image(folder.parent / "__MACOSX/pets/._1.png", 9)
    (folder / "train/cat/2.png").symlink_to("1.png")
    (folder / "train/cat/3.png").hardlink_to(folder / "train/cat/1.png")
    splits = load("folder", pack(folder, kind))
    assert contents(splits.train) == [(1, 0), (1, 0), (1, 0), (2, 1)]
    assert splits.fingerprint == load("folder", folder).fingerprint


def test_an_archive_is_unpacked_again_only_when_it_changes(folder, cache):
    archive = pack(folder, "zip")
    load("folder", archive)
    unpacked = {path: path.stat().st_mtime_ns for path in files_in(cache)}
    load("folder", archive)
    assert {path: path.stat().st_mtime_ns for path in files_in(cache)} == unpacked
    write_image(folder / "val/cat/1.png", 4)
    assert contents(load("folder", pack(folder, "zip")).val) == [(4, 0), (3, 1)]


def test_a_zip_from_chinese_windows(folder, tmp_path):
    path = tmp_path / "pets.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name in LEVELS:
            archive.write(folder / name, name.replace("玫瑰", "ROSE").replace("/", "\\"))
    path.write_bytes(path.read_bytes().replace(b"ROSE", "玫瑰".encode("gbk")))
    assert load("folder", path).classes == ("cat", "玫瑰")


@pytest.mark.parametrize("name", ["../../../out", "a/../../../../out", "..\\..\\..\\out", "{}/out"])
def test_a_path_that_leads_outside_is_refused(tmp_path, cache, name):
    name = name.format(cache)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, b"")
    for path in (tmp_path / "a.zip", tar_of(tmp_path / "a.tar", [member("ok"), member(name)])):
        with pytest.raises(DataError, match="leads outside the archive"):
            load("folder", path)
    assert not files_in(cache)


@pytest.mark.parametrize(
    "members",
    [
        [member("up", tarfile.SYMTYPE, "../../..")],
        [member("up", tarfile.SYMTYPE, "../../.."), member("up/out")],
        [member("here", tarfile.SYMTYPE, "."), member("up", tarfile.SYMTYPE, "here/..")],
        [member("hard", tarfile.LNKTYPE, "../out")],
    ],
)
def test_a_link_that_leads_outside_is_refused(tmp_path, cache, members):
    with pytest.raises(DataError, match=r"leads outside|cannot be unpacked"):
        load("folder", tar_of(tmp_path / "a.tar", members))
    assert not files_in(cache)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_the_unpacked_size_is_limited(folder, cache, kind):
    (folder / "zeros").write_bytes(bytes(2_000_000))
    with pytest.raises(DataError, match=r"(?s)the limit is 0\.001 GB.*data\.max_unpacked_gb"):
        load("folder", pack(folder, kind), max_unpacked_gb=0.001)
    assert not files_in(cache)


def test_an_incredible_compression_is_refused_from_the_header(tmp_path):
    header = member("zeros")
    header.size = 5 * 10**9
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(header.tobuf()))
    with pytest.raises(DataError, match="5 GB or more, and the limit is 200 times its own size"):
        load("folder", tmp_path / "a.tar.gz")


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])
def test_a_half_copied_archive_is_refused_and_not_half_read(folder, cache, kind):
    archive = pack(folder, kind)
    cut = archive.stat().st_size - 6
    if kind == "tar":  # Between two members, where tarfile itself notices nothing.
        with tarfile.open(archive) as whole:
            cut = whole.getmembers()[-1].offset
    archive.write_bytes(archive.read_bytes()[:cut])
    with pytest.raises(DataError, match=r"cannot be unpacked|nor a whole"):
        load("folder", archive)
    assert not files_in(cache)
