"""The folder of a sweep, on this machine or in a store. Each job writes its own subfolder."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from unitrain.cloud.connecting import open_store, server_name
from unitrain.cloud.staging import storage_of
from unitrain.config.schema import Config
from unitrain.engine.run_folder import fresh_folder
from unitrain.utils.address import Address, local_copy
from unitrain.utils.files import exclusive_lock


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.local = path
        """Where the sweep's own files are written, before `publish`."""

    def __truediv__(self, name: object) -> str:
        return str(self.local / str(name))

    def __str__(self) -> str:
        return str(self.local)

    def read(self, name: str) -> bytes | None:
        file = self.local / name
        return file.read_bytes() if file.is_file() else None

    def publish(self, name: str) -> None:
        """A local file is already where it belongs."""

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        with exclusive_lock(self.local / ".lock", f"Another sweep or run is using {self}."):
            yield


class _InStore(SweepFolder):
    def __init__(self, address: Address, config: Config) -> None:
        storage = storage_of(config)
        super().__init__(local_copy(address, server_name(address.scheme, storage), "sweeps"))
        self._address = address
        self._store = open_store(address.scheme, storage)

    def __truediv__(self, name: object) -> str:
        return str(self._address / str(name))

    def __str__(self) -> str:
        return str(self._address)

    def read(self, name: str) -> bytes | None:
        address = self._address / name
        entry = self._store.with_retries(lambda: self._store.entry(address))
        if entry is None:
            return None
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "copy")
            self._store.with_retries(
                lambda: self._store.download(address, entry, file, lambda _: None)
            )
            return file.read_bytes()

    def publish(self, name: str) -> None:
        self._store.with_retries(lambda: self._store.send(self.local / name, self._address / name))


def folder_of(config: Config) -> SweepFolder:
    address = Address.parse(config.out)
    return _InStore(address, config) if address else SweepFolder(config.out or fresh_folder())
