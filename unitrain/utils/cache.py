"""Downloads, unpacked archives and the like, kept between runs."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from unitrain.errors import DataError

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    if chosen := os.environ.get("UNITRAIN_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unitrain"


def cached(name: str, create: Callable[[Path], None]) -> Path:
    """Return a file or folder of the cache. If it is not there yet, `create` writes it.

    It appears whole or not at all, and of several runs that want it, one makes it.
    """
    from filelock import FileLock  # Slow to import, and most runs never get here.

    target = cache_folder() / name
    if target.exists():
        return target
    staging = target.with_name(f"{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.exists():
                shutil.rmtree(staging, ignore_errors=True)  # Left by a run that was killed.
                staging.mkdir()
                try:
                    create(staging / target.name)
                    (staging / target.name).rename(target)
                finally:
                    shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise DataError(
            f"{target} cannot be written: {error}.",
            "Free some space, or set UNITRAIN_CACHE to another folder.",
        ) from error
    return target


def download(url: str, name: str, sha256: str) -> Path:
    """Return the cache's file `name`, fetched from `url` and verified if it is not there yet."""
    return cached(name, lambda path: _fetch(url, sha256, path))


def _fetch(url: str, sha256: str, path: Path) -> None:
    from http.client import HTTPException  # Slow to import, like filelock.
    from urllib.request import urlopen

    logger.info("Downloading %s", url)
    remedy = "Try again, or fetch the dataset yourself and set data.root."
    digest = hashlib.sha256()
    try:
        with urlopen(url, timeout=30) as response, path.open("wb") as file:
            while chunk := response.read(1 << 20):
                digest.update(chunk)
                file.write(chunk)
    except (OSError, HTTPException) as error:
        raise DataError(f"{url} cannot be downloaded: {error}.", remedy) from error
    if digest.hexdigest() != sha256:
        raise DataError(f"The download of {url} does not have the expected checksum.", remedy)
