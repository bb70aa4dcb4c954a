"""A run folder whose home is a store: it trains in a local copy, which goes up as it grows."""

import contextlib
import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from unitrain.cloud.mirror import Mirror, Stamp, stamp_of, stamps_in
from unitrain.cloud.store import Entry, StorageError, Store, UnreachableError, UploadError
from unitrain.engine.callbacks import Callback, RunState
from unitrain.errors import UnitrainError
from unitrain.utils.address import Address
from unitrain.utils.files import exclusive_lock, writing

log = logging.getLogger(__name__)

JOB_FOLDER = "job"
"""Where `job submit` keeps the code and the platform its logs. It is no part of the run."""

_RECIPE = "checkpoints/recipe.json"
_OWN_FILES = "config.yaml", "metrics.jsonl", "summary.json"
_PROBE = ".unitrain-probe"
_REFUSALS_TO_STOP = 4
# In the ledger while a checkpoint goes up. The store may take it, and its answer may be lost.
_ON_ITS_WAY = "on its way"


def require_writable(store: Store, folder: Address) -> None:
    """Only a real upload tells: a store may show a bucket and yet refuse to write in it."""
    with tempfile.NamedTemporaryFile() as empty:
        store.with_retries(lambda: store.send(Path(empty.name), folder / _PROBE))
    # A policy may well allow no deleting.
    with contextlib.suppress(StorageError):
        store.delete(folder / _PROBE)


def run_files(store: Store, run: Address) -> dict[str, Entry]:
    entries = store.with_retries(lambda: store.list(run))
    return {name: entry for name, entry in entries.items() if name != _PROBE}


def _is_checkpoint(name: str) -> bool:
    return name.startswith("checkpoints/") and name.endswith(".safetensors")


class RemoteRun(Mirror):
    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with exclusive_lock(self.books / "lock", f"Another run is training in {self.address}."):
            yield

    def fetch(self) -> None:
        """Make the copy what the store has, unless the copy is the same run further on."""
        entries = run_files(self.store, self.address)
        require_writable(self.store, self.address)
        self.read_ledger()
        if any(map(_is_checkpoint, self._unsent())):
            news = [
                name
                for name, entry in entries.items()
                if _is_checkpoint(name)
                and self.ledger.get(name, [None])[0] not in (entry.version, _ON_ITS_WAY)
            ]
            if not news:
                log.info("%s is ahead of the store, so the run goes on from there.", self.folder)
                for name in self.ledger.keys() - entries.keys():
                    self.note(name, None)
                return
            aside = self.folder.with_name(f"{self.folder.name}.{time.time_ns()}")
            with writing(aside):
                self.folder.rename(aside)
            log.warning("The run has gone on elsewhere. What was not sent is kept in %s.", aside)
        is_run = any(name.startswith("checkpoints/") for name in entries)
        # Of a folder that is no run, the Trainer needs only what it must refuse to overwrite.
        wanted = {
            name: entry
            for name, entry in entries.items()
            if name in _OWN_FILES or (is_run and not name.startswith(f"{JOB_FOLDER}/"))
        }
        for name in (stamps_in(self.folder).keys() | self.ledger.keys()) - wanted.keys():
            self.remove(name)
        self.pull(wanted)

    def push(self) -> None:
        """Send what has changed, in an order that leaves a run to resume at every moment.

        A checkpoint counts lines of the log and names an earlier one as the best, so those go
        before it. Older checkpoints are deleted only once the newer ones are up.
        """
        outbox = self.books / "outbox"
        shutil.rmtree(outbox, ignore_errors=True)
        with writing(outbox):
            outbox.mkdir()
            checkpoints, frozen = self._freeze(outbox)
        for name in sorted(frozen, key=lambda name: (name != _RECIPE, _is_checkpoint(name), name)):
            file, stamp = frozen[name]
            if _is_checkpoint(name):
                self.note(name, (_ON_ITS_WAY, (0, 0)))
            self.note(name, (self.store.send(file, self.address / name).version, stamp))
            file.unlink()
        dropped = set(filter(_is_checkpoint, self.ledger)) - checkpoints
        for name in dropped if checkpoints else ():
            try:
                self.store.delete(self.address / name)
            except UnreachableError:
                raise
            except StorageError as error:
                log.warning("%s So that old checkpoint stays.", error.cause)
            self.note(name, None)

    def finish(self) -> None:
        try:
            self.store.with_retries(self.push)
        except UnitrainError as error:
            raise UploadError(
                f"{error.cause} The run's files are kept in {self.folder}.",
                f"{error.remedy} The same command then uploads them.",
            ) from None

    def _unsent(self, stamps: Mapping[str, Stamp] | None = None) -> list[str]:
        stamps = stamps_in(self.folder) if stamps is None else stamps
        return [name for name, stamp in stamps.items() if not self.has_copied(name, stamp)]

    def _freeze(self, outbox: Path) -> tuple[set[str], dict[str, tuple[Path, Stamp]]]:
        """Training goes on meanwhile: it appends to logs, and drops checkpoints."""
        while True:
            stamps, frozen = stamps_in(self.folder), {}
            checkpoints = set(filter(_is_checkpoint, stamps))
            unsent = self._unsent({name: stamps[name] for name in checkpoints})
            with contextlib.suppress(FileNotFoundError):
                for name in unsent:
                    frozen[name] = _snapshot(self.folder / name, outbox, link=True)
                break
        # The other files are looked at afterwards, so that the log reaches every checkpoint.
        for name in self._unsent():
            if not _is_checkpoint(name):
                with contextlib.suppress(FileNotFoundError):
                    frozen[name] = _snapshot(self.folder / name, outbox, link=False)
        return checkpoints, frozen


def _snapshot(file: Path, outbox: Path, *, link: bool) -> tuple[Path, Stamp]:
    stamp, copy = stamp_of(file), Path(tempfile.mkdtemp(dir=outbox), "file")
    if link:
        with contextlib.suppress(OSError):
            os.link(file, copy)
    if not copy.exists():
        shutil.copyfile(file, copy)
    return copy, stamp


class Upload(Callback):
    """Sends the run folder in the background. The last upload is left to `RemoteRun.finish`."""

    def __init__(self, remote: RemoteRun) -> None:
        self.refusal: UnitrainError | None = None
        """What stopped the training, since nothing more of it could have been kept."""
        self._remote = remote
        self._due = threading.Event()
        self._ended = False

    def on_start(self, run: RunState) -> None:
        self._thread = threading.Thread(target=self._keep_sending, args=(run,), daemon=True)
        self._thread.start()

    def on_save(self, run: RunState, checkpoint: Path) -> None:
        self._due.set()

    def on_end(self, run: RunState) -> None:
        self._ended = True
        self._due.set()
        self._thread.join()

    def _keep_sending(self, run: RunState) -> None:
        every, failures, refusals = self._remote.store.config.upload_every, 0, 0
        while True:
            self._due.wait(min(every, 2 ** min(failures, 5)) if failures else every)
            self._due.clear()
            if self._ended:
                return
            try:
                self._remote.push()
            except UnitrainError as error:
                if not failures:
                    log.warning("%s Training goes on, and the upload is tried again.", error.cause)
                failures += 1
                refusals = 0 if isinstance(error, UnreachableError) else refusals + 1
                if refusals == _REFUSALS_TO_STOP:
                    self.refusal, run.stop = error, True
                    return
            else:
                if failures:
                    log.info("The upload to %s has caught up.", self._remote.address)
                failures = refusals = 0
