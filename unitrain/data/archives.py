"""Zip and tar archives, unpacked once into the cache.

Members are written here and not by `extractall`, whose safety depends on the Python version.
"""

import hashlib
import logging
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from unitrain.data.limits import check_unpacked_size
from unitrain.data.listing import decoded_names, visible_entries
from unitrain.errors import DataError
from unitrain.utils.cache import cached

logger = logging.getLogger(__name__)

_ZIP_UTF8_FLAG = 0x800
# zipfile raises RuntimeError for a password or an unknown compression.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def unpack(archive: Path, max_bytes: float) -> Path:
    """Return the folder that holds the archive's data, inside any folders that only wrap it."""
    status = archive.stat()
    identity = ascii((str(archive.resolve()), status.st_size, status.st_mtime_ns))
    name = f"unpacked/{archive.name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    folder = cached(name, lambda target: _Unpacker(archive, target, max_bytes).run())
    while len(entries := visible_entries(folder)) == 1:
        if not entries[0].is_dir(follow_symlinks=False) or _is_split(entries[0].name):
            break
        folder = Path(entries[0])
    return folder


def _is_split(name: str) -> bool:
    return name.lower() in ("train", "val", "valid", "validation", "validation_preprocess", "test")


class _Unpacker:
    def __init__(self, archive: Path, target: Path, max_bytes: float) -> None:
        self._archive = archive
        self._target = target.resolve()
        self._max_bytes = max_bytes
        self._links: dict[str, str] = {}

    def run(self) -> None:
        logger.info("Unpacking %s", self._archive)
        self._target.mkdir()
        try:
            # Tar goes first: one that ends with a zip file in it also passes for a zip file.
            if tarfile.is_tarfile(self._archive):
                self._unpack_tar()
            elif zipfile.is_zipfile(self._archive):
                self._unpack_zip()
            else:
                raise DataError(
                    f"{self._archive} is neither a folder nor a whole .zip or .tar archive.",
                    "Set data.root to the data's folder or archive, not to one of its files.",
                )
            self._make_links()
        except (*_DAMAGE, OSError) as error:
            raise DataError(
                f"{self._archive} cannot be unpacked: {error}.",
                "Copy it again if it is damaged, or set UNITRAIN_CACHE to a disk with more room.",
            ) from error

    def _unpack_zip(self) -> None:
        with zipfile.ZipFile(self._archive) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            check_unpacked_size(self._archive, size, self._max_bytes)
            for name, member in zip(_zip_names(members), members, strict=True):
                if stat.S_ISLNK(member.external_attr >> 16):
                    self._links[name] = os.fsdecode(archive.read(member))
                elif not name.endswith(("/", "\\")):
                    self._write(name, archive.open(member))

    def _unpack_tar(self) -> None:
        size = 0
        with tarfile.open(self._archive) as archive:
            for member in archive:
                size += tarfile.BLOCKSIZE + member.size
                check_unpacked_size(self._archive, size, self._max_bytes)
                if member.issym():
                    self._links[member.name] = member.linkname
                elif member.islnk():
                    self._path(member.name).hardlink_to(self._path(member.linkname))
                elif content := archive.extractfile(member):
                    self._write(member.name, content)
            # tarfile takes a cut or damaged header for the end. A true end has more zeros after
            # it, and reading those also makes gzip verify its checksum.
            if set(archive.fileobj.read(1 << 20)) != {0}:
                raise tarfile.ReadError("it is cut short or damaged")

    def _write(self, name: str, content: IO[bytes]) -> None:
        with content, self._path(name).open("wb") as file:
            shutil.copyfileobj(content, file)

    def _make_links(self) -> None:
        """Links come last, so that no file is written through one."""
        # Every folder is made before any link, so no link is made through another one either.
        paths = [self._path(name) for name in self._links]
        for path, destination in zip(paths, self._links.values(), strict=True):
            path.symlink_to(destination)
        for name, path in zip(self._links, paths, strict=True):
            if not Path(os.path.realpath(path)).is_relative_to(self._target):
                raise self._escape(name)

    def _path(self, name: str) -> Path:
        """Return a member's place in the target, with its folder made."""
        relative = PurePosixPath(name.replace("\\", "/"))
        if PureWindowsPath(name).anchor or ".." in relative.parts or not relative.parts:
            raise self._escape(name)
        path = self._target / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _escape(self, name: str) -> DataError:
        return DataError(
            f"{self._archive} has the entry {name!r}, which leads outside the archive.",
            "Pack the data again, with relative paths and with files in place of such links.",
        )


def _zip_names(members: list[zipfile.ZipInfo]) -> list[str]:
    """zipfile reads an unmarked name as cp437, but packers write whatever their system uses."""
    unmarked = {
        member: member.filename.encode("cp437")
        for member in members
        # The two names differ where Python 3.12 found the true one in an extra field.
        if not member.flag_bits & _ZIP_UTF8_FLAG and member.filename == member.orig_filename
    }
    names = dict(zip(unmarked, decoded_names(list(unmarked.values()), "cp437"), strict=True))
    return [names.get(member, member.filename) for member in members]
