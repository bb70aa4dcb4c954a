"""Giving a command local paths in place of those in a store, and sending back what it writes."""

import contextlib
import dataclasses
import functools
import logging
import operator
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import filelock

from unitrain.cloud.connecting import open_store, server_name
from unitrain.cloud.mirror import Mirror, stamps_in
from unitrain.cloud.remote_run import RemoteRun, Upload, require_writable
from unitrain.cloud.store import StorageError, Store, UploadError, nothing_at
from unitrain.config.cloud import StorageConfig
from unitrain.config.schema import Config
from unitrain.config.targets import Target
from unitrain.distributed.placement import Placement
from unitrain.engine.callbacks import Callback
from unitrain.engine.checkpoint import base_sources
from unitrain.models.formats.model_configs import CONFIG_FILE, PROCESSOR_FILE
from unitrain.utils.address import Address, local_copy

log = logging.getLogger(__name__)

_HANDED_DOWN = "UNITRAIN_STAGED"
READ = (
    *("data.root", "data.label_names", "model.pretrained", "run", "artifact", "input"),
    *("checkpoint.base", "model.lora.adapters", "data.chat_template"),
)


class Staging(contextlib.ExitStack):
    """On leaving, it uploads whatever is not in the store yet, and raises if that fails."""

    def __init__(self, config: Config, placement: Placement) -> None:
        super().__init__()
        self.config = config
        self._placement = placement
        self._storage = storage_of(config)
        self._started = time.time_ns()
        self._staged_by_parent = os.environ.pop(_HANDED_DOWN, None) is not None
        self._remote: RemoteRun | None = None
        self._upload: Upload | None = None
        self._store = functools.cache(lambda scheme: open_store(scheme, self._storage))

    def __exit__(self, *raised: Any) -> Literal[False]:
        try:
            super().__exit__(*raised)
        except UploadError as error:
            if raised[0] is None:
                raise
            # What ended the command must not be hidden by this.
            log.warning("%s", error)
        return False

    def localise(self, *, with_data: bool) -> Config:
        """What is written is checked first, since staging the data may take hours."""
        if out := Address.parse(self.config.out):
            self._replace("out", self._run_folder(out))
        for key in ("output", "pictures", "masks", "coco_results"):
            if output := Address.parse(getattr(self.config, key)):
                folder = self._local(output.parent, "results")
                self._send_afterwards(folder, output.parent)
                self._replace(key, folder / output.name)
        for key in READ:
            if with_data or not key.startswith("data."):
                self.localise_input(key)
        self._localise_base()
        return self.config

    def _localise_base(self) -> None:
        """The run that is read may have left its frozen weights in a store."""
        run = self.config.run or self.config.model.pretrained
        if run and not self.config.checkpoint.base:
            addresses = filter(Address.parse, base_sources(Path(run).expanduser()))
            if address := min(addresses, default=None):
                self._replace("checkpoint.base", address)
                self.localise_input("checkpoint.base")

    def localise_input(self, key: str) -> None:
        value = setting(self.config, key)
        if address := Address.parse(value):
            self._replace(key, type(value)(self.stage(address, key)))

    def stage(self, address: Address, key: str) -> Path:
        """Return an up-to-date copy. Of a host's processes, one makes it and the others wait."""
        path = self._local(address, "copies")
        if self._staged_by_parent:
            return path
        store = self._store(address.scheme)
        books = Mirror(store, address, path).books
        with self._turn(books / "lock", address):
            done = books / f"{key}.done"
            is_fresh = done.exists() and done.stat().st_mtime_ns >= self._started
            if not (is_fresh and self._placement.world > 1):
                _copy(store, address, path, key)
                done.touch()
        return path

    def send_new_files_of(self, run: Address) -> None:
        self._send_afterwards(self._local(run, "copies"), run)

    @contextlib.contextmanager
    def handed_down(self) -> Iterator[None]:
        """Workers that are launched meanwhile find everything staged."""
        os.environ[_HANDED_DOWN] = "1"
        try:
            yield
        finally:
            os.environ.pop(_HANDED_DOWN, None)

    def callbacks(self) -> tuple[Callback, ...]:
        if self._remote is None:
            return ()
        self._upload = Upload(self._remote)
        return (self._upload,)

    def _run_folder(self, address: Address) -> Path:
        folder = self._local(address, "runs")
        placement = self._placement
        if placement.rank or (placement.world == 1 and self.config.node_rank):
            return folder
        remote = self._remote = RemoteRun(self._store(address.scheme), address, folder)
        if self._staged_by_parent:
            remote.read_ledger()
        else:
            self.enter_context(remote.held())
            remote.fetch()
        self.callback(self._finish, remote)
        return folder

    def _finish(self, remote: RemoteRun) -> None:
        # A launcher may kill a worker that lingers, so the last upload is its parent's.
        if not self._staged_by_parent:
            remote.read_ledger()
            remote.finish()
            if remote.ledger:
                log.info("The store has the run: %s", remote.address)
        if self._upload and (refusal := self._upload.refusal):
            raise UploadError(
                f"{refusal.cause} So the training was stopped.",
                f"{refusal.remedy} The same command resumes it.",
            )

    def _send_afterwards(self, folder: Path, address: Address) -> None:
        store = self._store(address.scheme)
        require_writable(store, address)
        self.callback(_send_changes, store, folder, address, stamps_in(folder))

    @contextlib.contextmanager
    def _turn(self, file: Path, address: Address) -> Iterator[None]:
        """The lock is the system's, so a process that was killed leaves none behind."""
        lock, timeout = filelock.FileLock(file), self._storage.timeout
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(blocking=False)
        if not lock.is_locked:
            log.info("Waiting for another process to stage %s.", address)
            try:
                lock.acquire(timeout)
            except filelock.Timeout:
                raise StorageError(
                    f"Another process has been staging {address} for over {timeout:g} s.",
                    "Raise storage.timeout, or store the data as one archive.",
                ) from None
        try:
            yield
        finally:
            lock.release()

    def _local(self, address: Address, role: str) -> Path:
        return local_copy(address, server_name(address.scheme, self._storage), role)

    def _replace(self, key: str, value: Any) -> None:
        section, _, name = key.rpartition(".")
        if name in self.config.replaced.get(section, {}):
            target = Target({**self.config.replaced[section], name: value})
            key, value = "replaced", {**self.config.replaced, section: target}
        self.config = _with_setting(self.config, key, value)


def _with_setting(settings: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    value = _with_setting(getattr(settings, name), rest, value) if rest else value
    return dataclasses.replace(settings, **{name: value})


def staged_data(config: Config) -> Config:
    """Stage data that became known only while the command ran."""
    staging = Staging(config, Placement())
    for key in READ[:2]:
        staging.localise_input(key)
    return staging.config


def setting(config: Config, key: str) -> Any:
    """A section with a `_target_` has its keys, such as data.root, among that one's arguments."""
    section, _, name = key.rpartition(".")
    own = operator.attrgetter(key)(config)
    return config.replaced.get(section, Target()).get(name, own)


def storage_of(config: Config) -> StorageConfig:
    return dataclasses.replace(config.storage, region=config.storage.region or config.job.region)


def _copy(store: Store, address: Address, path: Path, key: str) -> None:
    present = stamps_in(path)
    if entries := store.with_retries(lambda: store.list_for_copy(address, present)):
        mirror = Mirror(store, address, path)
        is_run = key in ("run", "model.pretrained") and "checkpoints/recipe.json" in entries
        # A run's events and profiles are not read, and what is exported into its copy stays.
        matters = ("checkpoints/", "config.yaml") if is_run else ""
        entries = {name: entry for name, entry in entries.items() if name.startswith(matters)}
        stale = [name for name in present if name.startswith(matters)]
    else:
        mirror = Mirror(store, address.parent, path.parent, address.name)
        stale = [address.name, *_companions(address.name, key)] if address.key else []
        found = {
            n: store.with_retries(functools.partial(store.entry, address.parent / n)) for n in stale
        }
        entries = {name: entry for name, entry in found.items() if entry}
        if address.name not in entries:
            raise nothing_at(key, address)
    mirror.read_ledger()
    for name in set(stale) - entries.keys():
        mirror.remove(name)
    mirror.pull(entries)


def _companions(name: str, key: str) -> list[str]:
    """Weights have their description beside them, and some exported models their card."""
    beside = {"model.pretrained": [CONFIG_FILE, PROCESSOR_FILE], "artifact": [f"{name}.json"]}
    return beside.get(key, [])


def _send_changes(store: Store, folder: Path, address: Address, before: dict[str, Any]) -> None:
    for name, stamp in sorted(stamps_in(folder).items()):
        if before.get(name) != stamp:
            try:
                store.with_retries(functools.partial(store.send, folder / name, address / name))
            except StorageError as error:
                raise UploadError(
                    f"{error.cause} The file is kept as {folder / name}.", error.remedy
                ) from None
            log.info("Uploaded %s", address / name)
