"""The metadata as a file of its own, for formats that have no room for it.

It holds the checksums of the model's files. So it cannot be paired with another model, and a
damaged file never reaches a runtime that would crash on it.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from unitrain.inference.errors import damaged, foreign
from unitrain.utils.files import write_json

_CHECKSUMS = "sha256"


def write_sidecar(artifact: Path, metadata: str, files: Iterable[Path]) -> None:
    checksums = {_key(artifact, file): _checksum(file) for file in files}
    write_json(_location(artifact), {**json.loads(metadata), _CHECKSUMS: checksums})


def read_sidecar(artifact: Path) -> str:
    """Return the metadata, having checked the files that it belongs to."""
    sidecar = _location(artifact)
    if not sidecar.is_file():
        raise foreign(artifact, f"there is no {sidecar}")
    try:
        metadata = json.loads(sidecar.read_bytes())
        checksums = {artifact / key: checksum for key, checksum in metadata.pop(_CHECKSUMS).items()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(sidecar, repr(error)) from error
    for file, checksum in checksums.items():
        if not file.is_file():
            raise foreign(artifact, f"there is no {file}")
        if _checksum(file) != checksum:
            raise damaged(file, f"its checksum is not the one in {sidecar.name}")
    return json.dumps(metadata)


def _location(artifact: Path) -> Path:
    if artifact.is_dir():
        return artifact / "unitrain.json"
    return artifact.with_name(f"{artifact.name}.json")


def _key(artifact: Path, file: Path) -> str:
    """A lone file is ".", so that it can be renamed along with its sidecar."""
    return str(file.relative_to(artifact))


def _checksum(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
