"""Writing files so that a kill or a full disk leaves the old content or the new, never a part."""

import contextlib
import errno
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from unitrain.errors import CheckpointError, ConfigError

PARTIAL_SUFFIX = ".partial"
FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into an error with a remedy."""
    try:
        yield
    except OSError as error:
        full = error.errno in FULL_DISK
        raise CheckpointError(
            f"{path} cannot be written: {error.strerror or error}.",
            "Free some space; earlier files are whole."
            if full
            else "Check the path and its permissions.",
        ) from error


def require_writable(key: str, path: Path | None) -> None:
    """Refuse the name of a result before the work that it would hold, and make nothing."""
    if path is None:
        return
    with writing(path):
        is_folder = path.is_dir() or not path.name
        folder = next(parent for parent in (*path.absolute().parents, path) if parent.exists())
    if is_folder:
        raise ConfigError(f"{key}={path} is a folder.", "Name a file.")
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        reason = "may not be written to" if folder.is_dir() else "is a file"
        raise ConfigError(f"{key}={path} lies in {folder}, which {reason}.", "Name another place.")


@contextlib.contextmanager
def exclusive_lock(lock_file: Path, refusal: str) -> Iterator[None]:
    """The lock is the system's, so it ends with its process however that ends."""
    import filelock  # Slow to import, and only a training needs it.

    lock = filelock.FileLock(lock_file)
    with writing(lock_file.parent):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            remedy = "Wait for it or stop it, or choose another out=."
            raise CheckpointError(refusal, remedy) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


def write_json(path: Path, document: Any) -> None:
    text = json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False)
    # A name that is not valid UTF-8 stays in the file as a JSON escape.
    write_atomically(path, f"{text}\n".encode(errors="backslashreplace"))
