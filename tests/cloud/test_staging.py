"""Copying from a store."""

import importlib.machinery
import ipaddress
import os
import shutil
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import psutil
import pytest

from tests.cloud import seaweed
from tests.toys import blobs, on_base, trainer_for, write_base
from unitrain.cloud import s3
from unitrain.cloud.connecting import open_store
from unitrain.cloud.mirror import Mirror
from unitrain.cloud.staging import Staging
from unitrain.cloud.store import Entry, StorageError, UnreachableError
from unitrain.config.cloud import StorageConfig
from unitrain.config.loading import load_config
from unitrain.distributed.placement import Placement
from unitrain.engine.checkpoint import Checkpoints
from unitrain.errors import CheckpointError
from unitrain.utils.address import Address


def staging(*words, world=1):
    return Staging(load_config(words).config, Placement(world=world))


def stage(url, *words, key="data.root"):
    return staging(*words).stage(Address.parse(url), key)


def content(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


@pytest.fixture
def reads(monkeypatch):
    """The names of the objects, or of parts of them, that have been downloaded."""
    names, read = [], s3.S3Store._read

    def counted(self, address, entry, **part):
        data = read(self, address, entry, **part)
        names.append(address.name)
        return data

    monkeypatch.setattr(s3.S3Store, "_read", counted)
    return names


def test_the_test_server_stays_on_loopback(server):
    connections = psutil.Process(server.process.pid).net_connections()
    ends = [end.ip for each in connections for end in (each.laddr, each.raddr) if end]
    assert ends
    assert all(ipaddress.ip_address(ip).is_loopback for ip in ends)


def test_1001_keys_are_copied_whole_and_no_neighbour_with_them(store):
    files = {f"c{n % 3}/花 {n}+%20.txt": str(n).encode() for n in range(1001)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: store.put(f"data/{name}", files[name]), files))
    store.put("data2/other", b"other")
    store.put("data/empty/", b"")
    assert content(stage(store / "data")) == files


def test_a_copy_follows_the_store_and_fetches_only_what_differs(store, reads):
    for name in ("a/same", "a/changed", "a/damaged", "b/gone"):
        store.put(f"data/{name}", b"old")
    folder = stage(store / "data")
    store.put("data/a/changed", b"new")
    store.delete("data/b/gone")
    (folder / "a/damaged").write_bytes(b"o")
    reads.clear()
    stage(store / "data")
    assert content(folder) == {"a/same": b"old", "a/changed": b"new", "a/damaged": b"old"}
    assert sorted(reads) == ["changed", "damaged"]
    assert not (folder / "b").exists()


def test_a_large_file_resumes_where_it_broke_off(store, reads, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 100_000)
    data = os.urandom(950_000)
    store.put("big.tar", data)
    store.relay.bytes_left = 450_000
    with pytest.raises(UnreachableError):
        stage(store / "big.tar", "storage.patience=0", "storage.workers=1")
    assert len(reads) == 4
    store.relay.away = False
    assert stage(store / "big.tar").read_bytes() == data
    assert len(reads) == 10


def test_a_download_waits_for_a_store_that_goes_away(store, caplog):
    files = {str(n): os.urandom(50_000) for n in range(6)}
    for name, data in files.items():
        store.put(f"data/{name}", data)
    store.relay.bytes_left = 120_000
    with ThreadPoolExecutor() as pool:
        copy = pool.submit(staging().stage, Address.parse(store / "data"), "data.root")
        while "Trying again" not in caplog.text:
            assert not copy.done()
            time.sleep(0.05)
        store.relay.away = False
        assert content(copy.result()) == files


def test_of_a_hosts_processes_one_copies_and_the_others_wait(store, reads, photos):
    store.put_folder("data", photos)
    ranks, address = [staging(world=3) for _ in range(3)], Address.parse(store / "data")
    with ThreadPoolExecutor(3) as pool:
        seen = list(pool.map(lambda rank: content(rank.stage(address, "data.root")), ranks))
    assert seen == [content(photos)] * 3
    assert len(reads) == 40
    (books,) = Path("cache/stores/books").iterdir()
    holder = filelock.FileLock(books / "lock")
    with holder, pytest.raises(StorageError, match=r"storage\.timeout"):
        stage(store / "data", "storage.timeout=0.1")


def test_weights_bring_their_description(store):
    for name in ("model.safetensors", "config.json", "other.safetensors"):
        store.put(f"weights/{name}", b"x")
    path = stage(store / "weights/model.safetensors", key="model.pretrained")
    assert sorted(content(path.parent)) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize("name", ["../out", "a/../../out", "{here}/out", "a//b", "./a"])
def test_a_key_cannot_lead_out_of_the_folder(store, tmp_path, name):
    """SeaweedFS tidies such keys, but OBS and S3 keep them."""
    mirror = Mirror(open_store("obs", StorageConfig()), Address.parse(store / "d"), tmp_path / "in")
    with pytest.raises(StorageError, match="no path inside a folder"):
        mirror.pull({"fine": Entry(1, "v"), name.format(here=tmp_path): Entry(1, "v")})
    assert not (tmp_path / "out").exists()
    assert not (tmp_path / "in").exists()


def test_obs_is_addressed_by_host_and_gets_no_checksums(store, monkeypatch):
    headers, opened = [], open_store("obs", StorageConfig())
    opened.client.meta.events.register(
        "before-send", lambda request, **_: headers.extend(request.headers)
    )
    Path("file").write_bytes(b"content")
    opened.send(Path("file"), Address.parse(store / "file"))
    assert "Authorization" in headers
    assert not [name for name in headers if "checksum" in name.lower() or "trailer" in name.lower()]
    monkeypatch.delenv("S3_ENDPOINT")
    # Signing a URL contacts nothing.
    client = open_store("obs", StorageConfig(region="cn-north-4")).client
    url = client.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "key"})
    assert url.startswith("https://bucket.obs.cn-north-4.myhuaweicloud.com/key?")


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        ("data.root=obs://no-such-bucket/a", {}, "NoSuchBucket"),
        ("data.root={store}/nothing", {}, "the store has nothing there"),
        ("data.root={store}/a", {"HUAWEICLOUD_SDK_SK": "dummy-wrong"}, "SignatureDoesNotMatch"),
        ("data.root={store}/a", {"HUAWEICLOUD_SDK_AK": "dummy-wrong"}, "InvalidAccessKeyId"),
        ("data.root={store}/a", {"HUAWEICLOUD_SDK_SK": ""}, "There are no credentials"),
        ("data.root={store}/a", {"S3_ENDPOINT": ""}, "Set storage.region"),
        ("out=obs://no-such-bucket/a", {}, "NoSuchBucket"),
        (
            "out={store}/run",
            dict(zip(("HUAWEICLOUD_SDK_AK", "HUAWEICLOUD_SDK_SK"), seaweed.READER, strict=True)),
            "would not write",
        ),
    ],
)
def test_a_mistake_is_reported_before_training(cli, store, monkeypatch, words, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = cli("data=folder", words.format(store=store / ""), code=2)
    assert message in result.err
    assert len(result.err.splitlines()) == 2
    assert "dummy" not in result.err
    assert not result.out


def test_a_store_that_never_answered_is_not_waited_for(cli, store):
    store.relay.away = True
    assert "does not answer" in cli(f"out={store / 'run'}", code=2).err


class FakeMoxing:
    """`moxing.file` over a folder, as its manual describes it. The real one needs ModelArts."""

    class MoxFileNotExistsException(Exception):  # noqa: N818
        pass

    def _path(self, url):
        return Path(url.replace("s3://", "obs/"))

    def exists(self, url):
        return self._path(url).exists()

    def is_directory(self, url):
        return self._path(url).is_dir()

    def list_directory(self, url, recursive):
        return [str(path.relative_to(self._path(url))) for path in self._path(url).rglob("*")]

    def stat(self, url):
        if not self.exists(url):
            raise self.MoxFileNotExistsException
        status, folder = self._path(url).stat(), self.is_directory(url)
        return types.SimpleNamespace(
            length=status.st_size, mtime_nsec=status.st_mtime_ns, is_directory=folder
        )

    def copy(self, source, target):
        self._path(target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(self._path(source), self._path(target))

    def remove(self, url, recursive):
        self._path(url).unlink()


def test_without_keys_the_platforms_moxing_does_the_copying(cli, photos, monkeypatch):
    moxing = types.ModuleType("moxing")
    moxing.__spec__ = importlib.machinery.ModuleSpec("moxing", None)
    monkeypatch.setitem(sys.modules, "moxing", moxing)
    shutil.copytree(photos, "obs/bucket/data")
    words = "check-data", "data=folder", "data.root=obs://bucket/data", "output=obs://bucket/a.png"
    assert "There are no credentials" in cli(*words, code=2).err
    moxing.file = FakeMoxing()
    assert "玫瑰 a+b" in cli(*words).out
    assert sorted(path.name for path in Path("obs/bucket").iterdir()) == ["a.png", "data"]


def test_moxing_is_not_asked_about_each_new_file_and_a_change_is_still_seen(monkeypatch):
    moxing = types.ModuleType("moxing")
    moxing.__spec__, moxing.file = importlib.machinery.ModuleSpec("moxing", None), FakeMoxing()
    monkeypatch.setitem(sys.modules, "moxing", moxing)
    asked, copied, stat, copy = [], [], moxing.file.stat, moxing.file.copy
    moxing.file.stat = lambda url: asked.append(Path(url).name) or stat(url)
    moxing.file.copy = lambda url, to: copied.append(Path(url).name) or copy(url, to)
    data, yesterday = Path("obs/bucket/data"), time.time() - 86400
    for name in ("a", "empty", "v1.0"):
        (data / name).mkdir(parents=True)
    for file in (data / "labels.txt", *(data / f"a/{number}.jpg" for number in range(200))):
        file.write_text("old")
        os.utime(file, (yesterday, yesterday))
    assert content(stage("obs://bucket/data")) == content(data)
    assert sorted(asked) == ["empty", "labels.txt", "v1.0"]

    for name, text in (("a/0.jpg", "new"), ("a/1.jpg", "longer"), ("a/200.jpg", "added")):
        (data / name).write_text(text)
    os.utime(data / "a/1.jpg", (yesterday, yesterday))
    # The store's clock is ten minutes behind.
    os.utime(data / "a/0.jpg", (time.time() - 600,) * 2)
    (data / "a/2.jpg").unlink()
    copied.clear()
    assert content(stage("obs://bucket/data")) == content(data)
    assert sorted(copied) == ["0.jpg", "1.jpg", "200.jpg"]


@pytest.mark.parametrize("backend_name", ["paddle"])
def test_a_run_in_a_store_resumes_on_an_empty_disk(cli, photos, monkeypatch, backend_name):
    moxing = types.ModuleType("moxing")
    moxing.__spec__, moxing.file = importlib.machinery.ModuleSpec("moxing", None), FakeMoxing()
    monkeypatch.setitem(sys.modules, "moxing", moxing)
    shutil.copytree(photos, "obs/bucket/data")
    words = f"backend={backend_name} data=folder data.root=obs://bucket/data out=obs://bucket/run"
    words += " data.batch_size=8 train.epochs=1"
    cli(*words.split(), "train.stop_after=2")
    shutil.rmtree("cache")
    assert "Resuming after step 2" in cli(*words.split()).out
    assert Path("obs/bucket/run/checkpoints/step-00000004.safetensors").is_file()


@pytest.mark.only_on("paddle")
def test_a_staged_base_is_named_by_its_address_and_fetched_again(backend, store, tmp_path):
    for file in write_base(tmp_path / "base").iterdir():
        store.put(f"base/{file.name}", file.read_bytes())
    copy, run = stage(store / "base", key="model.pretrained"), tmp_path / "run"
    trainer = trainer_for(backend, run, on_base(copy))
    trainer.fit(blobs(8), steps=1, batch_size=8, workers=0)
    shutil.rmtree(copy)
    with pytest.raises(CheckpointError, match=f"from {store / 'base'}, which only the command"):
        Checkpoints(run).load("last").weights()
    base = staging(f"run={run}").localise(with_data=False).checkpoint.base
    found = Checkpoints(run, base).load("last").weights()["1.weight"]
    assert found.tolist() == trainer.model[1].weight.numpy().tolist()
