"""Writing files so that a kill or a full disk leaves the old content or the new, never a part."""

import contextlib
import errno
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unitrain.errors import CheckpointError

PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into an error with a remedy."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise CheckpointError(
            f"{path} cannot be written: {error.strerror or error}.",
            "Free some space; earlier files are whole."
            if full
            else "Check the path and its permissions.",
        ) from error


@contextlib.contextmanager
def held_alone(lock_file: Path, refusal: str) -> Iterator[None]:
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


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, document: Any) -> None:
    text = json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False)
    # A name that is not valid UTF-8 stays in the file as a JSON escape.
    write_atomically(path, f"{text}\n".encode(errors="backslashreplace"))
