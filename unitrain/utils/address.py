"""`obs://` and `s3://` addresses, and the places in the cache that stand for them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from unitrain.errors import ConfigError
from unitrain.utils.cache import cache_folder

# A Path folds the two slashes into one.
_ADDRESS = re.compile(r"(obs|s3):/+([^/]*)(.*)", re.IGNORECASE | re.DOTALL)
_BUCKET = re.compile(r"[a-z\d][\w.-]*", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Address:
    scheme: str
    bucket: str
    key: str = ""
    """An object or a folder, with no slash at either end."""

    @classmethod
    def parse(cls, path: object) -> Address | None:
        """Return None for anything but a path in a store."""
        if not isinstance(path, str | Path) or not (match := _ADDRESS.fullmatch(str(path))):
            return None
        scheme, bucket, key = match[1].lower(), match[2], match[3]
        parts = [part for part in key.split("/") if part not in ("", ".")]
        if not _BUCKET.fullmatch(bucket) or ".." in parts:
            # The text is not quoted, since some tools take keys in front of the bucket.
            raise ConfigError(
                f"A path that starts with {scheme}:// names no bucket, or has .. in it.",
                f"Write {scheme}://BUCKET/FOLDER. Credentials go in variables, not in the path.",
            )
        return cls(scheme, bucket, "/".join(parts))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> Address:
        return Address(self.scheme, self.bucket, self.prefix + name)

    @property
    def prefix(self) -> str:
        """What the keys in this folder start with."""
        return f"{self.key}/" if self.key else ""

    @property
    def parent(self) -> Address:
        return Address(self.scheme, self.bucket, self.key.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]


def copies_folder() -> Path:
    return cache_folder().absolute() / "stores"


def local_copy(address: Address, server: str, role: str) -> Path:
    """Each role has its own tree, so that reading a run never disturbs one that is training."""
    return copies_folder() / server / role / address.scheme / address.bucket / address.key


def portable(path: str | Path) -> str:
    """Return a path as it means the same from any folder, and a local copy as its address."""
    if address := Address.parse(path):
        return str(address)
    if Path(path).is_relative_to(copies_folder()):
        match Path(path).relative_to(copies_folder()).parts:
            case _, _, "obs" | "s3" as scheme, bucket, *key:
                return str(Address(scheme, bucket, "/".join(key)))
    return str(path.absolute() if isinstance(path, Path) else path)
